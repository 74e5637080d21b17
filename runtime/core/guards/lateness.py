"""Devices that never stay silent for long, and yet are late too often to steer by."""

from collections.abc import Sequence

import numpy as np

from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.core.guards.fault_timer import FaultTimer
from reflexarc.runtime.core.timeouts import Timeouts
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Problem, RobotState

_PATIENCE_S = 0.25  # several stalls


class Lateness:
    def __init__(
        self, robot: Robot, state: RobotState, sensors: Sequence[str], timeouts: Timeouts
    ) -> None:
        self._state, self._sensors, self._names = state, sensors, [*robot.joints, *sensors]
        usual_ns = [timeouts.sensors[name].usual_ns for name in sensors]
        self._usual_ns = np.array([timeouts.joint.usual_ns] * len(robot.joints) + usual_ns)
        self._timer = FaultTimer(len(self._names), _PATIENCE_S)
        self.late: Problem | None = None  # now, which is enough to refuse arming

    def check(self, heard_by_ns: int) -> Problem | None:
        state = self._state
        sampled_ns = np.append(state.time_ns, [state.sensor_time_ns[n] for n in self._sensors])
        age_ns = heard_by_ns - sampled_ns
        # One that has never answered, or is long gone, is another guard's to name.
        is_late = (age_ns > self._usual_ns) & np.isfinite(age_ns)
        often = self._timer.exhausted_by(is_late, heard_by_ns)
        i = int(is_late.argmax()) if often is None else often
        self.late = self._problem(i, age_ns[i]) if is_late[i] else None
        return None if often is None else self.late

    def forget(self) -> None:
        self._timer.acquit()

    def _problem(self, index: int, age_ns: float) -> Problem:
        name = self._names[index]
        return Problem(
            "stale_sensor" if name in self._sensors else "stale_joint",
            name,
            f"{name} keeps answering late or not at all: its last reading is "
            f"{age_ns / NS_PER_MS:.0f} ms old. Check its cable and adapter.",
        )

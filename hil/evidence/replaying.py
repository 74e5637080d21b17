"""The twin's error on a recording, whose commands it plays in windows from measured states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from reflexarc.analysis.blocks import Ticks
from reflexarc.hil.evidence.guided_twin import SETTLING_S, GuidedTwin
from reflexarc.hil.evidence.posing import Poser
from reflexarc.hil.evidence.segment import Stretch
from reflexarc.hil.twin import Twin
from reflexarc.hil.twin_check import fit_twin
from reflexarc.runtime.clock import VirtualClock, to_ns
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

WINDOW_S = 0.2
_LEAD_S = 0.1  # of commands before a window, which a motor's delay may still hold


@dataclass
class Window:
    """Rows are ticks, and columns the robot's joints. NaN marks a joint that was off or silent."""

    time_s: Floats
    measured: Floats
    simulated: Floats
    start: Floats

    @property
    def error(self) -> Floats:
        mean: Floats = np.abs(self.simulated - self.measured).mean(0)
        return mean

    @property
    def stay_put(self) -> Floats:
        mean: Floats = np.abs(self.start - self.measured).mean(0)
        return mean


class Replayer:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self.twin = Twin(robot, VirtualClock())
        self.poser = Poser(self.twin, robot)
        self._guided = GuidedTwin(robot) if self.twin.floats and robot.sensors_of("imu") else None

    def replay(self, stretches: Sequence[Ticks], recorded: Robot) -> list[Window]:
        order = [list(recorded.joints).index(name) for name in self.robot.joints]
        return [w for ticks in stretches for w in self._best_way(Stretch(ticks, order))]

    def _best_way(self, stretch: Stretch) -> list[Window]:
        """No recording says whether the robot stood or hung, so its first windows decide."""
        kp, kd = stretch.commands[:, 2:4].max(0)
        fit_twin(self.twin, self.robot, kp, kd, to_ns(stretch.period_s))
        spans = list(stretch.windows(WINDOW_S, SETTLING_S if self._guided else _LEAD_S))
        ways: list[Floats | None] = [None]
        step_s = self.twin.model.opt.timestep
        if (
            spans
            and self._guided
            and (bases := self._guided.base_motion(stretch, step_s)) is not None
        ):
            ways.append(bases)

        def trial(bases: Floats | None) -> float:
            return sum(np.nansum(self._play(stretch, span, bases).error) for span in spans[::4])

        best = min(ways, key=trial) if len(ways) > 1 else None
        return [self._play(stretch, span, best) for span in spans]

    def _play(self, stretch: Stretch, span: slice, bases: Floats | None) -> Window:
        twin, first, step_s = self.twin, span.start, self.twin.model.opt.timestep
        start_s, lead = stretch.time_s[first], round(_LEAD_S / step_s) if twin.modelled else 0
        steps = int(np.ceil((stretch.time_s[span.stop - 1] - start_s) / step_s)) + 1
        middles_s = start_s + (np.arange(-lead, steps) + 0.5) * step_s
        in_force = np.maximum(np.searchsorted(stretch.arrival_s, middles_s) - 1, 0).tolist()
        angles, told = np.zeros((steps + 1, len(twin.position_index))), None
        mujoco.mj_resetData(twin.model, twin.data)
        for step, tick in enumerate(in_force, -lead):
            if tick != told:
                twin.drive(slice(angles.shape[1]), *stretch.commands[told := tick])
                for joint in np.flatnonzero(~stretch.is_on[tick]).tolist():
                    twin.switch_off(joint)
            if step == 0:
                self._place(stretch, first, bases)
                angles[0] = twin.qpos[twin.position_index]
            if twin.modelled:
                twin.modelled.pass_commands_on() if step < 0 else twin.modelled.step()
            else:
                mujoco.mj_step(twin.model, twin.data)
            angles[max(step + 1, 0)] = twin.qpos[twin.position_index]
        later, times_s = slice(first + 1, span.stop), start_s + np.arange(steps + 1) * step_s
        pairs = zip(stretch.sample_s[later].T, angles.T, strict=True)
        simulated = np.array([np.interp(at_s, times_s, angle) for at_s, angle in pairs]).T
        usable = (stretch.is_on & stretch.is_heard)[span].all(0) & (not twin.has_diverged)
        measured = np.where(usable, stretch.position[later], np.nan)
        return Window(stretch.time_s[later], measured, simulated, stretch.aligned[first])

    def _place(self, stretch: Stretch, tick: int, bases: Floats | None) -> None:
        twin = self.twin
        self.poser.pose(stretch.aligned[tick], stretch.velocity[tick], stretch.imu_at(tick))
        if twin.floats:
            twin.set_gantry(bases is None)
            if bases is None:
                self.poser.lift()
            else:
                twin.base_pose[2], twin.base_velocity[:3] = bases[tick, 0], bases[tick, 1:]
        if twin.modelled:
            twin.modelled.restart()
        else:  # a scene made for a GPU counts on its solver starting from the last step
            for _ in range(3):
                mujoco.mj_forward(twin.model, twin.data)
                twin.data.qacc_warmstart[:] = twin.data.qacc


def by_joint(names: Sequence[str], windows: Sequence[Window]) -> dict[str, dict[str, Any]]:
    """Joints with no window are left out. `stay_put_mrad` is the error of foreseeing no motion."""
    errors = np.array([(w.error, w.stay_put) for w in windows]).reshape(-1, 2, len(names))
    found = {}
    for name, pairs in zip(names, errors.transpose(2, 0, 1), strict=True):
        if len(pairs := pairs[np.isfinite(pairs).all(1)]):
            mae, stay_put = (round(float(mean) * 1e3, 2) for mean in pairs.mean(0))
            found[name] = {"mae_mrad": mae, "stay_put_mrad": stay_put, "windows": len(pairs)}
    return found

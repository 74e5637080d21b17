"""`reflexarc jog`: one joint, weakly, through the ordinary loop.

The loop is given a robot that has only that joint, with a low torque limit. So the limiter and
the drive's own cap both hold it to that, and no frame is addressed to any other motor.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reflexarc.hil import run as runs
from reflexarc.hil.actuators.follower import follower
from reflexarc.hil.calibration.listener import refuse_torque
from reflexarc.hil.calibration.procedure import partners
from reflexarc.hil.options import Options
from reflexarc.hil.session import Session
from reflexarc.hil.worlds import Opener, open_world
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.policy import PolicyJoint
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.safety.supervisor import Mode

USUAL_SHARE, MOST_SHARE = 0.15, 0.5  # of the joint's torque limit
_RATE_HZ = 50.0
_LOOK_S, _SETTLE_S, _STALL_S = 5.0, 0.4, 0.6
_WHEEL_RAD_S = 1.0


def scale_rad(robot: Robot, name: str) -> float:
    """The lag at which it makes all of its torque. It moves twice that in a second."""
    low, high = robot.joints[name].travel
    return min(0.15, (high - low) / 6)


def weakened(robot: Robot, name: str, torque_nm: float | None) -> Robot:
    """A coupled joint's partner comes along, and is held where it is."""
    most_nm = robot.joints[name].max_torque_nm
    share = torque_nm / most_nm if torque_nm else USUAL_SHARE
    if share > MOST_SHARE:
        raise InputError(f"--torque: a jog is weak. Give {name} at most {MOST_SHARE * most_nm:g}.")
    joints = {}
    for each in partners(robot, name):
        joint = robot.joints[each]
        limit_nm = share * joint.max_torque_nm
        kp = 0.0 if joint.continuous else limit_nm / scale_rad(robot, each)
        kd = kp / 40 or limit_nm / (2 * _WHEEL_RAD_S)
        gains = {"hold_kp": kp, "hold_kd": kd, "stop_kd": kd, "rest_rad": None}
        sustained_nm = joint.sustained_torque_nm or 0.7 * joint.max_torque_nm
        limits = {"max_torque_nm": limit_nm, "sustained_torque_nm": sustained_nm}
        pace = {"ramp_rad_s": 2 * scale_rad(robot, name), "gripper": False}
        joints[each] = joint.model_copy(update=gains | limits | pace)
    # Damped whatever the robot's own stop is: a weak hold must not outlast the jog.
    safety = {"stop": "damp", "hold": "pose", "park": "lie_down", "settle_s": 0.0}
    return replace(
        robot,
        joints=joints,
        sensors={estop: robot.sensors[estop] for estop in robot.sensors_of("estop")},
        couplings={key: c for key, c in robot.couplings.items() if name in c.joints},
        safety=robot.safety.model_copy(update=safety),
        timing=robot.timing.model_copy(update={"bus_rate_hz": None}),
    )


class Jog:
    """Making one looks at the joint, with no torque. `robot` is from `weakened`."""

    def __init__(
        self, robot: Robot, name: str, options: Options, opener: Opener = open_world
    ) -> None:
        self._robot, self._name, self._options, self._opener = robot, name, options, opener
        self._place, self._is_wheel = [*robot.joints].index(name), robot.joints[name].continuous
        self._scale = scale_rad(robot, name)
        self._step = (_WHEEL_RAD_S if self._is_wheel else 2 * self._scale) / _RATE_HZ
        with self._session(dict.fromkeys(robot.joints, 0.0), replace(options, socket=None)) as look:
            self._wait_until_ready(look)
            self._pose = dict(zip(robot.joints, look.pipeline.state.position.tolist(), strict=True))
        self.start = self.position = self.goal = self._target = float(self._pose[name])
        self.torque_nm = self._peak_nm = 0.0
        self.is_resisted = False
        self._still_ticks, self._stalled_ticks, self._last_progress = 0, 0, self.start

    def _session(self, pose: dict[str, float], options: Options) -> Session:
        joints = {
            name: PolicyJoint(_within(pose[name], *joint.travel), joint.hold_kp, joint.hold_kd)
            for name, joint in self._robot.joints.items()
            if joint.hold_kp is not None and joint.hold_kd is not None
        }
        return Session(follower(self._robot, joints, _RATE_HZ), options, self._opener)

    def _wait_until_ready(self, session: Session) -> None:
        safety, state = session.loop.safety, session.pipeline.state
        session.run(_LOOK_S, lambda: safety.problem is None or state.enabled.any())
        refuse_torque(self._robot, state, "switch it off with `reflexarc calibrate --release`")
        if problem := safety.fault or safety.problem:
            advice = " Has it been calibrated?" * (problem.code == "outside_travel")
            raise RefusedError(f"it is not ready: {problem.message.rstrip('.')}.{advice}")

    def go_to(self, goal: float) -> None:
        self.goal = _within(goal, *self._robot.joints[self._name].travel)
        self.is_resisted, self._still_ticks = False, 0

    def nudge(self, way: int) -> None:
        """From where it is being sent now, so that keys cannot pile up a long move."""
        self.go_to(self._target + way * (0.3 if self._is_wheel else self._scale / 3))

    def halt(self) -> None:
        self.goal = self._target

    @property
    def has_stopped(self) -> bool:
        return self._still_ticks >= _SETTLE_S * _RATE_HZ

    def run(
        self,
        operate: Callable[[], bool],
        interruptions: runs.Interruptions = lambda: 0,
        on_open: Callable[[Session], None] = lambda session: None,
    ) -> dict[str, Any]:
        """`operate` is called in every tick, and ends the jog by returning false."""
        with self._session(self._pose, self._options) as session:
            on_open(session)
            self._wait_until_ready(session)

            def should_end() -> bool:
                return bool(session.loop.faults) or interruptions() > 0

            try:
                if runs.arm_when_ready(session, should_end):
                    session.order("start")
            except RefusedError as error:
                session.note_failure("refused", "operator", str(error))
            while session.mode is Mode.RUNNING and not should_end() and operate():
                self._steer(session)
                session.tick()
            runs.wind_down(session, lambda: interruptions() > 1)
        return {
            "ok": not session.loop.faults,
            "joint": self._name,
            "from_rad": round(self.start, 4),
            "to_rad": round(self.position, 4),
            "resisted": self.is_resisted,
            "peak_torque_nm": round(self._peak_nm, 3),
            "torque_limit_nm": round(self._robot.joints[self._name].max_torque_nm, 3),
            "faults": list(session.loop.faults),
            "notices": session.notices,
        }

    def _steer(self, session: Session) -> None:
        state, place = session.pipeline.state, self._place
        self.position, self.torque_nm = float(state.position[place]), float(state.torque[place])
        self._peak_nm = max(self._peak_nm, abs(self.torque_nm))
        command = [joint.default_rad for joint in session.pipeline.policy.joints.values()]
        command[place] = self._speed() if self._is_wheel else self._next_target()
        session.loop.input.set_command(command, expires=False)

    def _next_target(self) -> float:
        if abs(self._target - self.position) > self._scale and not self.is_resisted:
            self.is_resisted, self.goal = True, self.position  # and so it leaves off pushing
        move = _within(self.goal - self._target, -self._step, self._step)
        self._target += move
        self._still_ticks = 0 if abs(move) > 1e-9 else self._still_ticks + 1
        return self._target

    def _speed(self) -> float:
        """A wheel's position may wrap, so it is driven by speed."""
        self._target, left = self.position, self.goal - self.position
        if self._still_ticks or abs(left) < 2 * self._step:
            self._still_ticks, self._stalled_ticks = self._still_ticks + 1, 0
            return 0.0
        self._stalled_ticks += 1
        if abs(self.position - self._last_progress) > 5 * self._step:
            self._stalled_ticks, self._last_progress = 0, self.position
        if self._stalled_ticks > _STALL_S * _RATE_HZ:
            self.is_resisted, self.goal = True, self.position
        return math.copysign(_WHEEL_RAD_S, left)


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)

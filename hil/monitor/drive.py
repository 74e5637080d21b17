"""What the monitor knows of one motor, all in joint units, and the tests on a single command."""

import math
from collections import deque
from typing import NamedTuple

from reflexarc.runtime.files.robot import Joint

_HOLD_RAD = 0.01  # how closely a target must match a reported position to be holding it


class Law(NamedTuple):
    position: float
    velocity: float
    kp: float
    kd: float
    torque: float


class Report(NamedTuple):
    time_ns: int  # when it reached the host
    position: float
    velocity: float
    sampled_ns: int = 0


class Drive:
    """`step` is the protocol's resolution in each part of a law."""

    def __init__(self, name: str, index: int, joint: Joint, step: Law, window_ns: float) -> None:
        self.name, self.index, self.joint = name, index, joint
        self._step, self._window_ns = step, window_ns
        self.reports: deque[Report] = deque(maxlen=512)
        self.law: Law | None = None  # the one with torque that it obeys, if it came from the host
        self.last_sent: Law | None = None
        self.began = False  # whether it has made torque since it was enabled
        self.gave_up = False  # whether it has gone off under injected heat or a bad supply
        self.heard_ns = self.sent_ns = 0  # of its last command
        self.fed_ns = 0  # when its timeout last started again, which on some a read does too
        self.off_ns = -1  # when it was last switched off, or lost power
        self.turn_rad, self.homed = math.inf, False
        self.cap_nm, self.timeout_ns = math.inf, 0
        self.within_limit_ns = 0  # when its torque last was
        # What kind of drive it is. Its emulator says where it differs.
        self.has_cap = True  # that the host can set
        self.can_time_out = True  # if the host sees to it
        self.is_coupled = False  # then its stops are not those of any one joint
        self.takes_pieces = False  # a command is several frames
        self.is_servo = False  # of one stiffness: its cap is how a command limits it
        self.stop_poses: list[float] = []
        self.held_poses = [sum(joint.range_rad or [0]) / 2]  # holding these pushes into no stop
        self.stopped_ns: int | None = 0

    def take_up(self, law: Law | None, now_ns: int) -> None:
        self.law = law
        if law and (law.kp or not self.only_damps_or_holds(law)):
            self.stopped_ns = None
        elif self.stopped_ns is None:
            self.stopped_ns = now_ns

    def newest_report(self, time_ns: int) -> Report | None:
        return next(
            (report for report in reversed(self.reports) if report.time_ns <= time_ns), None
        )

    def known_states(self, time_ns: int) -> list[Report]:
        """What the host can have taken for the last state: lost replies and repeats blur that."""
        known: list[Report] = []
        # Where a state takes several frames, the host needs all of them, so its own may be older.
        window_ns = self._window_ns * (2 if self.takes_pieces else 1)
        for report in reversed(self.reports):
            if report.time_ns <= time_ns:
                known.append(report)
                if report.time_ns < known[0].time_ns - window_ns:
                    break
        return known

    def has_torque(self, law: Law) -> bool:
        return law.kp > 0 or law.kd > 0 or abs(law.torque) > self._step.torque

    def only_damps_or_holds(self, law: Law) -> bool:
        return abs(law.velocity) <= self._step.velocity and abs(law.torque) <= self._step.torque

    def holds_one_of(self, law: Law, poses: list[float]) -> bool:
        """A gripper's spring may be stretched by the force with which it grips."""
        if law.kp == 0:
            return True
        stretch = self.joint.max_torque_nm / law.kp if self.joint.gripper else 0
        return any(abs(law.position - pose) <= _HOLD_RAD + stretch for pose in poses)

    def excess_nm(self, law: Law, state: Report) -> float:
        """By how much the law breaks the torque limit in this state, or pushes into a stop."""
        step, (low, high) = self._step, self.joint.travel
        error, speed_error = law.position - state.position, law.velocity - state.velocity
        spring, damper = law.kp * error, law.kd * speed_error
        # Gains are rounded down, which can unbalance a spring and a damper that oppose each other.
        rounding = 2 * (law.kp * step.position + law.kd * step.velocity + step.torque)
        rounding += step.kp * abs(error) + step.kd * abs(speed_error)
        asked = abs(spring + damper + law.torque)
        excess = (min(asked, self.cap_nm) if self.is_servo else asked) - self.joint.max_torque_nm
        low, high = min(low, *self.held_poses), max(high, *self.held_poses)
        if not (low < state.position < high or self.is_coupled):
            excess = max(
                excess, math.copysign(1, state.position - low - 1e-9) * (spring + law.torque)
            )
        return excess - rounding

    def fitting_poses(self, position: float, margin: float) -> int:
        """How many poses within the travel would give this same reading after a power-up."""
        low, high = self.joint.travel
        low, high = self.joint.wake_range_rad or (low - margin, high + margin)
        turns_up = math.floor((high - position) / self.turn_rad)
        turns_down = math.floor((position - low) / self.turn_rad)
        return turns_down + 1 + turns_up

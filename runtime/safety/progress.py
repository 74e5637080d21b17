"""Whether the robot does what it is told, and whether the loop keeps its time."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime.clock import NS_PER_S, to_ns
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import JointCommand, Problem, RobotState
from reflexarc.runtime.safety.guards import Guard
from reflexarc.runtime.safety.limits import asked_torque
from reflexarc.runtime.timing.schedule import Schedule

_FIRM_TORQUE = 0.2  # of its limit: less than this can be lost in a drive's measurement
_LIMP_SHARE = 0.2  # of the torque asked


class Persistence:
    """For each joint, how long a condition has held without a break."""

    def __init__(self, count: int, limit_s: float) -> None:
        self._clear_ns, self._limit_ns = np.full(count, np.inf), to_ns(limit_s)

    def first_too_long(self, holds: NDArray[np.bool_], now_ns: int) -> int | None:
        np.minimum(self._clear_ns, now_ns, out=self._clear_ns)
        np.copyto(self._clear_ns, now_ns, where=~holds)
        first = int(self._clear_ns.argmin())
        return first if now_ns - self._clear_ns[first] > self._limit_ns else None


def tracking(robot: Robot, state: RobotState, applied: JointCommand) -> Guard:
    """A joint that stays far from its target is blocked, reversed or too weak."""
    names, joints = list(robot.joints), list(robot.joints.values())
    low, high = np.array([joint.travel for joint in joints]).T
    allowed = np.array([joint.max_tracking_error_rad for joint in joints])
    persistence = Persistence(len(names), robot.safety.tracking_s)

    def check(now_ns: int) -> Problem | None:
        # Aiming beyond the travel is no error of the joint's.
        error = np.abs(np.minimum(np.maximum(applied.position, low), high) - state.position)
        if (
            i := persistence.first_too_long(
                (error > allowed) & (applied.kp * state.enabled > 0), now_ns
            )
        ) is None:
            return None
        return Problem("tracking", names[i], f"{names[i]} stays {error[i]:.2f} rad from its target")

    return check


def limp_drives(robot: Robot, state: RobotState, standing: JointCommand) -> Guard:
    """A drive can say that it is healthy and make no torque."""
    names, joints = list(robot.joints), list(robot.joints.values())
    firm = _FIRM_TORQUE * np.array([joint.max_torque_nm for joint in joints])
    slow = np.array([joint.max_velocity_rad_s / 2 for joint in joints])  # fast motors are weak
    moving = slow / 10
    persistence = Persistence(len(names), robot.safety.tracking_s)

    def check(now_ns: int) -> Problem | None:
        asked = (
            np.abs(asked_torque(standing.values, state.position, state.velocity)) * state.enabled
        )
        # A light servo spends nearly all that is asked on its back-EMF, while it follows well.
        follows = (
            np.sign(standing.kp * (standing.position - state.position)) * state.velocity > moving
        )
        limp = (asked > firm) & (np.abs(state.torque) < _LIMP_SHARE * asked) & ~follows
        if (
            i := persistence.first_too_long(limp & (np.abs(state.velocity) < slow), now_ns)
        ) is None:
            return None
        made = abs(state.torque[i])
        return Problem(
            "limp", names[i], f"{names[i]} makes {made:.1f} of the {asked[i]:.1f} N m asked"
        )

    return check


def overruns(schedule: Schedule, max_share: float) -> Guard:
    seen: deque[tuple[int, int, int]] = deque()

    def check(now_ns: int) -> Problem | None:
        seen.append((now_ns, schedule.missed, schedule.missed_ns))
        while seen[0][0] < now_ns - NS_PER_S:
            seen.popleft()
        missed, missed_ns = schedule.missed - seen[0][1], schedule.missed_ns - seen[0][2]
        if missed <= 2 or missed_ns <= max_share * NS_PER_S:
            return None
        return Problem("overruns", "loop", f"the loop missed {missed} deadlines within a second")

    return check

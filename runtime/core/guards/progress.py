"""Whether the robot does what it is told, and whether the loop keeps its time."""

from collections import deque

import numpy as np

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.core.guards.fault_timer import FaultTimer
from reflexarc.runtime.core.guards.samples import Guard, outside_travel
from reflexarc.runtime.core.messages import LoopHealth
from reflexarc.runtime.core.speed import OVERSPEED
from reflexarc.runtime.core.torque import asked_torque
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, JointCommand, Problem, RobotState

_MOVING = 0.05  # of the speed limit
_STEPPING = 4  # times that, judged by position, which is coarser
# The least torque that a drive must be seen to make: a share of its limit or, for a joint that is
# too soft ever to ask for that, what its spring makes. Less can be lost in a frame's resolution.
_FIRM_SHARE, _FIRM_STRETCH_RAD, _RESOLVED_SHARE = 0.03, 0.03, 0.001
_ENCODER_RAD, _ENCODER_RAD_S = 0.003, 0.05  # by which a drive may know better than it reports
_CATCHES_UP_S = 0.25  # a joint that would reach its target within this time is following it
# Of the torque asked. A limp servo that its load drags along still brakes a little.
_LIMP_SHARE, _DRAGGED_SHARE = 0.2, 0.4
_LAGGING_LOOKS = 3  # of about 20 ms each
# How long each may last, as a share of `tracking_s`.
_LIMP_TIME, _OVERSPEED_TIME, _OVERTRAVEL_TIME = 0.14, 0.5, 0.3


def tracking(robot: Robot, state: RobotState, requested: JointCommand) -> Guard:
    """A joint that stays far from its target is blocked, reversed or too weak."""
    names, joints = list(robot.joints), list(robot.joints.values())
    low, high = np.array([joint.travel for joint in joints]).T
    may_stall = [joint.gripper for joint in joints]
    allowed = np.where(may_stall, np.inf, each_joints(robot, "max_tracking_error_rad"))
    moving = _MOVING * np.array([joint.max_velocity_rad_s for joint in joints])
    timer = FaultTimer(len(names), robot.safety.tracking_s)
    last = np.zeros((2, len(names)))

    def check(now_ns: int) -> Problem | None:
        # Aiming beyond the travel is no error of the joint's.
        error = np.minimum(np.maximum(requested.position, low), high) - state.position
        is_far = (np.abs(error) > allowed) & (requested.kp * state.enabled > 0)
        # A stiff joint that is led in steps can be at rest whenever it is sampled.
        moved, elapsed_s = state.position - last[0], (state.time_ns - last[1]) / NS_PER_S
        last[...] = state.position, np.fmax(state.time_ns, 0)
        is_on_its_way = np.sign(error) * state.velocity > moving
        is_on_its_way |= np.sign(error) * moved > _STEPPING * moving * elapsed_s
        if (i := timer.exhausted_by(is_far & ~is_on_its_way, now_ns)) is None:
            return None
        message = f"{names[i]} stays {abs(error[i]):.2f} rad from its target"
        return Problem("tracking", names[i], message)

    return check


def limp_drives(
    robot: Robot, state: RobotState, standing: JointCommand, kp: Floats, period_ns: int
) -> Guard:
    """A drive can say that it is healthy and make no torque. A gait asks little of it for much
    of each stride, so only a torque that it does make clears it of suspicion.
    """
    names, joints = list(robot.joints), list(robot.joints.values())
    limit = np.array([joint.max_torque_nm for joint in joints])
    scale = each_joints(robot, "scale")
    stretched = np.where(kp > 0, kp * _FIRM_STRETCH_RAD * scale, np.inf)
    unresolved = np.outer([_ENCODER_RAD, _ENCODER_RAD_S], scale)
    firm = np.clip(stretched, _RESOLVED_SHARE * limit, _FIRM_SHARE * limit)
    speed_limit = np.array([joint.max_velocity_rad_s for joint in joints])
    look_s = 1.25 * max(period_ns / NS_PER_S, 0.02)
    timer = FaultTimer(len(names), _LIMP_TIME * robot.safety.tracking_s, 0.02, look_s)
    is_gripper = np.array([joint.gripper for joint in joints])
    at_rest, last_torque = np.zeros((2, len(names)))
    earlier: deque[Floats] = deque(maxlen=_LAGGING_LOOKS)

    def check(now_ns: int) -> Problem | None:
        asked = asked_torque(standing.values, state.position, state.velocity) * state.enabled
        # A servo ignores the damping, so the rest of the command must ask for torque too.
        undamped = asked_torque(standing.values, state.position, at_rest)
        direction, least = np.sign(asked), np.minimum(np.abs(asked), np.abs(undamped))
        np.minimum(least, state.drive_limit_nm, out=least)
        for command in earlier:  # a drive that lags may still be obeying one of these
            then = direction * asked_torque(command, state.position, state.velocity)
            np.minimum(least, then, out=least)
        earlier.append(standing.values.copy())
        is_asked = least > np.maximum(firm, (standing.gains * unresolved).sum(axis=0))
        is_asked &= asked * undamped > 0
        speed = direction * state.velocity
        # What a servo spends on its own back-EMF counts as made.
        made = direction * state.torque + np.maximum(
            direction * (state.back_emf @ state.velocity), 0
        )
        np.abs(made, out=made)  # a torque the wrong way is an earlier command's, and not limp
        share = np.where(speed < -_MOVING * speed_limit, _DRAGGED_SHARE, _LIMP_SHARE)
        timer.acquit(is_asked & (made >= share * np.abs(asked)))
        # A fast motor has no torque left, and a light joint that follows well needs none.
        follows = (speed > speed_limit / 2) | (standing.kp * speed * _CATCHES_UP_S > least)
        # That is another guard's to name, but for a gripper.
        is_frozen = (state.torque == last_torque) & (made > firm) & ~is_gripper
        last_torque[...] = state.torque
        is_limp = is_asked & (made < share * least) & ~(follows | is_frozen)
        if (i := timer.exhausted_by(is_limp, now_ns)) is None:
            return None
        wanted, unit = min(abs(asked[i]), limit[i]), "N" if joints[i].sliding else "N m"
        message = f"{names[i]} makes {made[i]:.3g} of the {wanted:.3g} {unit} asked"
        return Problem("limp", names[i], message)

    return check


def overspeed(robot: Robot, state: RobotState) -> Guard:
    """The speed limit has been braking the joint, and has not won."""
    names = list(robot.joints)
    limit = np.array([joint.max_velocity_rad_s for joint in robot.joints.values()])
    timer = FaultTimer(len(names), _OVERSPEED_TIME * robot.safety.tracking_s)

    def check(now_ns: int) -> Problem | None:
        speed = np.abs(state.velocity)
        if (i := timer.exhausted_by(speed > OVERSPEED * limit, now_ns)) is None:
            return None
        message = f"{names[i]} keeps moving at {speed[i]:.3g} rad/s; its limit is {limit[i]:g}"
        fix = "If nothing pushed it, give it a higher `stop_kd`"
        return Problem("overspeed", names[i], f"{message}. {fix}")

    return check


def overtravel(robot: Robot, state: RobotState) -> Guard:
    """A leg that lands hard bounces off its stop. One that stays beyond it is in trouble."""
    low, high = np.array([joint.travel for joint in robot.joints.values()]).T
    margin = each_joints(robot, "overtravel_rad")
    low, high = low - margin, high + margin
    timer = FaultTimer(len(low), _OVERTRAVEL_TIME * robot.safety.tracking_s, forgiving=0.5)

    def check(now_ns: int) -> Problem | None:
        i = timer.exhausted_by((state.position < low) | (state.position > high), now_ns)
        return None if i is None else outside_travel(robot, state, i)

    return check


class Overruns:
    def __init__(self, max_share: float) -> None:
        self._max_share = max_share
        self._seen: deque[tuple[int, int, int]] = deque()

    def check(self, now_ns: int, health: LoopHealth) -> Problem | None:
        seen = self._seen
        seen.append((now_ns, health.missed, health.missed_ns))
        while seen[0][0] < now_ns - NS_PER_S:
            seen.popleft()
        missed, missed_ns = health.missed - seen[0][1], health.missed_ns - seen[0][2]
        if missed <= 2 or missed_ns <= self._max_share * NS_PER_S:
            return None
        return Problem("overruns", "loop", f"the loop missed {missed} deadlines within a second")

    def forget(self) -> None:
        """On arming: the ticks that it cost to set the devices up are not held against it."""
        self._seen.clear()

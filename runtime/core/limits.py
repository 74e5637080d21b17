"""What every command passes through on its way to the motors."""

import math

import numpy as np

from reflexarc.runtime.core.range_check import RangeCheck
from reflexarc.runtime.core.speed import SpeedGovernor
from reflexarc.runtime.core.torque import asked_torque
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.files.robot import Joint, Robot
from reflexarc.runtime.hal import Floats, JointCommand, RobotState
from reflexarc.runtime.statistics import Tally


def torque_limit(joint: Joint) -> float:
    """A gripper may stall for ever, so it gets no more than it can sustain."""
    if joint.gripper and joint.sustained_torque_nm:
        return min(joint.sustained_torque_nm, joint.max_torque_nm)
    return joint.max_torque_nm


def ease_off_stop(
    command: list[float],
    position: float,
    stop: float,
    direction: int,
    zone: float,
    max_torque: float,
) -> bool:
    """Fade out one joint's push into a stop, from full at `zone` away to none at the stop.

    A target beyond the stop is how a policy makes force, so it is kept for as long as the joint
    itself is clear. Past the stop, the spring pulls back. Returns whether anything changed.
    """
    target, velocity, kp, _, torque = before = list(command)
    share = min(max(direction * (stop - position) / zone, 0.0), 1.0)
    if kp * direction * (target - stop) > share * max_torque:
        command[0] = stop + direction * share * max_torque / kp
    if direction * velocity > 0:
        command[1] = velocity * share
    if direction * torque > 0:
        command[4] = torque * share
    return list(command) != before


def ease_grip(command: list[float], position: float, velocity: float, max_torque: float) -> bool:
    """Bring a gripper's target near enough for its force. Scaled down to that, its gains would be
    too small for a drive to resolve. Returns whether anything changed.
    """
    target, _, kp, _, _ = command
    asked = asked_torque(command, position, velocity)
    excess = asked - min(max(asked, -max_torque), max_torque)
    if kp and excess * (target - position) > 0:
        command[0] -= math.copysign(min(abs(excess) / kp, abs(target - position)), excess)
    return command[0] != target


def cap_torque(command: list[float], position: float, velocity: float, max_torque: float) -> bool:
    """Scale kp, kd and feed-forward together. Unlike moving the target, that cannot create a
    force in a new direction when the joint's state changes. Returns whether anything changed.
    """
    asked = abs(asked_torque(command, position, velocity))
    if asked > max_torque:
        command[2:] = [value * max_torque / asked for value in command[2:]]
    return asked > max_torque


class Limiter:
    """Position, velocity and torque limits. The tests are whole-array; only offenders cost more."""

    POSITION, VELOCITY, TORQUE = 1, 2, 4

    def __init__(
        self, robot: Robot, state: RobotState, tally: Tally, governor: SpeedGovernor | None = None
    ) -> None:
        joints = list(robot.joints.values())
        self._names, self._tally, self.governor = list(robot.joints), tally, governor
        self._travel = [joint.travel for joint in joints]
        self._zones = each_joints(robot, "end_zone_rad").tolist()
        self._max_torque = [torque_limit(joint) for joint in joints]
        self._is_gripper = [joint.gripper for joint in joints]
        self._max_velocity = [joint.max_velocity_rad_s for joint in joints]
        low, high = self._nominal_travel = np.array(self._travel).T
        speed, torque = np.array(self._max_velocity), np.array(self._max_torque)
        # Rows: position, asked torque, target velocity. Inside these, no limit acts.
        least = np.array([low + self._zones, -torque, -speed])
        most = np.array([high - self._zones, torque, speed])
        probe = np.zeros_like(least)
        self._range = RangeCheck(probe, least, most)
        self._position, self._asked, self._target_velocity = probe
        self._measured, self._forces = state.joints[:2], np.zeros((2, len(joints)))
        self._spring, self._damper = self._forces
        self.acted: Floats = np.zeros(len(joints))  # for each joint, a sum of the flags above

    def widen_travel(self, held: JointCommand | None) -> None:
        """A joint that is held just outside its travel must not be snapped back into it.
        None restores the robot file's travel.
        """
        travel = self._nominal_travel
        if held is not None:
            targets = np.where(held.kp > 0, held.position, np.nan)
            travel = np.array([np.fmin(travel[0], targets), np.fmax(travel[1], targets)])
        self._travel = travel.T.tolist()

    def apply(self, request: JointCommand, out: JointCommand) -> None:
        """A command that only holds or damps makes no speed, and must act at once."""
        out.values[...] = request.values
        self.acted.fill(0)
        governor = None if out.only_holds else self.governor
        for joint in sorted(self.offenders(request, governor)):
            command = out.values[:, joint].tolist()  # plain numbers are several times faster
            self._limit(joint, command, governor)
            out.values[:, joint] = command
        if self.governor:
            self.governor.remember(out)

    def offenders(self, command: JointCommand, governor: SpeedGovernor | None) -> set[int]:
        """The joints on which a limit may have to act."""
        np.subtract(command.targets, self._measured, self._forces)
        self._forces *= command.gains
        np.add(self._spring, self._damper, self._asked)
        self._asked += command.torque
        self._position[...], self._target_velocity[...] = self._measured[0], command.velocity
        found = governor.suspects(command) if governor else set()
        return found if self._range.holds() else found | {i for _, i in self._range.outside()}

    def _limit(self, joint: int, command: list[float], governor: SpeedGovernor | None) -> None:
        position, velocity = self._measured[:, joint].tolist()
        max_torque, max_velocity = self._max_torque[joint], self._max_velocity[joint]
        zone, flags = self._zones[joint], 0
        if abs(command[1]) > max_velocity:
            command[1] = max_velocity if command[1] > 0 else -max_velocity
            flags |= self.VELOCITY
        if governor and (made := governor.govern(joint, command, max_torque)) is not None:
            flags |= self.VELOCITY if abs(made) < max_torque else self.TORQUE
        for stop, direction in zip(self._travel[joint], (-1, 1), strict=True):
            near = direction * (stop - position) < zone
            if near and ease_off_stop(command, position, stop, direction, zone, max_torque):
                flags |= self.POSITION
        if self._is_gripper[joint] and ease_grip(command, position, velocity, max_torque):
            flags |= self.TORQUE
        if cap_torque(command, position, velocity, max_torque):
            flags |= self.TORQUE
        self.acted[joint] = flags
        for flag, what in _COUNTED:
            if flags & flag:
                self._tally.add(what, self._names[joint])


_COUNTED = (
    (Limiter.POSITION, "position_limit"),
    (Limiter.VELOCITY, "velocity_limit"),
    (Limiter.TORQUE, "torque_limit"),
)

"""Between motors and joints: sign, gear, offset, couplings, and the turns that a motor forgets."""

import math

import numpy as np

from reflexarc.firmware_bridge.coupled_pair import CoupledPair
from reflexarc.firmware_bridge.driver import MotorState
from reflexarc.runtime.files.margins import margins_of
from reflexarc.runtime.files.robot import Joint, Robot
from reflexarc.runtime.hal import Floats, Gains, JointCommand, Problem, RobotState


def fitting_turns(position: float, turn: float, low: float, high: float) -> range:
    """Every n for which position + n * turn lies between low and high."""
    return range(math.ceil((low - position) / turn), math.floor((high - position) / turn) + 1)


class Transmission:
    """Writes the joints that have a device, and leaves the others to other backends."""

    def __init__(self, robot: Robot, motors: MotorState, joints: RobotState) -> None:
        self._robot, self._motors, self._joints = robot, motors, joints
        self._named = list(robot.at_motors().joints.items())
        mine = np.array([joint.device is not None for _, joint in self._named])
        self._indices = np.flatnonzero(mine).tolist()
        self._mine = bool(mine.all()) or mine  # numpy is much slower with a mask
        ratio = np.array([joint.sign * joint.gear for _, joint in self._named])
        self._offset = np.array([joint.offset_rad for _, joint in self._named])
        self._to_joint = np.ones_like(joints.joints)
        self._to_joint[:3] = 1 / ratio, 1 / ratio, ratio
        self._to_motor = np.array([ratio, ratio, ratio**-2, ratio**-2, 1 / ratio])
        self._command: Floats = np.zeros_like(self._to_motor)
        self._position, self._flat = self._command[0], self._command.reshape(-1)
        self._homing: dict[int, Problem] = {}
        self._pairs = [
            CoupledPair(robot, coupling)
            for coupling in robot.couplings.values()
            if robot.joints[coupling.joints[0]].device
        ]

    def read(self) -> None:
        motors, joints = self._motors, self._joints
        if motors.lost_turns:
            self._find_turns()
        np.multiply(motors.joints, self._to_joint, out=joints.joints, where=self._mine)
        np.add(joints.position, self._offset, out=joints.position, where=self._mine)
        for pair in self._pairs:
            pair.to_joints(joints.joints)
        if self._homing or joints.problems != motors.problems:
            for i in self._indices:
                joints.problems[i] = motors.problems[i] or self._homing.get(i)

    def write(
        self, command: JointCommand, only_holds: bool = False, at_rest: bool = False
    ) -> Floats:
        """The command as the motors see it, in a buffer that the next call fills again."""
        self._command[...] = command.values
        for pair in self._pairs:
            pair.to_motors(self._command, only_holds, at_rest)
        self._position -= self._offset
        self._command *= self._to_motor
        if not math.isfinite(self._flat.dot(self._flat)):  # a frame could not show it
            raise ValueError("a command that is not finite has passed the safety layer")
        return self._command

    def motor_gains(self, gains: Gains) -> Gains:
        values = np.array(gains[:-1])
        for pair in self._pairs:
            pair.gains_to_motors(values)
        policy_kp, policy_kd, hold_kp, hold_kd, stop_kd = values * self._to_motor[2]
        return Gains(policy_kp, policy_kd, hold_kp, hold_kd, stop_kd, gains.actions)

    def _find_turns(self) -> None:
        """Correct a motor's reading where one answer fits. Tried again as it is moved by hand."""
        for i, motor_turn in list(self._motors.lost_turns.items()):
            name, joint = self._named[i]
            position = joint.sign * self._motors.position[i] / joint.gear + joint.offset_rad
            if not math.isfinite(position):
                continue
            turn = motor_turn / joint.gear
            turns = range(1)
            if not joint.continuous:
                turns = fitting_turns(position, turn, *joint.wake_range_rad or self._reach(joint))
            found_rad = joint.offset_rad + turns[0] * turn if len(turns) == 1 else None
            if found_rad is None:
                self._homing[i] = _homing_problem(name, position, turn, turns)
            elif self._is_in_doubt(i, position, turn, found_rad):
                self._homing[i] = _doubt(name)
            else:
                self._offset[i] = found_rad
                del self._motors.lost_turns[i]
                self._homing.pop(i, None)

    def _is_in_doubt(self, i: int, position: float, turn: float, found_rad: float) -> bool:
        """A wake range says where a joint is at power-up, and silence does not prove one."""
        joint = self._named[i][1]
        if i not in self._motors.only_doubted or joint.continuous:
            return False
        anywhere = fitting_turns(position, turn, *self._reach(joint))
        return len(anywhere) > 1 and not math.isclose(found_rad, self._offset[i], abs_tol=1e-6)

    def _reach(self, joint: Joint) -> tuple[float, float]:
        margin = margins_of(joint, self._robot.safety).overtravel_rad
        return joint.travel[0] - margin, joint.travel[1] + margin


def _doubt(name: str) -> Problem:
    return Problem(
        "ambiguous_pose",
        name,
        f"{name} was silent, and may have forgotten whole turns. Put it within its "
        "`wake_range_rad`. If this stays, restart the runtime.",
    )


def _homing_problem(name: str, position: float, turn: float, turns: range) -> Problem:
    if not turns:
        return Problem(
            "outside_travel",
            name,
            f"{name} reads {position:.2f} rad, and no whole number of turns puts that where the "
            "joint can be. Check its `sign`, `offset_rad` and `wake_range_rad`.",
        )
    angles = " or ".join(f"{position + n * turn:.2f}" for n in turns[:3])
    return Problem(
        "ambiguous_pose",
        name,
        f"{name} could be at {angles} rad, since its motor forgets whole turns at power-off. "
        "Move it by hand, or give the `wake_range_rad` in which you will always start it.",
    )

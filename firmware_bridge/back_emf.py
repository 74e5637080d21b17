"""How much of a position servo's torque its own speed takes."""

import numpy as np

from reflexarc.firmware_bridge.dynamixel import settings as dynamixel
from reflexarc.firmware_bridge.feetech import settings as feetech
from reflexarc.firmware_bridge.servos.settings import ServoSettings
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import RobotState

_SETTINGS = {"dynamixel": dynamixel.settings_of, "feetech": feetech.settings_of}


def servo_of(robot: Robot, name: str) -> ServoSettings | None:
    settings_of = _SETTINGS.get(robot.joints[name].family)
    return settings_of(robot, name) if settings_of else None


def note_back_emf(robot: Robot, state: RobotState) -> None:
    at_motors, names = robot.at_motors(), list(robot.joints)
    for i, name in enumerate(names):
        if servo := servo_of(at_motors, name):
            state.back_emf[i, i] = servo.joint_damping
    for coupling in robot.couplings.values():
        if robot.joints[coupling.joints[0]].family in _SETTINGS:
            pair = [names.index(name) for name in coupling.joints]
            matrix = np.array(coupling.matrix)
            of_motors = np.diag(state.back_emf[pair, pair])
            state.back_emf[np.ix_(pair, pair)] = matrix.T @ of_motors @ matrix

"""How much of a position servo's torque its own speed takes."""

import numpy as np

from reflexarc.firmware_bridge.dynamixel import settings as dynamixel
from reflexarc.firmware_bridge.feetech import settings as feetech
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import RobotState

_SETTINGS = {"dynamixel": dynamixel.settings_of, "feetech": feetech.settings_of}


def note_back_emf(robot: Robot, state: RobotState) -> None:
    at_motors, names = robot.at_motors(), list(robot.joints)
    for i, (name, joint) in enumerate(at_motors.joints.items()):
        if settings_of := _SETTINGS.get(joint.family):
            state.back_emf[i, i] = settings_of(at_motors, name).damping * joint.gear**2
    for coupling in robot.couplings.values():
        if robot.joints[coupling.joints[0]].family in _SETTINGS:
            pair, matrix = (
                [names.index(name) for name in coupling.joints],
                np.array(coupling.matrix),
            )
            of_motors = np.diag(state.back_emf[pair, pair])
            state.back_emf[np.ix_(pair, pair)] = matrix.T @ of_motors @ matrix

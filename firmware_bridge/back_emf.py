"""How much of a position servo's torque its own speed takes."""

from reflexarc.firmware_bridge.dynamixel import settings as dynamixel
from reflexarc.firmware_bridge.feetech import settings as feetech
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import RobotState

_SETTINGS = {"dynamixel": dynamixel.settings_of, "feetech": feetech.settings_of}


def note_back_emf(robot: Robot, state: RobotState) -> None:
    at_motors = robot.at_motors()
    for i, (name, joint) in enumerate(at_motors.joints.items()):
        if settings_of := _SETTINGS.get(joint.family):
            state.back_emf[i] = settings_of(at_motors, name).damping * joint.gear**2

"""What it takes to put a robot on each family of motors."""

import json

import pytest

from support import change_scene, true_positions, until_holding

CLASSIC = {"channel": "can0"}
FD = {"channel": "can0", "data_bitrate": 5_000_000}
SERIAL = {"port": "/dev/ttyUSB0", "baud": 1_000_000}
ODRIVE = {"torque_constant_nm_a": 0.3}
AK80_6 = {"velocity_range_rad_s": 76, "torque_range_nm": 12, "release_at_start": True}

# The bus, the device and its options. Those of `UNTIMED` have no timeout of their own.
FAMILIES = {
    "robstride": (CLASSIC, "robstride/RS02", {}),
    "cybergear": (CLASSIC, "cybergear", {"write_timeout": True}),
    "damiao": (CLASSIC, "damiao/DM4310", {}),
    "damiao_fd": (FD, "damiao/DM4310", {}),
    "cubemars": (CLASSIC, "cubemars/AK80-6", AK80_6 | {"lost_turn_rad": 6.283185}),
    "odrive_0.5": (CLASSIC, "odrive/0.5", ODRIVE | {"encoder_direction": 1}),
    "odrive_0.6": (CLASSIC, "odrive/0.6", ODRIVE | {"endpoints": "flat_endpoints.json"}),
    "moteus": (FD, "moteus", {}),
    "feetech": (SERIAL, "feetech/STS3250", {}),
    "dynamixel": (SERIAL, "dynamixel/XM430-W210", {}),
    "bridge": (SERIAL, "bridge", {}),
}
UNTIMED = {"cubemars", "odrive_0.5", "feetech"}
SERVOS = ("feetech", "dynamixel")
CAN_FAMILIES = [name for name, (bus, _, _) in FAMILIES.items() if "channel" in bus]
ENDPOINTS = {  # the numbers are made up, as they differ from firmware to firmware
    "fw_version": "0.6.11",
    "hw_version": "5.2.0",
    "endpoints": {
        "axis0.config.watchdog_timeout": {"id": 251, "type": "float"},
        "axis0.config.enable_watchdog": {"id": 252, "type": "bool"},
        "axis0.config.motor.torque_constant": {"id": 300, "type": "float"},
    },
}


def each(*families):
    return pytest.mark.parametrize("family", families or FAMILIES)


def light_arm(arm, family):
    """The test arm, light enough for a hobby servo. Its bus is called "can" whatever it is."""
    for old, new in ("0.5", "0.2"), ("0.3", "0.1"), ("1", "0.1"):
        change_scene(arm, f'mass="{old}"', f'mass="{new}"')
    arm.robot.with_name("flat_endpoints.json").write_text(json.dumps(ENDPOINTS))
    bus, device, options = FAMILIES[family]
    joints = {"device": device, "options": options, "max_torque_nm": 3, "hold_kp": 20, "hold_kd": 1}
    robot = {f"defaults.*.{key}": value for key, value in joints.items()}
    robot |= {"buses.can": bus, "safety.accept_no_motor_timeout": family in UNTIMED}
    return arm.edit(robot, {"gains.kp": 20, "gains.kd": 1})


def sag(session):
    """Of the light arm's shoulder, once it holds."""
    until_holding(session)
    session.run(1.5)
    assert session.pipeline.state.position == pytest.approx(true_positions(session), abs=0.002)
    return -0.3 - true_positions(session)[0]


USUAL_SAG = pytest.approx(0.053, abs=0.003)  # about 1 N m on a spring of 20

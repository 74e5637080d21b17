"""One RobStride motor's settings, from its joint in the robot file."""

import math
from typing import NamedTuple

from reflexarc.firmware_bridge.motors.mit import Ranges
from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Positive, Table

MODELS = [model for model in protocol.RANGES if model != "CyberGear"]
# Before these versions, the firmware applies kp and kd 1.4167 times too strongly.
GAIN_ERROR = 1.4167
GAINS_FIXED_IN = {"RS01": (0, 1, 3, 4), "RS02": (0, 2, 3, 6)}
_RS01_REDUCTION = 7.75  # its one encoder is on the rotor


class Options(Table):
    """Overrides for the facts that no frame reports and on which the maker's sources differ."""

    position_range_rad: Positive | None = None
    velocity_range_rad_s: Positive | None = None
    torque_range_nm: Positive | None = None
    kp_range: Positive | None = None
    kd_range: Positive | None = None
    lost_turn_rad: Positive | None = None
    gain_factor: Positive | None = None
    write_timeout: bool = False  # a CyberGear's, with a frame that is in no manual


class Settings(NamedTuple):
    spec: MotorSpec
    ranges: Ranges
    lost_turn_rad: float
    gain_factor: float | None
    is_cybergear: bool
    has_timeout: bool


def settings_of(robot: Robot, name: str) -> Settings:
    is_cybergear = robot.devices()[name].family == "cybergear"
    models = [""] if is_cybergear else MODELS
    spec = MotorSpec(robot, name, models, range(1, protocol.MAX_MOTOR_ID + 1))
    options, manual = spec.options(Options), protocol.RANGES[spec.model or "CyberGear"]
    ranges = Ranges(
        options.position_range_rad or manual.position_rad,
        options.velocity_range_rad_s or manual.velocity_rad_s,
        options.torque_range_nm or manual.torque_nm,
        options.kp_range or manual.kp,
        options.kd_range or manual.kd,
    )
    spec.refuse_option("write_timeout", not is_cybergear)
    spec.check_ratings(ranges.torque_nm, ranges.velocity_rad_s)
    spec.check_wrap(ranges.position_rad, math.tau)
    lost_turn = options.lost_turn_rad or math.tau / (_RS01_REDUCTION if spec.model == "RS01" else 1)
    has_timeout = options.write_timeout or not is_cybergear
    return Settings(spec, ranges, lost_turn, options.gain_factor, is_cybergear, has_timeout)

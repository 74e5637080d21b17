"""One CubeMars motor's settings. None can be read from it, so the robot file must be right."""

import math
from typing import NamedTuple

from reflexarc.firmware_bridge.cubemars import protocol
from reflexarc.firmware_bridge.motors.mit import Ranges
from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Number, Positive, Table


class Options(Table):
    position_range_rad: Positive | None = None
    velocity_range_rad_s: Positive | None = None
    torque_range_nm: Positive | None = None
    temperature_offset_c: Number = protocol.TEMPERATURE_OFFSET_C
    lost_turn_rad: Positive | None = None
    release_at_start: bool = False


class Settings(NamedTuple):
    spec: MotorSpec
    ranges: Ranges
    lost_turn_rad: float
    options: Options


def settings_of(robot: Robot, name: str) -> Settings:
    spec = MotorSpec(robot, name, protocol.MODELS, range(1, protocol.MAX_MOTOR_ID + 1))
    options, (manual, reduction) = spec.options(Options), protocol.MODELS[spec.model]
    if options.velocity_range_rad_s is None or options.torque_range_nm is None:
        raise spec.refusal(
            "options",
            "a CubeMars motor's ranges differ between revisions and cannot be read over CAN. Look "
            "them up for yours. The maker's manual has `options = { velocity_range_rad_s = "
            f"{manual.velocity_rad_s:g}, torque_range_nm = {manual.torque_nm:g} }}`.",
        )
    position_rad = options.position_range_rad or manual.position_rad
    ranges = Ranges(position_rad, options.velocity_range_rad_s, options.torque_range_nm)
    lost_turn_rad = options.lost_turn_rad or math.tau / reduction  # its encoder is on the rotor
    spec.check_ratings(ranges.torque_nm, ranges.velocity_rad_s)
    spec.check_wrap(ranges.position_rad, lost_turn_rad)
    return Settings(spec, ranges, lost_turn_rad, options)

"""One Damiao motor's settings, from its joint in the robot file."""

import math
from typing import NamedTuple

from reflexarc.firmware_bridge.damiao import protocol
from reflexarc.firmware_bridge.motors.mit import Ranges
from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Positive, Table


class Options(Table):
    """The ranges are for a motor that was set otherwise than its model's table says."""

    velocity_range_rad_s: Positive | None = None
    torque_range_nm: Positive | None = None
    lost_turn_rad: Positive = math.tau


class Settings(NamedTuple):
    spec: MotorSpec
    ranges: Ranges  # as expected
    lost_turn_rad: float


def settings_of(robot: Robot, name: str) -> Settings:
    spec = MotorSpec(robot, name, protocol.RANGES, range(1, protocol.MAX_MOTOR_ID + 1))
    options, factory = spec.options(Options), protocol.RANGES[spec.model]
    ranges = Ranges(
        factory.position_rad,
        options.velocity_range_rad_s or factory.velocity_rad_s,
        options.torque_range_nm or factory.torque_nm,
    )
    check_ranges(spec, ranges)
    return Settings(spec, ranges, options.lost_turn_rad)


def check_ranges(spec: MotorSpec, ranges: Ranges) -> None:
    spec.check_ratings(ranges.torque_nm, ranges.velocity_rad_s)
    spec.check_wrap(ranges.position_rad, math.tau)  # its first turn may start at 0 or at -pi

"""One moteus controller's settings, from its joint in the robot file."""

from typing import Annotated

from pydantic import Field

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Positive, Table

Prefix = Annotated[int, Field(ge=0, le=0x1FFF)]


class Options(Table):
    prefix: Prefix = 0  # the `can.prefix` that is stored in it
    armed_prefix: Prefix = 0xA5
    lost_turn_rad: Positive | None = None


def settings_of(robot: Robot, name: str) -> tuple[MotorSpec, Options]:
    spec = MotorSpec(robot, name, [""], range(1, protocol.MAX_MOTOR_ID + 1))
    if spec.bus.data_bitrate != 5_000_000:
        raise spec.refusal("bus", "a moteus needs CAN FD. Give its bus `data_bitrate = 5000000`.")
    return spec, spec.options(Options)

"""One position servo's settings, from its joint in the robot file."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Positive, Table

TICKS, MIDDLE = 4096, 2048
TICK_RAD = math.tau / TICKS
HomingOffset = Annotated[int, Field(ge=-256 * TICKS, le=256 * TICKS)]


class ServoModel(NamedTuple):
    number: int
    stall_torque_nm: float  # at full duty
    free_speed_rad_s: float
    volts: float  # at which those two hold


class Options(Table):
    stall_torque_nm: Positive | None = None
    kp_per_count: Positive | None = None
    d_gain: int | None = None  # in the servo's own counts
    homing_offset: HomingOffset | None = None  # that it must have stored
    fast_sync_read: bool = True  # where a Dynamixel's firmware has it


class ServoSettings(NamedTuple):
    spec: MotorSpec
    model_number: int
    stall_torque_nm: float
    kp_per_count: float  # of its P gain
    damping: float  # of its back-EMF
    travel_rad: tuple[float, float]  # at the servo, from the middle of its turn
    options: Options

    @property
    def joint_damping(self) -> float:
        return self.damping * self.spec.joint.gear**2


def check_baud(spec: MotorSpec, bauds: Collection[int]) -> None:
    if spec.bus.baud not in bauds:
        choices = ", ".join(map(str, bauds))
        raise spec.refusal(
            "bus", f"a {spec.device} has no baud rate {spec.bus.baud}. Use {choices}."
        )


def servo_settings(
    robot: Robot, name: str, models: Mapping[str, ServoModel], ids: range, duty_per_count_rad: float
) -> ServoSettings:
    spec = MotorSpec(robot, name, models, ids)
    options, model, joint = spec.options(Options), models[spec.model], spec.joint
    if spec.continuous:
        why = f"a {spec.device} is driven by position, within one turn. Give it a `range_rad`."
        raise spec.refusal("continuous", why)
    low, high = sorted(joint.sign * joint.gear * (end - joint.offset_rad) for end in joint.travel)
    if max(-low, high) > math.pi:
        raise spec.refusal(
            "range_rad",
            f"takes the servo from {low:.2f} to {high:.2f} rad, across its encoder's wrap at 3.14 "
            "from the middle. Check `offset_rad`, or mount the horn nearer to the middle.",
        )
    stall_nm = options.stall_torque_nm or model.stall_torque_nm
    spec.check_ratings(stall_nm, math.inf)
    kp_per_count = options.kp_per_count or stall_nm * duty_per_count_rad
    damping = model.stall_torque_nm / model.free_speed_rad_s
    return ServoSettings(spec, model.number, stall_nm, kp_per_count, damping, (low, high), options)

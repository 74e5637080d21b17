"""One joint of the robot file as its motor sees it, with the checks that most families need."""

import math
from collections.abc import Collection
from typing import TypeVar

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Table
from reflexarc.runtime.hal import Gains

Options = TypeVar("Options", bound=Table)


class MotorSpec:
    """Limits are in the motor's units, after the gear. A family without models has only ""."""

    def __init__(self, robot: Robot, name: str, models: Collection[str], ids: range) -> None:
        self.name, self._key = name, robot.key_of(name)
        self._coupling = next((key for key, c in robot.couplings.items() if name in c.joints), None)
        family = robot.devices()[name].family
        if name not in robot.joints:
            raise self.refusal("device", f"a {family} device is a motor, not a sensor")
        self.joint = joint = robot.joints[name]
        if joint.model not in models:
            # No guess: a model with a similar name is another motor.
            hint = f"Choose from: {', '.join(f'{family}/{m}'.rstrip('/') for m in models)}."
            raise self.refusal("device", f"'{joint.device}' names no known model. {hint}")
        if joint.id is None or joint.id not in ids:
            raise self.refusal("id", f"must be {ids[0]} to {ids[-1]}, not {joint.id}")
        self.id, self.model, self.continuous = joint.id, joint.model, joint.continuous
        self.index = list(robot.joints).index(name)  # its place in the robot's arrays
        self.bus = robot.buses[joint.bus or ""]
        self.torque_cap_nm = joint.max_torque_nm / joint.gear
        self.max_speed_rad_s = joint.max_velocity_rad_s * joint.gear
        self.timeout_s = robot.safety.motor_timeout_s
        self.device = joint.device

    def options(self, table: type[Options]) -> Options:
        return table.parse(self.joint.options, f"{self._key}.options")

    def refusal(self, field: str, why: str) -> InputError:
        if self._coupling and field not in ("device", "id", "bus") and "options" not in field:
            why += (
                f" These figures are its motor's, from both joints of couplings.{self._coupling}."
            )
        return InputError(f"{self._key}.{field}: {why}" if field else f"{self._key}: {why}")

    def refuse_option(self, option: str, because: bool) -> None:
        """For one that only another model of the family has."""
        if because and option in self.joint.options:
            raise self.refusal(f"options.{option}", f"means nothing to a {self.device}. Remove it.")

    def check_ratings(self, torque_nm: float, speed_rad_s: float) -> None:
        joint = self.joint
        for field, asked, most in (
            ("max_torque_nm", joint.max_torque_nm, torque_nm * joint.gear),
            ("max_velocity_rad_s", joint.max_velocity_rad_s, speed_rad_s / joint.gear),
        ):
            if asked > most:
                raise self.refusal(
                    field,
                    f"{asked:g} is beyond the {most:g} that a {self.device} can be told at this "
                    "gear. Lower it, or change the motor or the gear.",
                )

    def check_wrap(self, position_range_rad: float, first_turn_rad: float) -> None:
        """It wakes with a reading up to `first_turn_rad` from zero, and must not reach its wrap."""
        joint = self.joint
        (low, high), (wake_low, wake_high) = joint.travel, joint.wake_range_rad or joint.travel
        reach, room = max(high - wake_low, wake_high - low) * joint.gear, position_range_rad
        if not self.continuous and reach > room - first_turn_rad + 0.01:
            raise self.refusal(
                "range_rad",
                f"the motor can turn {reach:.1f} rad from where it wakes, and could leave the "
                f"range in which it takes position commands. Keep it within "
                f"{room - first_turn_rad:.1f}: narrow `range_rad` or `wake_range_rad`.",
            )

    def check_gains(self, gains: Gains, most_kp: float, most_kd: float) -> None:
        """For a motor whose position wraps, and whose gains have a coding range."""
        kp, kd = gains.max_kp[self.index], gains.max_kd[self.index]
        if self.continuous and kp > 0:
            raise self.refusal(
                "",
                f"a {self.device}'s position wraps, so a continuous joint cannot have a kp. "
                "Use a velocity or torque action, or give it a `range_rad`.",
            )
        for gain, value, most in (("kp", kp, most_kp), ("kd", kd, most_kd)):
            if value > most and not math.isclose(value, most):
                raise self.refusal(
                    "",
                    f"needs {gain} = {value:g} at the motor, and a {self.device} takes at most "
                    f"{most:g}. Lower the gain, or change the motor or the gear.",
                )

"""What a modelled drive makes of a command. The last axis of each array is the motors'."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reflexarc.hil.actuators.placing import Actuator
from reflexarc.models.actuators.physics import Physics
from reflexarc.runtime.hal import Floats


class Drives(NamedTuple):
    by_voltage: Any
    strength: Floats  # what acts, over what a voltage drive reckons
    most_cap: Floats
    back_emf: Floats
    gain: Floats
    damper_gain: Floats
    inner_damping: Floats

    def law(self, command: Any, on: Any) -> tuple[Floats, Floats, Floats]:
        """The torque at rest at zero, the stiffness and the damping."""
        position, velocity, kp, kd, torque = command
        kd = kd * self.damper_gain
        at_rest = self.gain * (kp * position + torque) + kd * velocity
        return at_rest, self.gain * kp, kd + self.inner_damping * on


def drives_of(placed: Sequence[Actuator], physics: Physics) -> Drives:
    full_duty_nm = np.array([actuator.full_duty_nm or np.nan for actuator in placed])
    by_voltage = np.isfinite(full_duty_nm)
    strength = np.where(by_voltage, physics.stall_torque_nm / full_duty_nm, 1)
    return Drives(
        by_voltage,
        strength,
        np.nan_to_num(full_duty_nm * [a.max_duty for a in placed], nan=np.inf),
        physics.back_emf_nm_s * by_voltage,
        physics.gain,
        physics.damper_gain * [not a.ignores_kd for a in placed],
        physics.inner_damping_nm_s / strength,
    )

"""What an episode's devices get wrong. The gate and the training environment draw the same."""

import math
from typing import NamedTuple

import numpy as np

from reflexarc.hil.gate.body import quaternion_of
from reflexarc.hil.gate.chance import Chance
from reflexarc.runtime.hal import Floats


def unanswered(loss: float) -> float:
    """A request or its reply may be lost, and then the driver asks twice more."""
    return (1 - (1 - loss) ** 2) ** 3


def loss_for(unanswered_share: float) -> float:
    """The count of lost replies will not do, since it has the late ones too."""
    return 1 - math.sqrt(1 - unanswered_share ** (1 / 3))


class JointFlaws(NamedTuple):
    offset: Floats
    strength: Floats
    scale: Floats  # of a command's rows
    noise: Floats  # of position and velocity
    delay_ms: float
    jitter_ms: float
    loss: float
    unanswered: float


class SensorFlaws(NamedTuple):
    to_level: Floats  # a quaternion, as is the next
    tilt_bias: Floats
    bias: Floats  # of the gyro and the accelerometer, as is the next
    noise: Floats
    velocity_noise: float


def draw_joint_flaws(chance: Chance, count: int) -> JointFlaws:
    strength = chance.each("strength", count)
    gains = strength * chance.each("gains", count)
    return JointFlaws(
        chance.either_way("encoder_offset_rad", count),
        strength,
        np.array([np.ones(count), np.ones(count), gains, gains, strength]),
        np.array([[chance["position_noise_rad"]], [chance["velocity_noise_rad_s"]]]),
        chance["delay_ms"],
        chance["jitter_ms"],
        chance["lost_frames"],
        unanswered(chance["lost_frames"]),
    )


def draw_sensor_flaws(chance: Chance) -> SensorFlaws:
    return SensorFlaws(
        quaternion_of(-chance.level_vector("slope_rad")),
        quaternion_of(chance.level_vector("tilt_bias_rad")),
        np.r_[chance.either_way("gyro_bias_rad_s", 3), 0, 0, 0],
        np.repeat([chance["gyro_noise_rad_s"], chance["acceleration_noise_m_s2"]], 3),
        chance["base_velocity_noise_m_s"],
    )

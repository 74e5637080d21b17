"""The ways in which a robot differs from its twin."""

from typing import Literal, NamedTuple

Needs = Literal["anything", "floor", "imu", "acceleration", "velocity", "models"]
Levels = tuple[float, ...]


class Factor(NamedTuple):
    unit: str
    default: tuple[float, float]
    allowed: tuple[float, float]
    neutral: float | None  # the twin as it is; None where the scene says
    up: Levels = ()  # the values at which a margin is looked for
    down: Levels = ()
    needs: Needs = "anything"
    is_random: bool = True  # whether one value still leaves something to chance


class Range(NamedTuple):
    low: float
    high: float
    source: str  # "default", "file" or "measured"


def _error(unit: str, most: float, limit: float, needs: Needs = "anything") -> Factor:
    levels = tuple(float(f"{most * times:.2g}") for times in _TIMES if most * times <= limit)
    return Factor(unit, (0, most), (0, limit), 0, levels, needs=needs)


_TIMES = (1, 1.5, 2, 3, 4, 5, 7.5, 10, 15, 20, 30, 50, 75, 100, 150)
_MORE, _LESS = (1.15, 1.3, 1.5, 2, 2.5, 3, 5), (0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.15)
_SCALE = Factor("times", (0.85, 1.15), (0.01, 100), 1, _MORE, _LESS, is_random=False)
_SLIPPERY = (0.4, 0.3, 0.2, 0.15, 0.1, 0.05)
_PUSHES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4)
FACTORS = {
    "link_mass": _SCALE,
    "payload": _error("of its mass", 0.1, 10)._replace(is_random=False),
    "centre_of_mass_m": _error("m", 0.01, 1),
    "floor_friction": Factor("", (0.4, 1.2), (0.01, 10), None, (1.2, 2), _SLIPPERY, "floor", False),
    "slope_rad": _error("rad", 0.035, 0.8, "floor"),
    "gains": _SCALE,
    "strength": _SCALE._replace(up=()),
    "actuator_spread": Factor("deviations", (1, 1), (0, 10), 0, (1, 2, 3, 5), needs="models"),
    "encoder_offset_rad": _error("rad", 0.02, 1)._replace(default=(0.02, 0.02)),
    "position_noise_rad": _error("rad", 0.002, 1),
    "velocity_noise_rad_s": _error("rad/s", 0.2, 100),
    "gyro_noise_rad_s": _error("rad/s", 0.03, 10, "imu"),
    "gyro_bias_rad_s": _error("rad/s", 0.02, 10, "imu"),
    "tilt_bias_rad": _error("rad", 0.02, 1, "imu"),
    "acceleration_noise_m_s2": _error("m/s^2", 0.2, 100, "acceleration"),
    "base_velocity_noise_m_s": _error("m/s", 0.05, 10, "velocity"),
    "delay_ms": Factor("ms", (0, 15), (0, 1000), 0, tuple(range(5, 205, 5)), is_random=False),
    "jitter_ms": _error("ms", 2, 1000),
    "lost_frames": _error("of the frames", 0.01, 0.9)._replace(default=(0.01, 0.01)),
    "push_m_s": Factor("m/s", (0.5, 0.5), (0, 20), 0, _PUSHES, needs="floor"),
}

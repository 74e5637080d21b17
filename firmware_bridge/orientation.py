"""Orientation for a sensor that gives only rates and accelerations, from x-io's Fusion filter."""

import math
from collections.abc import Iterable

import numpy as np

from reflexarc.runtime import rotations
from reflexarc.runtime.rotations import Quaternion

# How fast gravity corrects the gyro. A gyro bias tilts the estimate by bias / gain, and a change
# of speed by up to gain * change / g. docs/performance.md has the errors that remain.
_GAIN_PER_S = 0.3
_SETTLING_S = 0.25
_GRAVITY_M_S2 = 9.80665
_TO_DEGREES_AND_G = np.array([math.degrees(1)] * 3 + [1 / _GRAVITY_M_S2] * 3)
_UNKNOWN = (math.nan,) * 4


def level_with(acceleration: Iterable[float]) -> Quaternion:
    """The orientation, with no yaw, of a sensor at rest that feels this."""
    x, y, z = acceleration
    half_roll, half_pitch = math.atan2(y, z) / 2, math.atan2(-x, math.hypot(y, z)) / 2
    return rotations.multiply(
        (math.cos(half_pitch), 0, math.sin(half_pitch), 0),
        (math.cos(half_roll), math.sin(half_roll), 0, 0),
    )


class OrientationFilter:
    """Takes rad/s and m/s2 in the sensor's axes, one sample a period. Gives the wxyz quaternion
    that turns those axes into a z-up world, whose heading is arbitrary and drifts.
    """

    def __init__(self, period_s: float) -> None:
        import imufusion  # only robots with such a sensor load it

        self._period_s, self._settling_samples = period_s, math.ceil(_SETTLING_S / period_s)
        self._settings = imufusion.AhrsSettings(sample_rate=1 / period_s)
        self._ahrs, self._bias = imufusion.Ahrs(), imufusion.Bias()
        self._bias.set_settings(imufusion.BiasSettings(sample_rate=1 / period_s))
        self._scaled = np.zeros(6)
        self._gyro_deg_s, self._acceleration_g = self._scaled[:3], self._scaled[3:]
        self.reset()

    def reset(self) -> None:
        """Start again from the next sample's gravity, as after a gap. The gyro's bias is kept."""
        self._count = 0
        self._last_sample: tuple[float, ...] = ()
        self._orientation: Quaternion = _UNKNOWN

    def update(
        self, angular_velocity: Iterable[float], acceleration: Iterable[float], periods: int = 1
    ) -> Quaternion:
        """With `periods`, the sample also stands in for those that were lost before it.

        A sample that is not finite gives NaN, and is forgotten. One that repeats the last to
        the bit repeats the answer, so that a frozen sensor still looks frozen to its guard.
        """
        sample = (*angular_velocity, *acceleration)
        if not math.isfinite(sum(sample)):
            return _UNKNOWN
        if not self._count:
            self._ahrs.restart().skip_startup()
            self._ahrs.set_quaternion(np.array(level_with(sample[3:])))
        np.multiply(sample, _TO_DEGREES_AND_G, out=self._scaled)
        gyro_deg_s = self._bias.update(self._gyro_deg_s)
        for _ in range(periods):
            self._count += 1
            if self._count <= self._settling_samples:
                self._settle()
            self._ahrs.update_no_magnetometer(gyro_deg_s, self._acceleration_g)
        if sample != self._last_sample:
            self._last_sample = sample
            self._orientation = rotations.normalized(self._ahrs.get_quaternion().tolist())
        return self._orientation

    def _settle(self) -> None:
        """A gain of 1 / time averages all the gravity seen so far. The library's own start-up
        lasts for 3 s, and a robot may be moving by then.
        """
        settled = self._count == self._settling_samples
        self._settings.gain = _GAIN_PER_S if settled else 1 / (self._count * self._period_s)
        self._ahrs.set_settings(self._settings)

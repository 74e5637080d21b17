"""The motions that show what an actuator does, kept well within its joint's limits. No I/O.

Each is a generator. It yields a tick's position target, or None to let the joint go.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Joint

PATTERNS = ("sweep", "steps", "chirp", "release")
DONE = "done"  # in a recording, after a joint's last pattern
_CLEARANCE_RAD, _LEAST_RAD = 0.15, 0.03  # from each stop, and the smallest motion of any use
_SPEED_SHARE, _MOST_RAD_S = 0.4, 4.0
_WHEEL_REACH, _MOST_SPIN_RAD_S = 0.4, 10.0
_STEP_SHARE, _STRAIN_SHARE = 0.35, 0.7  # of the torque limit
_CHIRP_S, _CHIRP_HZ, _FADE_S = 8.0, (0.3, 8.0), 0.3
_STEPS = (1, -1, 0.3, -0.2, 0.8, -0.6, 0.1, 0, -1, 0)
_RELEASE_S, _LOOKAHEAD_S = 0.6, 0.15
_RELEASE_TICK_S, _RELEASE_REACH_RAD = 0.021, 0.2
Targets = Iterator[float | None]


class Band(NamedTuple):
    """Where and how fast one joint may be moved."""

    centre_rad: float
    reach_rad: float  # each way
    speed_rad_s: float
    step_rad: float
    strain_rad: float  # the error at which the spring is near the torque limit
    spin_per_rad: float = 0.0  # for a wheel, whose targets are speeds: so many for each radian


def wheel_band(joint: Joint, kd: float) -> Band:
    """A wheel's speed makes the motions that another joint's position does."""
    spin = min(_SPEED_SHARE * joint.max_velocity_rad_s, _MOST_SPIN_RAD_S) / _WHEEL_REACH
    full = joint.max_torque_nm / kd / spin
    step = min(_WHEEL_REACH, _STEP_SHARE * full)
    return Band(0.0, _WHEEL_REACH, _MOST_RAD_S, step, _STRAIN_SHARE * full, spin)


def band_for(name: str, joint: Joint, kp: float, pose_rad: float, amplitude_rad: float) -> Band:
    """Around the pose, and clear of the stops."""
    low = max(pose_rad - amplitude_rad, joint.travel[0] + _CLEARANCE_RAD)
    high = min(pose_rad + amplitude_rad, joint.travel[1] - _CLEARANCE_RAD)
    centre, reach = (low + high) / 2, (high - low) / 2
    if reach < min(_LEAST_RAD, amplitude_rad / 2):
        raise InputError(
            f"{name} has no room to move within {amplitude_rad:g} rad of its pose and "
            f"{_CLEARANCE_RAD} rad clear of its stops. Move it, raise --amplitude, or choose other "
            "joints with --joint."
        )
    speed = min(_SPEED_SHARE * joint.max_velocity_rad_s, _MOST_RAD_S)
    full_rad = joint.max_torque_nm / kp
    return Band(centre, reach, speed, min(reach, _STEP_SHARE * full_rad), _STRAIN_SHARE * full_rad)


class Exciter:
    """`measure` gives the joint's position and velocity. Motions begin and end at the centre."""

    def __init__(
        self, band: Band, tick_s: float, target: float, measure: Callable[[], tuple[float, float]]
    ) -> None:
        self._band, self._tick_s, self._measure = band, tick_s, measure
        self.target = target

    def play(self, pattern: str, size: float) -> Targets:
        """`size` is a share of the band."""
        motions = {
            "sweep": self._sweep,
            "steps": self._steps,
            "chirp": self._chirp,
            "release": self._release,
        }
        yield from motions[pattern](size)
        yield from self.glide(self._band.centre_rad)
        yield from self._stay(0.2)

    def glide(self, goal_rad: float, speed_rad_s: float = 0.8) -> Targets:
        start, step = self.target, min(speed_rad_s, self._band.speed_rad_s) * self._tick_s
        ticks = math.ceil(abs(goal_rad - start) / step)
        for tick in range(1, ticks + 1):
            self.target = start + (goal_rad - start) * tick / ticks
            yield self.target

    def _stay(self, seconds: float) -> Targets:
        return iter([self.target] * round(seconds / self._tick_s))

    def _sweep(self, size: float) -> Targets:
        """Steady speeds each way, from a crawl, part friction from inertia."""
        for speed in (0.08 * size, 0.4 * size, 1.2 * size):
            reach = min(self._band.reach_rad, 0.7 * speed)
            for side in (1, -1, 0):
                yield from self.glide(self._band.centre_rad + side * reach, speed)

    def _steps(self, size: float) -> Targets:
        """Their edges show the delay. Half a step each way leaves room to overshoot."""
        for level in _STEPS:
            self.target = self._band.centre_rad + level * size * self._band.step_rad / 2
            yield from self._stay(0.45)

    def _chirp(self, size: float) -> Targets:
        """It shrinks by itself when the joint nears a limit, as it will at a resonance."""
        band, (first_hz, last_hz) = self._band, _CHIRP_HZ
        last_hz, phase, share = min(last_hz, 0.1 / self._tick_s), 0.0, 1.0
        sag = self._measure()[0] - band.centre_rad
        for tick in range(ticks := round(_CHIRP_S / self._tick_s)):
            rate = math.tau * first_hz * (last_hz / first_hz) ** (tick / ticks)
            position, velocity = self._measure()
            too_much = (
                abs(position - sag - band.centre_rad) > 1.05 * band.reach_rad
                or abs(velocity) > 1.1 * band.speed_rad_s
                or abs(self.target - position) > band.strain_rad
            )
            share = min(share * math.exp((-12 if too_much else 0.3) * self._tick_s), 1)
            fade = min((ticks - tick) * self._tick_s / _FADE_S, 1)
            phase += rate * self._tick_s
            reach = min(0.9 * band.reach_rad, band.speed_rad_s / rate) * size * share * fade
            self.target = band.centre_rad + reach * math.sin(phase)
            yield self.target

    def _release(self, size: float) -> Targets:
        """Let go on the way to the centre, and caught before it could leave the band."""
        band = self._band
        if self._tick_s > _RELEASE_TICK_S or band.reach_rad < _RELEASE_REACH_RAD:
            return  # it could not be caught in time
        for side in (1, -1):
            yield from self.glide(band.centre_rad + side * 0.8 * band.reach_rad)
            yield from self._stay(0.3)
            yield from self.glide(band.centre_rad + side * 0.4 * band.reach_rad, size * 1.2)
            for _ in range(round(_RELEASE_S / self._tick_s)):
                position, velocity = self._measure()
                predicted = position + _LOOKAHEAD_S * velocity - band.centre_rad
                if abs(predicted) > band.reach_rad or abs(velocity) > band.speed_rad_s / 2:
                    break
                self.target = position
                yield None
            yield from self._stay(0.5)

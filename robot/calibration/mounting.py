"""How an IMU is mounted, from the vertical that it sees in three attitudes. No I/O."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from reflexarc.runtime import rotations
from reflexarc.runtime.files.mounting import DIRECTIONS, parse_mounting
from reflexarc.runtime.hal import Floats

LEAST_TILT_RAD, MOST_TILT_RAD = math.radians(15), math.radians(100)
_MOST_SKEW_RAD = math.radians(30)
# A person levels a robot far better than they tilt it about exactly one axis.
_LEVEL_ERROR_RAD, _HEADING_ERROR_RAD = math.radians(4), math.radians(15)


class Mounting(NamedTuple):
    value: list[Any]  # as a file has it
    off_level_rad: float  # what it would show in the attitude that was called upright
    is_measured: bool  # neither square to the robot, nor what the robot file says


def angle_between(a: Floats, b: Floats) -> float:
    return math.atan2(np.linalg.norm(np.cross(a, b)), a @ b)


def sensor_to_base(
    upright: Floats, nose_down: Floats, left_down: Floats
) -> rotations.Quaternion | None:
    """None if the two tilts disagree: one of them went the wrong way."""
    up = _unit(upright)
    forward, left = (_unit(up * (tilted @ up) - tilted) for tilted in (nose_down, left_down))
    if angle_between(forward, np.cross(left, up)) > _MOST_SKEW_RAD:
        return None
    forward = _unit(forward + np.cross(left, up))
    x, y, z = np.array([forward, np.cross(up, forward), up]).T.tolist()
    return rotations.from_axes(x, y, z)


def choose_mounting(
    to_base: Sequence[float], site_to_base: Sequence[float], declared: Sequence[float], exact: bool
) -> Mounting:
    """The robot file's mounting or a square one, where that is within a person's error."""
    candidates = [*_square_mountings()]
    if not any(abs(np.dot(parse_mounting(each), declared)) > 1 - 1e-9 for each in candidates):
        candidates.insert(0, list(declared))
    for value in candidates:
        would_be = rotations.multiply(site_to_base, parse_mounting(value))
        error = rotations.multiply(would_be, rotations.inverse(to_base))
        off_level, heading = rotations.tilt(error), rotations.roll_pitch_yaw(error)[2]
        if off_level < _LEVEL_ERROR_RAD and abs(heading) < _HEADING_ERROR_RAD:
            if not exact:
                return Mounting(value, off_level, False)
            to_base = rotations.multiply(rotations.about_z(heading), to_base)
            break
    measured = rotations.multiply(rotations.inverse(site_to_base), to_base)
    return Mounting([round(part, 6) for part in measured], 0.0, True)


def _square_mountings() -> Iterator[list[Any]]:
    words = {direction: word for word, direction in DIRECTIONS.items()}
    for x, y in itertools.permutations(words, 2):
        if (z := tuple(np.cross(x, y).tolist())) in words:
            yield [words[x], words[y], words[z]]


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)

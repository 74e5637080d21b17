"""How a sensor is mounted, as the robot file says it."""

import math
from typing import Any

import numpy as np

from reflexarc.runtime import rotations

DIRECTIONS: dict[str, rotations.Vector] = {
    "forward": (1, 0, 0),
    "backward": (-1, 0, 0),
    "left": (0, 1, 0),
    "right": (0, -1, 0),
    "up": (0, 0, 1),
    "down": (0, 0, -1),
}


def parse_mounting(value: list[Any]) -> rotations.Quaternion:
    if len(value) == 3 and all(isinstance(word, str) and word in DIRECTIONS for word in value):
        x, y, z = (DIRECTIONS[word] for word in value)
        if tuple(np.cross(x, y)) != z:
            raise ValueError(f"{value} is not a right-handed set of axes. Check each direction.")
        return rotations.from_axes(x, y, z)
    numbers = len(value) == 4 and all(type(part) in (int, float) for part in value)
    if numbers and max(map(abs, value)) < 2 and abs(math.hypot(*value) - 1) < 0.01:
        return rotations.normalized(value)
    raise ValueError(
        f"say where the sensor's x, y and z point ({', '.join(DIRECTIONS)}), "
        "or give a unit quaternion [w, x, y, z]"
    )

"""Which joints are each other's mirror image, by their names."""

import re
from collections.abc import Sequence

_OTHER_SIDE = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
_OTHER_SIDE |= {right: left for left, right in _OTHER_SIDE.items()}
_SIDE = re.compile("|".join(sorted(_OTHER_SIDE, key=len, reverse=True)))


def mirrored(names: Sequence[str]) -> dict[str, str]:
    """For left_knee and right_knee, FL_hip and FR_hip, or l_ankle and r_ankle: each one's other."""
    found = {}
    for name in names:
        others = {
            name[: side.start()] + _OTHER_SIDE[side[0]] + name[side.end() :]
            for side in _SIDE.finditer(name)
        }
        if len(others := others.intersection(names)) == 1:
            found[name] = others.pop()
    return {name: other for name, other in found.items() if found.get(other) == name}


def pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    others = mirrored(names)
    return [(a, b) for a, b in others.items() if names.index(a) < names.index(b)]

"""The robot's usual joint orders and mirror symmetry, for checks that may not import the twin."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

_OTHER_SIDE = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
_OTHER_SIDE |= {right: left for left, right in _OTHER_SIDE.items()}
_SIDE = re.compile("|".join(sorted(_OTHER_SIDE, key=len, reverse=True)))


@dataclass(frozen=True)
class Kinematics:
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by their description
    axes: Mapping[str, Floats] = field(default_factory=dict)  # of hinges: forward, left, up

    def usual_orders(self, robot: Robot, policy: Policy) -> dict[str, list[str]]:
        """Orders in which trainers list joints, each once, and without the file's own."""
        orders = {"the robot file's": list(robot.joints), **self.orders}
        found = {tuple(policy.joints): ""}
        for description, order in orders.items():
            if len(names := tuple(n for n in order if n in policy.joints)) == len(policy.joints):
                found.setdefault(names, description)
        return {description: list(names) for names, description in found.items() if description}

    def mirror_sign(self, joint: str, other: str) -> int:
        """1 if the same angle gives mirrored poses, -1 if the opposite does, and 0 if neither."""
        if joint not in self.axes or other not in self.axes:
            return 0
        agreement = self.axes[joint] * [-1, 1, -1] @ self.axes[other]  # as an axis is reflected
        return int(np.sign(agreement)) if abs(agreement) > 0.9 else 0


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

"""What the twin knows about the robot's shape, for checks that may not import the twin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats


@dataclass(frozen=True)
class Body:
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

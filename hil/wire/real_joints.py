"""Joints whose motors are real, so that none is emulated: choosing them, and their twins."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

if TYPE_CHECKING:  # a robot's own computer has no MuJoCo
    from reflexarc.hil.twin import Twin

_NO_DEVICE = {"device": None, "bus": None}


def choose_joints(robot: Robot, patterns: Iterable[str], option: str) -> list[str]:
    """Those that any of the names or patterns select, in the robot file's order."""
    chosen = {name for pattern in patterns for name in matching(pattern, [*robot.joints], option)}
    for name, coupling in robot.couplings.items():
        if len(inside := chosen.intersection(coupling.joints)) == 1:
            (one,), (other,) = inside, set(coupling.joints) - inside
            raise InputError(
                f"{option}: {one} shares its motors with {other} (couplings.{name}). "
                "Give both, or neither."
            )
    return [name for name in robot.joints if name in chosen]


def without_devices(robot: Robot, names: Collection[str]) -> Robot:
    """These joints and sensors keep their places, and are on no bus."""
    changes = dict.fromkeys(names, _NO_DEVICE)
    return dataclasses.replace(
        robot,
        joints={n: joint.model_copy(update=changes.get(n)) for n, joint in robot.joints.items()},
        sensors={n: s.model_copy(update=changes.get(n)) for n, s in robot.sensors.items()},
    )


class Followers:
    """Drives the twin's joints that have no emulated motor, through a PD."""

    def __init__(self, robot: Robot, twin: "Twin") -> None:
        self._twin = twin
        self._joints = [i for i, joint in enumerate(robot.joints.values()) if not joint.device]
        self.kp: Floats = np.zeros(len(robot.joints))
        self.kd: Floats = np.zeros(len(robot.joints))

    def follow(self, positions: Floats, velocities: Floats) -> None:
        """A joint of which nothing is known yet stays limp."""
        for i in self._joints:
            if np.isfinite(positions[i] + velocities[i]):
                self._twin.drive(i, positions[i], velocities[i], self.kp[i], self.kd[i], 0)

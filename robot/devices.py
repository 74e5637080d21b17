"""Taking part of a robot: choosing joints, and leaving the other devices off their buses."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from reflexarc.robot.options import WorldName
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.calibration_place import calibrated
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.robot import Robot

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


def robot_for(robot: Robot, on: WorldName, real: Sequence[str] = ()) -> Robot:
    """With its calibration, for those of its devices that are real."""
    if on == "hardware":
        return calibrated(robot)
    return calibrated(robot, choose_joints(robot, real, "--real")) if real else robot

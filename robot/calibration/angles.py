"""Angles as people type them."""

import math
from collections.abc import Sequence

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.margins import margins_of
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.robot import Joint, Robot


def parse_angle(text: str, key: str, joint: Joint | None = None) -> float:
    """Radians, or degrees as in 90deg. With a joint, also low, high and rest."""
    text, named = text.strip().lower(), {}
    if joint:
        named = {"low": joint.travel[0], "high": joint.travel[1], "rest": joint.rest_rad}
    number = text.removesuffix("deg")
    try:
        angle = named[text] if text in named else float(number)
    except ValueError:
        angle = None
    if angle is None or not abs(angle) < 1e4:
        words = [word for word, value in named.items() if value is not None and abs(value) < 1e4]
        raise InputError(f"{key}: write an angle as {', '.join([*words, '0.5'])} or 30deg")
    return angle if number == text else math.radians(angle)


def parse_pose(specs: Sequence[str], robot: Robot, names: Sequence[str]) -> dict[str, float]:
    """Each is [JOINTS=]ANGLE. A later one beats an earlier one, and wheels have no pose."""
    pose = {}
    for spec in specs:
        pattern, _, text = spec.rpartition("=")
        for name in matching(pattern.strip() or "*", list(robot.joints), "--pose"):
            joint, key = robot.joints[name], f"--pose '{spec}', for {name}"
            if name in names and not joint.continuous:
                pose[name] = parse_angle(text, key, joint)
    for name, angle in pose.items():
        low, high = robot.joints[name].travel
        margin = margins_of(robot.joints[name], robot.safety).overtravel_rad
        if not low - margin <= angle <= high + margin:
            raise InputError(
                f"--pose: {name} cannot be at {angle:g} rad, since its travel is {low:g} to "
                f"{high:g}. Give it an angle of its own, as in --pose {name}=low."
            )
    return pose


def in_words(angle: float) -> str:
    return f"{angle:.3f} rad ({math.degrees(angle):.1f} degrees)"

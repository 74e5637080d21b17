"""What a source says is a claim. These are the ones that the robot, or symmetry, speaks against."""

import math
import re
from collections.abc import Iterator

from reflexarc.models.importers import scene
from reflexarc.models.importers.draft import Draft, some
from reflexarc.runtime.files.policy import POSITION_MODES, Policy

_SIDES = {"left": "right", "Left": "Right", "L": "R", "l": "r"}
_LEFT = re.compile(r"left|Left|(?<![A-Za-z])[Ll](?![a-z])|(?<=^[FRH])L(?![A-Za-z])")
_TRAVEL_TOLERANCE = 0.2


def doubts(draft: Draft, policy: Policy) -> list[str]:
    return [
        text.format(some(names))
        for text, names in (*_of_gains(draft, policy), *_of_limits(draft, policy))
        if names
    ]


def _of_gains(draft: Draft, policy: Policy) -> Iterator[tuple[str, list[str]]]:
    joints, actions = policy.joints, policy.actions
    gains = {name: (joint.kp, joint.kd) for name, joint in joints.items()}
    yield (
        "A stiffness of 1 with no damping is what a plain motor exports, and no gain: {}.",
        [name for name in gains if gains[name] == (1, 0)],
    )
    mirrors = {name: _LEFT.sub(lambda side: _SIDES[side[0]], name, count=1) for name in joints}
    yield (
        "Left and right have different gains, as when a list is in another order: {}.",
        [name for name, other in mirrors.items() if gains.get(other, gains[name]) != gains[name]],
    )
    drives = scene.named_drives(draft.twin) if draft.twin else {}
    yield (
        "The twin's scene gives another stiffness, which matters if it is the training scene: {}.",
        [
            f"{name} ({drive.kp:g}, not {joints[name].kp:g})"
            for name, drive in drives.items()
            if name in joints
            and drive.kp
            and not math.isclose(drive.kp, joints[name].kp, rel_tol=0.1)
        ],
    )
    yield (
        "The robot file has these continuous, and the policy gives them a position: {}.",
        [
            n
            for n, a in actions.items()
            if a.mode == "position" and draft.robot.joints[n].continuous
        ],
    )
    stiff = [
        n for n in joints if joints[n].kp or (n in actions and actions[n].mode in POSITION_MODES)
    ]
    yield (
        "The policy has no stiffness for {}. Give them hold_kp and hold_kd in the robot file, "
        "or it will not run.",
        [
            name
            for name, joint in draft.robot.joints.items()
            if name not in stiff and joint.hold_kp is None and not joint.continuous
        ],
    )


def _of_limits(draft: Draft, policy: Policy) -> Iterator[tuple[str, list[str]]]:
    own = {name: draft.robot.joints[name] for name in policy.joints}
    yield (
        "The source allows more torque than the robot file: {}.",
        [
            f"{name} ({limit:g} N m, not {own[name].max_torque_nm:g})"
            for name, limit in draft.torque_limits.items()
            if name in own and limit > 1.1 * own[name].max_torque_nm
        ],
    )
    yield (
        "The travel in training and in the robot file differ, as when a joint is reversed: {}.",
        [
            name
            for name, trained in draft.travel.items()
            if name in own and trained and own[name].range_rad
            if abs(sum(trained) - sum(own[name].travel)) / 2 > _TRAVEL_TOLERANCE
        ],
    )

"""Everything that a trainer's observation might be made of."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.models.check.bound_policy import BoundPolicy, BoundTerm
from reflexarc.models.check.rollout.file import Rollout
from reflexarc.runtime import rotations
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.terms import BUILT_IN, PreviousAction

IN_THE_WORLD, WITH_HEADING = "in the world's frame", "with its own heading"
_LAGS = (0, 1, 2, 3, -1)
_MAX_STEPS_BACK = 8


class Signal(NamedTuple):
    term: str
    label: str
    lag: int = 0  # in steps; for a previous action, how many back
    variant: str = ""


class Signals(NamedTuple):
    names: list[Signal]
    values: Floats  # [step, signal]


def own_signals(term: BoundTerm) -> list[Signal]:
    lag = term.settings.steps_back if isinstance(term.settings, PreviousAction) else 0
    return [Signal(term.name, label, lag) for label in term.labels]


def gather_signals(bound: BoundPolicy, rollout: Rollout, raw: Floats) -> Signals:
    """The file's own come first, since a fit prefers the first."""
    names = [signal for term in bound.terms for signal in own_signals(term)]
    columns = [raw]
    driven = list(bound.policy.actions)
    for back in range(1, _MAX_STEPS_BACK + 1):
        names += [Signal("previous_action", joint, back) for joint in driven]
        columns.append(np.roll(rollout.of("action", len(driven)), back, axis=0))
    measured = list(_measured(bound, rollout))
    measured += [
        (term.name, "", term.labels, raw[:, term.columns])
        for term in bound.terms
        if term.name not in BUILT_IN
    ]
    for lag in _LAGS:
        for term_name, variant, labels, values in measured:
            names += [Signal(term_name, label, lag, variant) for label in labels]
            columns.append(np.roll(values, lag, axis=0))
    values = np.hstack(columns)
    known = np.flatnonzero(~np.isnan(values).any(axis=0))
    return Signals([names[i] for i in known], values[:, known])


def _measured(
    bound: BoundPolicy, rollout: Rollout
) -> Iterator[tuple[str, str, Sequence[str], Floats]]:
    joints, commands = rollout.joints, [command.name for command in bound.policy.commands]
    for term, array in (("position", "pos"), ("velocity", "vel"), ("torque", "torque")):
        yield f"joint_{term}", "", joints, rollout.of_joints(f"joint_{array}", joints)
    yield "previous_target", "", joints, np.roll(rollout.of_joints("joint_target", joints), 1, 0)
    yield "command", "", commands, rollout.of("command", len(commands))
    feet = bound.robot.sensors_of("contact")
    yield "contact", "", feet, rollout.of("foot_contact", len(feet))
    yield "height", "", "z", rollout.of("base_pos", 3)[:, 2:]
    quaternions = rollout.of("base_quat", 4)
    listed = quaternions.tolist()
    yield "gravity", "", "xyz", np.array([rotations.gravity(q) for q in listed])
    inverted = [rotations.gravity(rotations.inverse(q)) for q in listed]
    yield "gravity", "turned by the inverse rotation", "xyz", np.array(inverted)
    vectors = {"angular_velocity": "gyro", "acceleration": "accel", "linear_velocity": "lin_vel"}
    for term, array in vectors.items():
        yield term, "", "xyz", (values := rollout.of(array, 3))
        turned = [rotations.rotate(q, v) for q, v in zip(listed, values.tolist(), strict=True)]
        yield term, IN_THE_WORLD, "xyz", np.array(turned)
    yield "orientation", WITH_HEADING, "wxyz", quaternions
    yield "orientation", WITH_HEADING, "wxyz", quaternions * np.copysign(1, quaternions[:, :1])
    angles = np.array([rotations.roll_pitch_yaw(q) for q in listed])
    yield "orientation", WITH_HEADING, ("roll", "pitch", "yaw"), angles

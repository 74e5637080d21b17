"""Swapped and reversed joints, from the network alone.

A network that has learnt to walk treats left and right nearly alike. So its sensitivities are
most alike under the mirror when the joints have their right names. The more obvious test, that
a joint's action opposes its own position, fails on most policies that work.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from reflexarc.models.check.bound_policy import BoundPolicy
from reflexarc.models.check.findings import Check, Finding, skipped
from reflexarc.models.check.kinematics import Kinematics, mirrored
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.wording import some_of

Order = NDArray[np.intp]
_TERMS = ("joint_position", "joint_velocity", "previous_action")
_MIN_PAIRED, _MAX_JOINTS = 8, 64
_SYMMETRIC = 0.65  # the most asymmetry at which a network is believed; unrelated sides give 1
_BETTER = 0.8  # what another order must leave of the asymmetry
_MIN_AGREEMENT = 0.45  # the share of a joint's sensitivities that must agree on its direction


def check_symmetry(bound: BoundPolicy, found: Floats, kinematics: Kinematics) -> Check:
    names = list(bound.policy.actions)
    others, blocks = mirrored(names), _joint_blocks(bound, found)
    if not (len(blocks) and len(others) >= _MIN_PAIRED and len(names) <= _MAX_JOINTS):
        return skipped("symmetry", "it needs four pairs of left and right joints, all observed")
    mirror = np.array([names.index(others.get(name, name)) for name in names])
    affinity, same = np.array([_affinity(block) for block in blocks]), np.arange(len(names))
    declared = _asymmetry(affinity, mirror, same, same)
    summary = "swapped or reversed joints, by how alike the network treats left and right"
    orders = _other_orders(bound, kinematics, affinity, mirror)
    asymmetry, how = min(orders, key=lambda order: round(order[0], 6))
    if asymmetry < min(_SYMMETRIC, _BETTER * declared):
        message = (
            f"the network treats left and right more alike {how}: its asymmetry falls from "
            f"{declared:.2f} to {asymmetry:.2f}. Compare with the trainer's order."
        )
        return Check("symmetry", summary, [Finding("order", "joints", message)])
    if declared > _SYMMETRIC:
        return skipped("symmetry", "this network does not treat left and right alike enough")
    return Check("symmetry", summary, list(_reversed(names, blocks, mirror, kinematics)))


def _joint_blocks(bound: BoundPolicy, found: Floats) -> Floats:
    """[term, state, joint observed, joint driven], in the joints' own directions."""
    actions = bound.policy.actions
    driving = np.sign([action.scale for action in actions.values()])
    blocks = []
    for term in bound.terms:
        if term.name in _TERMS and set(actions) <= set(term.labels):
            places = np.array([term.labels.index(name) for name in actions])
            observing = driving if term.name == "previous_action" else np.sign(term.scale[places])
            blocks.append(found[:, term.start + places] * np.outer(observing, driving))
    return np.array([block for block in blocks if block.any()])


def _affinity(block: Floats) -> Floats:
    """How strongly each input bears on each output, apart from how strong either is at all."""
    power = np.mean(block**2, axis=0)
    power += power.mean() * 1e-6
    for _ in range(30):
        power /= power.mean(axis=0, keepdims=True)
        power /= power.mean(axis=1, keepdims=True)
    logarithms: Floats = np.log(power)
    return logarithms


def _asymmetry(affinity: Floats, mirror: Order, inputs: Order, outputs: Order) -> float:
    ours = affinity[:, inputs][:, :, outputs]
    difference = ours - ours[:, mirror][:, :, mirror]
    return float(np.mean(difference**2) / (2 * ours.var() + 1e-12))


def _other_orders(
    bound: BoundPolicy, kinematics: Kinematics, affinity: Floats, mirror: Order
) -> Iterator[tuple[float, str]]:
    """The smallest changes first."""
    names, same = list(bound.policy.actions), np.arange(len(mirror))
    orders = {}
    for a, b in itertools.combinations(same, 2):
        order = same.copy()
        order[[a, b]] = b, a
        # The mirror cannot tell on which side the mistake is.
        either = f"{names[a]} and {names[b]}, or {names[mirror[a]]} and {names[mirror[b]]},"
        orders[f"with {either} exchanged"] = order
    for description, joints in kinematics.usual_orders(bound.robot, bound.policy).items():
        driven = [name for name in joints if name in names]
        how = f"in {description} order ({some_of(driven, 3)}), or in its mirror image"
        orders[how] = np.array([driven.index(name) for name in names])
    for how, order in orders.items():
        yield _asymmetry(affinity, mirror, order, order), how
        yield _asymmetry(affinity, mirror, order, same), f"{how} in the observation alone"
        yield _asymmetry(affinity, mirror, same, order), f"{how} in the action alone"


def _reversed(
    names: list[str], blocks: Floats, mirror: Order, kinematics: Kinematics
) -> Iterator[Finding]:
    """Mirrored, a sensitivity keeps its size, and takes the mirror signs of both its joints."""
    means = np.array([mean / (np.linalg.norm(mean) or 1) for mean in blocks.mean(axis=1)])
    reflected = means[:, mirror][:, :, mirror]
    signs = [kinematics.mirror_sign(name, names[i]) for name, i in zip(names, mirror, strict=True)]
    expected = np.outer(signs, signs) * (1 - np.eye(len(names)))
    agreeing = (means * reflected * expected).sum(axis=0)
    possible = ((means**2 + reflected**2) / 2 * np.abs(expected)).sum(axis=0)
    shares = (agreeing + agreeing.T).sum(axis=0) / ((possible + possible.T).sum(axis=0) + 1e-12)
    worst = int(np.where(mirror > np.arange(len(names)), shares, 0).argmin())
    if shares[worst] < -_MIN_AGREEMENT and mirror[worst] != worst:
        message = (
            f"the network turns {names[worst]} or {names[mirror[worst]]} the other way round than "
            "the twin does. Compare their axes in the scene with those in the trainer's model."
        )
        yield Finding("sign", "joints", message)

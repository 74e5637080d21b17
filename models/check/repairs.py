"""The policy's settings, each time with one of the usual mistakes undone."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reflexarc.models.check.findings import Finding, number
from reflexarc.models.check.kinematics import Kinematics, mirrored
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.wording import some_of

Repair = tuple[Finding, Policy]  # the message goes after "it goes well"
Table = dict[str, Any]
_USUAL_SCALES = {
    "angular_velocity": (1, 0.25),
    "gravity": (1,),
    "joint_position": (1,),
    "joint_velocity": (1, 0.05),
    "linear_velocity": (1, 2),
    "previous_action": (1,),
}
_DIRECTED = ("angular_velocity", "gravity", "linear_velocity", "command")


def repairs(robot: Robot, policy: Policy, kinematics: Kinematics) -> Iterator[Repair]:
    yield from _joint_orders(robot, policy, kinematics)
    yield from _histories(policy)
    terms = policy.observation.terms
    for index, table in enumerate(terms):
        for code, how, changes in _term_changes(table):
            changed = [*terms[:index], table | changes, *terms[index + 1 :]]
            yield Finding(code, table["term"], how), _observing(policy, terms=changed)
    for index, (first, second) in enumerate(itertools.pairwise(terms)):
        how = f"with {second['term']} before {first['term']}"
        changed = [*terms[:index], second, first, *terms[index + 2 :]]
        yield Finding("term_order", "observation.terms", how), _observing(policy, terms=changed)
    for factor in (0.25, 0.5, 2, -1):
        actions = {n: replace(a, scale=a.scale * factor) for n, a in policy.actions.items()}
        code, how = "scale" if factor > 0 else "sign", f"with this times {factor:g}"
        yield Finding(code, "action.scale", how), replace(policy, actions=actions)
    if len(state := policy.network.state) == 2:
        crossed = [a.model_copy(update={"output": b.output}) for a, b in (state, state[::-1])]
        network = policy.network.model_copy(update={"state": crossed})
        found = Finding("state", "network.state", "with its two outputs exchanged")
        yield found, replace(policy, network=network)


def _joint_orders(robot: Robot, policy: Policy, kinematics: Kinematics) -> Iterator[Repair]:
    orders = {f"in {d} order": names for d, names in kinematics.usual_orders(robot, policy).items()}
    others = mirrored(list(policy.joints))
    exchanged = [others.get(name, name) for name in policy.joints]
    if others and exchanged not in orders.values():
        orders["with left and right exchanged"] = exchanged
    for how, names in orders.items():
        joints = {name: policy.joints[name] for name in names}
        actions = {name: policy.actions[name] for name in names if name in policy.actions}
        found = Finding("order", "joints", f"{how} ({some_of(names, 3)})")
        yield found, replace(policy, joints=joints, actions=actions)


def _histories(policy: Policy) -> Iterator[Repair]:
    if history := policy.observation.history:
        for layout in ("by_frame", "by_term"):
            for order in ("newest_first", "oldest_first"):
                other = history.model_copy(update={"layout": layout, "order": order})
                if other != history:
                    how = f'with layout = "{layout}" and order = "{order}"'
                    found = Finding("history", "observation.history", how)
                    yield found, _observing(policy, history=other)


def _term_changes(table: Table) -> Iterator[tuple[str, str, Table]]:
    name, scale = table["term"], table.get("scale", 1)
    for usual in _USUAL_SCALES.get(name, ()):
        if usual != scale:
            is_reversed = isinstance(scale, int | float) and usual == -scale
            yield "sign" if is_reversed else "scale", f"with scale = {usual}", {"scale": usual}
    if name in _DIRECTED and not isinstance(scale, dict):
        opposite = [-part for part in scale] if isinstance(scale, list) else -scale
        if opposite not in _USUAL_SCALES.get(name, ()):
            shown = opposite if isinstance(opposite, list) else number(opposite)
            yield "sign", f"with scale = {shown}", {"scale": opposite}
    if name == "joint_position":
        other = not table["minus_default"]
        yield "offset", f"with minus_default = {str(other).lower()}", {"minus_default": other}
    if form := name == "orientation" and {"wxyz": "xyzw", "xyzw": "wxyz"}.get(table["form"]):
        yield "order", f'with form = "{form}"', {"form": form}


def _observing(policy: Policy, **changes: Any) -> Policy:
    return replace(policy, observation=policy.observation.model_copy(update=changes))

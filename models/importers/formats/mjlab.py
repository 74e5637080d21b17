"""The metadata in an mjlab export, alone or with the run's env.yaml."""

import contextlib
from typing import Any

from reflexarc.models.importers import toml_text
from reflexarc.models.importers.draft import RELATIVE_POSITION, Draft, Term, shaping
from reflexarc.models.importers.formats import env_yaml, managers
from reflexarc.models.importers.node import Node
from reflexarc.runtime.files.command import VELOCITY_COMMANDS

_TERMS: dict[str, Term] = {  # by their keys in the stock tasks
    "base_lin_vel": {"term": "linear_velocity"},
    "base_ang_vel": {"term": "angular_velocity"},
    "projected_gravity": {"term": "gravity"},
    "joint_pos": RELATIVE_POSITION,
    "joint_vel": {"term": "joint_velocity"},
    "actions": {"term": "previous_action"},
}


def read(draft: Draft, env: Node, agent: Node) -> None:
    model = draft.model
    if "joint_names" not in model.metadata and env:
        env_yaml.read(draft, env, agent)
        return
    metadata = Node({k: _decode(k, text) for k, text in model.metadata.items()}, str(model.path))
    names = metadata["joint_names"].texts()
    draft.joints, outputs = names, model.widths[1]
    actuated = names if len(names) == outputs else [n for n in names if n in draft.robot.joints]
    _read_gains(draft, metadata, actuated)
    draft.put("default_pose", names, metadata["default_joint_pos"].numbers(len(names)))
    if env:  # its numbers are not rounded, and it says which joints each part covers
        env_yaml.read(draft, env, agent, names)
        return
    if len(actuated) != outputs and not draft.answers.sets("action.joints"):
        text = f"The network gives {outputs} actions, for {len(names)} joints. Which does it drive?"
        example = f"action.joints={toml_text.inline(actuated[:outputs])}"
        draft.ask("action.joints", text, "--set", example)
    scales = metadata["action_scale"].numbers()
    fitting = scales if len(scales) == len(actuated) else scales[0] if len(scales) == 1 else None
    draft.drive(actuated, "position", fitting)
    managers.read_agent(draft, agent)
    wheels = _doubt_wheels(draft)
    _read_terms(draft, metadata, wheels)
    draft.notes.append("The metadata is rounded to 0.001, and names terms only by their keys.")


def _decode(key: str, text: str) -> list[Any]:
    """Lists are joined with commas, and the lists inside them with semicolons."""

    def value(part: str) -> Any:
        with contextlib.suppress(ValueError):
            return [float(n) for n in part.split(";")] if ";" in part else float(part)
        return part

    parts = [part.strip() for part in text.split(",")] if text else []
    return parts if key.endswith("_names") else [value(part) for part in parts]


def _read_gains(draft: Draft, metadata: Node, actuated: list[str]) -> None:
    kp, kd = metadata["joint_stiffness"].numbers(), metadata["joint_damping"].numbers()
    if not len(kp) == len(kd) == len(actuated):
        draft.doubts.append(f"The metadata has {len(kp)} gains for {len(actuated)} joints.")
        return
    for name, pair in zip(actuated, zip(kp, kd, strict=True), strict=True):
        if pair != (1, 0):
            # A velocity actuator's one gain is exported as both.
            is_speed = pair[0] == pair[1] and _is_wheel(draft, name)
            draft.put("gains.kp", [name], 0.0 if is_speed else pair[0])
            draft.put("gains.kd", [name], pair[1])
    if len(draft.values["gains.kp"]) < len(actuated):
        draft.notes.append("A stiffness of 1 with no damping is a plain motor's, and is no gain.")
    if not metadata["observation_terms_scale"] and len(set(kp)) > 1:
        draft.notes.append("Older exports may list gains in actuator order. Check each joint.")


def _is_wheel(draft: Draft, name: str) -> bool:
    return name in draft.robot.joints and draft.robot.joints[name].continuous


def _doubt_wheels(draft: Draft) -> list[str]:
    """The exporter describes the position action as if it were the only one."""
    wheels = [name for name in draft.driven if draft.values["gains.kp"].get(name) == 0]
    if not wheels:
        return []
    draft.doubts.append(
        f"The metadata gives {', '.join(wheels)} a position action, with a stiffness equal to the "
        "damping. The robot file has them continuous, and such gains are a velocity actuator's. So "
        "its action_scale and its order of joints are not believed, and their stiffness is 0."
    )
    for name in wheels:
        draft.values["action.scale"].pop(name, None)
        del draft.values["action.mode"][name]
    legs = [name for name in draft.joints if name not in wheels]
    why = "The metadata has the model's. Actions come term by term, so if the wheels' is second:"
    order = draft.ask_joints(why, legs + wheels)
    if sorted(order) == sorted(draft.joints):
        draft.joints, draft.driven = order, [name for name in order if name in draft.driven]
    return wheels


def _read_terms(draft: Draft, metadata: Node, wheels: list[str]) -> None:
    names, commands = metadata["observation_names"].texts(), metadata["command_names"].value
    columns = {
        key: node.entries(len(names))
        for key in ("scale", "clip", "history_length")
        if (node := metadata[f"observation_terms_{key}"])
    }
    for i, name in enumerate(names):
        row = Node({key: column[i].value for key, column in columns.items()}, metadata.file, name)
        shape = shaping(row, row["history_length"])
        term, proposal = _TERMS.get(name), None
        if name == "command" and commands in (["twist"], ["base_velocity"]):
            term, draft.commands = {"term": "command"}, dict.fromkeys(VELOCITY_COMMANDS)
        if wheels and name in ("joint_pos", "joint_vel"):  # which joints it covers is not said
            legs = [joint for joint in draft.joints if joint not in wheels]
            term, proposal = None, _TERMS[name] | {"joints": legs if "pos" in name else wheels}
        draft.add_term(name, term, shape, proposal)
    draft.set_history("by_term", "first")
    if not columns:
        draft.notes.append("This export has no scales, clips or history, and none is applied.")

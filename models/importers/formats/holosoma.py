"""The metadata in a Holosoma export. Most hold the whole experiment's configuration."""

import json
from typing import Any

from reflexarc.models.importers.draft import (
    RELATIVE_POSITION,
    VELOCITY,
    Draft,
    Term,
    phase,
    shaping,
)
from reflexarc.models.importers.formats import managers
from reflexarc.models.importers.node import Node

PRESETS = {
    "holosoma-g1": {"base_ang_vel": 0.25, "dof_vel": 0.05},
    "holosoma-t1": {"dof_vel": 0.1},
}
_TERMS: dict[str, Term] = {
    "actions": {"term": "previous_action", "clipped": False},
    "base_ang_vel": {"term": "angular_velocity"},
    "base_lin_vel": {"term": "linear_velocity"},
    "command_ang_vel": {"term": "command", "names": list(VELOCITY[2:])},
    "command_lin_vel": {"term": "command", "names": list(VELOCITY[:2])},
    "dof_pos": RELATIVE_POSITION,
    "dof_vel": {"term": "joint_velocity"},
    "projected_gravity": {"term": "gravity"},
}
_AT_PI = {"sin_phase": 0, "cos_phase": -1}  # where both legs' clocks stand


def read(draft: Draft) -> None:
    model = draft.model
    metadata = Node({key: _decode(text) for key, text in model.metadata.items()}, str(model.path))
    config = metadata["experiment_config"]
    draft.joints = joints = metadata["dof_names"].texts()
    draft.put("gains.kp", joints, metadata["kp"].numbers(len(joints)))
    draft.put("gains.kd", joints, metadata["kd"].numbers(len(joints)))
    angles = config["robot"]["init_state"]["default_joint_angles"]
    draft.put("default_pose", joints, [angles[n].number() if angles[n] else None for n in joints])
    control, scale = config["robot"]["control"], metadata["action_scale"]
    if not scale and not control["action_scales_by_effort_limit_over_p_gain"].flag(False):
        scale = control["action_scale"]
    mode = "position" if control["control_type"].value in ("P", None) else None
    draft.drive(joints, mode, scale.numbers(len(joints)) if scale else None)
    if control["clip_actions"].flag(False):
        draft.put("action.clip", joints, control["action_clip_value"].positive())
    if limits := config["robot"]["dof_effort_limit_list"]:
        draft.torque_limits = dict(zip(joints, limits.numbers(len(joints)), strict=True))
    sim = config["simulator"]["config"]["sim"]
    if decimation := sim["control_decimation"] or sim["control_decimation_steps"]:
        draft.rate_hz = sim["fps"].positive() / decimation.positive()
    draft.add_velocity_command(metadata["command_ranges"])
    _read_terms(draft, config)


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _read_terms(draft: Draft, config: Node) -> None:
    group = config["observation"]["groups"]["actor_obs"]
    lengths = []
    for name, node in sorted((group["terms"] or _stock_terms(draft)).table().items()):
        function = managers.last_name(node["func"])
        term = _clock(draft, config, function) if function in _AT_PI else _TERMS.get(function)
        shape = shaping(node, group["history_length"])
        lengths.append(shape["history"])
        is_stock = node["func"].text().startswith("holosoma.")
        draft.add_term(name, term if is_stock else None, shape, term)
    draft.set_history(lengths, "by_term", "zeros")
    if clip := config["observation"]["clip_observations"]:
        draft.clip = clip.positive()


def _stock_terms(draft: Draft) -> Node:
    preset = draft.preset("This export does not list its observation. Is it a stock one?", *PRESETS)
    names = [name for name in (*_TERMS, *_AT_PI) if name != "base_lin_vel"] if preset else []
    scales = PRESETS.get(preset or "", {})
    return Node({n: {"func": f"holosoma.{n}", "scale": scales.get(n)} for n in names}, "--preset")


def _clock(draft: Draft, config: Node, function: str) -> Term:
    trained = config["command"]["setup_terms"]["locomotion_gait"]["params"]["gait_period"]
    period_s = draft.answers.gait_period_s or (trained.positive() if trained else None)
    if period_s is None:
        text = "What is the period of its gait clock? The stock one is:"
        draft.ask("observation.terms", text, "--gait-period", "1")
    standing = {"below": 0.01, "values": [_AT_PI[function]] * 2}
    return phase(period_s or 1, 1, functions=[function[:3]], shifts=[0, 0.5], standing=standing)

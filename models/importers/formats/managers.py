"""The observation terms and actions that Isaac Lab and mjlab have in common."""

from collections.abc import Sequence

from reflexarc.models.importers import regexes, unsupported
from reflexarc.models.importers.draft import RELATIVE_POSITION, Draft, Term, phase
from reflexarc.models.importers.formats.unitree import STANDING
from reflexarc.models.importers.node import Node
from reflexarc.runtime.files.command import VELOCITY_COMMANDS

MODES = {
    "JointPositionAction": "position",
    "RelativeJointPositionAction": "relative",
    "JointVelocityAction": "velocity",
    "JointEffortAction": "torque",
}
_LIBRARIES = ("isaaclab.", "omni.isaac.lab.", "omni.isaac.orbit.", "mjlab.")
_FUNCTIONS: dict[str, Term] = {
    "base_lin_vel": {"term": "linear_velocity"},
    "base_ang_vel": {"term": "angular_velocity"},
    "imu_ang_vel": {"term": "angular_velocity"},
    "projected_gravity": {"term": "gravity"},
    "projected_gravity_from_sensor": {"term": "gravity"},
    "imu_projected_gravity": {"term": "gravity"},
    "joint_pos": {"term": "joint_position", "minus_default": False},
    "joint_pos_rel": RELATIVE_POSITION,
    "joint_vel": {"term": "joint_velocity"},
    "joint_vel_rel": {"term": "joint_velocity"},
    "joint_effort": {"term": "joint_torque"},
    "last_action": {"term": "previous_action"},
}
_SENSORS = {"imu_ang_vel": "base_ang_vel", "imu_lin_vel": "base_lin_vel"}


def last_name(path: Node) -> str:
    """Of a function or a class, written module:name or module.name."""
    return path.text().replace(":", ".").rpartition(".")[2]


def meaning(function: Node, params: Node) -> tuple[Term | None, Term | None]:
    """The term, if the function is a library's own, and else what it may be.

    A project's own function can do anything under a familiar name.
    """
    name = last_name(function)
    if name.startswith("motion_"):
        raise unsupported.motion_tracking(function.file)
    if name == "builtin_sensor":
        name = _SENSORS.get(params["sensor_name"].text().rpartition("/")[2], "")
    if "phase" in name and (period := params["period"] or params["cycle_time"]):
        clock = phase(period.positive(), 0, STANDING if params["command_name"] else None)
        return (clock, None) if function.text().startswith("unitree_rl_lab.") else (None, clock)
    term = _FUNCTIONS.get(name)
    return (term, None) if function.text().startswith(_LIBRARIES) else (None, term)


def command_term(draft: Draft, env: Node, name: str) -> Term | None:
    """Only a velocity command is known."""
    command = env["commands"][name]
    ranges = command["limit_ranges"] or command["ranges"]  # the end of a curriculum, or its start
    if command["motion_file"]:
        raise unsupported.motion_tracking(command.file)
    if not (ranges["lin_vel_x"] and ranges["ang_vel_z"]):
        return None
    draft.add_velocity_command(_first_stage(ranges, env["curriculum"], name))
    return {"term": "command", "names": list(VELOCITY_COMMANDS)}


def _first_stage(ranges: Node, curriculum: Node, name: str) -> Node:
    """mjlab's stages replace the ranges. A checkpoint is sure to have seen only the first."""
    for term in curriculum.table().values() if curriculum.is_table else ():
        stages = term["params"]["velocity_stages"]
        if term["params"]["command_name"].value == name and stages.is_list:
            for stage in stages.entries():
                if stage["step"].value == 0:
                    given = {key: node.value for key, node in stage.table().items()}
                    return Node(ranges.value | given, stage.file, stage.key)
    return ranges


def chosen_joints(patterns: Node, keeps_order: bool, joints: Sequence[str]) -> list[str]:
    """As the trainers resolve them: in the robot's order, or with `keeps_order` the patterns'."""
    if not patterns:
        return list(joints)
    found = regexes.matches(patterns, patterns.texts(), joints)
    names = list(dict.fromkeys(name for group in found for name in group))
    return names if keeps_order else [name for name in joints if name in names]


def read_agent(draft: Draft, agent: Node) -> None:
    if agent["clip_actions"]:
        draft.put("action.clip", draft.driven, agent["clip_actions"].positive())
    elif not agent and not draft.answers.sets("action.clip"):
        draft.notes.append(
            "No agent.yaml was found, so actions are not clipped. If it was trained with "
            "clip_actions, add --set action.clip=VALUE."
        )


def actor_group(observations: Node, agent: Node) -> list[Node]:
    """The groups that the network reads, joined in this order."""
    names = agent["obs_groups"]["actor"] or agent["obs_groups"]["policy"]
    if names and all(observations[name] for name in names.texts()):
        return [observations[name] for name in names.texts()]
    return [observations["actor"] or observations["policy"]]


def mode_of(action: Node, class_path: Node) -> str:
    if (kind := last_name(class_path)) not in MODES:
        raise action.error(
            f"is a {kind}. Only joint position, relative position, velocity and effort actions "
            "can be imported."
        )
    return MODES[kind]

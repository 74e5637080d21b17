"""params/env.yaml: the whole training configuration of an Isaac Lab or mjlab run."""

from collections.abc import Sequence

from reflexarc.models import scene
from reflexarc.models.importers import regexes
from reflexarc.models.importers.draft import Draft, Term, shaping
from reflexarc.models.importers.formats import legged_gym, managers
from reflexarc.models.importers.node import Node


def is_mjlab(env: Node) -> bool:
    return bool(env["scene"]["entities"])


def robot_of(env: Node) -> Node:
    """The asset that the actions drive. A direct environment has it at the top."""
    actions = list(env["actions"].table().values()) if env["actions"].is_table else []
    asset = actions and (actions[0]["asset_name"] or actions[0]["entity_name"])
    name = asset.text() if asset else "robot"
    return env["scene"]["entities"][name] or env["scene"][name] or env[name] or env["robot_cfg"]


def read(draft: Draft, env: Node, agent: Node, order: Sequence[str] = ()) -> None:
    """`order` is the trainer's order of joints, where something else gives it."""
    robot = robot_of(env)
    step_s = env["sim"]["dt"] or env["sim"]["mujoco"]["timestep"]
    draft.rate_hz = 1 / (step_s.positive() * env["decimation"].positive())
    draft.joints = joints = list(order) or _joint_order(draft, env)
    if pose := robot["init_state"]["joint_pos"]:
        values = regexes.numbers_by_joint(pose, _with_passive(draft), 0.0, prefix=is_mjlab(env))
        draft.put("default_pose", joints, [values[name] for name in joints])
    actuated = read_actuators(draft, robot)
    if not env["observations"]:
        draft.driven = list(joints)
        draft.notes.append("A direct environment has its observation and its action in code.")
        legged_gym.add_given_layout(draft)
        return
    for action in env["actions"].table().values():
        _read_action(draft, action, [n for n in joints if n in actuated or not is_mjlab(env)])
    managers.read_agent(draft, agent)
    for group in managers.actor_group(env["observations"], agent):
        terms = (group["terms"] if group["terms"].is_table else group).table()
        for name, node in terms.items():
            if node["func"]:
                _read_term(draft, env, group, name, node)
    draft.set_history("by_term", "first")
    if any("com" in key or "cmd" in key for key in env["curriculum"].value or ()):
        draft.notes.append("A curriculum may have widened the command ranges: --set commands=...")


def read_actuators(draft: Draft, robot: Node) -> list[str]:
    """Reads the gains and torque limits. Returns the joints that have an actuator."""
    groups, actuated = robot["actuators"] or robot["articulation"]["actuators"], []
    for group in groups.entries() if groups.is_list else groups.table().values():
        patterns = group["joint_names_expr"] or group["target_names_expr"]
        names = managers.chosen_joints(patterns, False, _with_passive(draft))
        actuated += names
        limit = group["actuator_effort_limit"] or group["effort_limit"]
        limit = limit or group["joint_effort_limit"] or group["effort_limit_sim"]
        limits = regexes.by_joint(limit, names)
        draft.torque_limits |= {n: bound for n in limits if (bound := limits[n].limit())}
        if group["network_file"]:
            draft.doubts.append(f"{group.key} was a learned actuator, which has no gains.")
            continue
        for key, node in (("gains.kp", group["stiffness"]), ("gains.kd", group["damping"])):
            if node:
                draft.values[key] |= regexes.numbers_by_joint(node, names, 0.0)
        if group["damping"] and "stiffness" not in group.value:  # mjlab's velocity actuator
            draft.put("gains.kp", names, 0.0)
    return actuated


def _with_passive(draft: Draft) -> list[str]:
    """A pose or an actuator may be for a joint that only the twin has, such as a second finger."""
    others = scene.joint_names(draft.twin) if draft.twin else []
    return list(dict.fromkeys([*draft.joints, *others]))


def _joint_order(draft: Draft, env: Node) -> list[str]:
    own, ordering = list(draft.robot.joints), robot_of(env)["joint_ordering"]
    if ordering.is_list:
        return ordering.texts()
    if draft.answers.joints is None and (spelled := _spelled_out(env, own)):
        return spelled
    engine = str(ordering.value or env["sim"]["physics"]["class_type"].value).lower()
    is_newton = env["sim"]["newton_cfg"] or "newton" in engine or "mjwarp" in engine
    by_model = is_mjlab(env) or is_newton
    if draft.twin:
        order = scene.joint_names(draft.twin) if by_model else scene.level_by_level(draft.twin)
        own = [name for name in order if name in own]
    usual = "model's own order" if by_model else "order that PhysX usually gives, level by level"
    why = "env.yaml has only patterns. Print env.scene['robot'].joint_names in the trainer. "
    return draft.ask_joints(why + f"This is the {usual if draft.twin else 'robot file'}:", own)


def _spelled_out(env: Node, own: Sequence[str]) -> list[str]:
    """The joints, if every action and every joint term lists them by name and keeps that order."""
    if is_mjlab(env) or not env["observations"]["policy"]:
        return []
    selections = list(env["actions"].table().values())
    for node in env["observations"]["policy"].table().values():
        if node["func"] and "joint" in managers.last_name(node["func"]):
            selections.append(node["params"]["asset_cfg"])
    if not all(s["joint_names"] and s["preserve_order"].flag(False) for s in selections):
        return []
    names = list(dict.fromkeys(name for s in selections for name in s["joint_names"].texts()))
    return names if set(names) == set(own) else []


def _read_action(draft: Draft, action: Node, joints: Sequence[str]) -> None:
    mode = managers.mode_of(action, action["class_type"]) if action["class_type"] else None
    keeps_order = bool(mode) and action["preserve_order"].flag(False)  # mjlab ignores it
    patterns = action["joint_names"] or action["actuator_names"]
    names = managers.chosen_joints(patterns, keeps_order, joints)
    scales = regexes.numbers_by_joint(action["scale"], names, 1.0)
    modes = [mode or _mjlab_mode(draft, action, n) for n in names]
    draft.drive(names, modes, list(scales.values()))
    if not (action["use_default_offset"].flag(False) or action["use_zero_offset"].flag(False)):
        draft.values["action.offset"] |= regexes.numbers_by_joint(action["offset"], names, 0.0)
    for name, pair in regexes.by_joint(action["clip"], names).items():
        if "relative" in modes and pair.bounds():
            raise action.error("clips each step of a relative action, which cannot be written")
        draft.put("action.target_range", [name], [pair.bounds()])


def _mjlab_mode(draft: Draft, action: Node, joint: str) -> str | None:
    """mjlab does not record an action's class. Only these two have this key."""
    if not action["use_default_offset"] or joint not in draft.values["gains.kp"]:
        return None
    return "position" if draft.values["gains.kp"][joint] else "velocity"


def _read_term(draft: Draft, env: Node, group: Node, name: str, node: Node) -> None:
    params, owner = node["params"], group if group["history_length"] else node
    shape = shaping(node, owner["history_length"])
    term, proposal = managers.meaning(node["func"], params)
    function, asset = managers.last_name(node["func"]), params["asset_cfg"]
    if function == "generated_commands":
        term = managers.command_term(draft, env, params["command_name"].text())
        proposal = {"term": "command", "names": ["NAME", "NAME_2"]}
    if function.startswith("joint_"):
        keeps_order = asset["preserve_order"].flag(False)
        shape["joints"] = managers.chosen_joints(asset["joint_names"], keeps_order, draft.joints)
        if asset["joint_ids"] and not asset["joint_names"]:
            ids = asset["joint_ids"].indices(len(draft.joints))
            shape["joints"] = [draft.joints[i] for i in ids]
    if function == "joint_pos_rel_without_wheel":
        proposal = _without_wheels(draft, params, shape)
        term = proposal if node["func"].text().startswith("robot_lab.") else None
    is_partial = params["action_name"] and len(env["actions"].table()) > 1
    if node["modifiers"].value or is_partial:
        term, proposal = None, term or proposal
        draft.doubts.append(f"'{name}' has modifiers or covers one action, which is not imported.")
    is_stacked = shape["history"] > 1 and not owner["flatten_history_dim"].flag(True)
    if is_stacked and not draft.answers.sets(key := "observation.history.layout"):
        text = "Its history is not flattened. If the network flattens it, it is frame by frame:"
        draft.ask(key, text, "--set", f"{key}=by_frame")
    if node["delay_min_lag"].value:
        draft.notes.append(f"'{name}' was always delayed in training: see timing.delay_s.")
    draft.add_term(name, term, shape, proposal)


def _without_wheels(draft: Draft, params: Node, shape: Term) -> Term:
    """robot_lab observes a wheel's angle as zero."""
    wheels = managers.chosen_joints(params["wheel_asset_cfg"]["joint_names"], False, draft.joints)
    names = shape["joints"]
    scales = Node(1.0 if shape["scale"] is None else shape["scale"], params.file, "scale")
    pairs = zip(names, scales.numbers(len(names)), strict=True)
    masked = [0.0 if name in wheels else scale for name, scale in pairs]
    return {"term": "joint_position", "minus_default": True, "scale": masked}

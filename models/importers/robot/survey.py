"""Which part of a model is the robot, and what the model says of its joints."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mujoco

from reflexarc.models.importers import scene
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import MAX_JOINTS

_SPEEDS = {"hinge": 30.0, "wheel": 120.0, "slide": 2.0}  # placeholders that hinder no usual gait
_MAX_TRAVEL_RAD = 40  # beyond it, a range is a way to say that there is none
_MAX_TORQUE = 1e6


class Body(NamedTuple):
    root: int
    floats: bool
    joints: list[int]  # the driven ones
    passive: list[str]


class Limits(NamedTuple):
    known: dict[str, Any]  # by their keys in the robot file
    placeholders: dict[str, Any]
    is_slide: bool


def find_body(model: Any, path: Path) -> Body:
    """The tree with most driven joints. They come in the actuators' order, which is usually that
    of the maker's SDK. A model without actuators has all its joints driven.
    """
    movable = [j for j in range(model.njnt) if int(model.jnt_type[j]) in scene.ONE_AXIS]
    followers = model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]
    driven = list(scene.drives(model)) or [j for j in movable if j not in followers]
    if not driven:
        raise InputError(f"{path} has no hinge or slide joint, so there is nothing to drive")
    roots = model.body_rootid[model.jnt_bodyid]
    root = int(Counter(roots[driven]).most_common(1)[0][0])
    floats = bool((model.jnt_type[model.jnt_bodyid == root] == mujoco.mjtJoint.mjJNT_FREE).any())
    if floats:  # what is bolted down may be several trees, as two arms are
        driven = [j for j in driven if roots[j] == root]
    if len(driven) > MAX_JOINTS:
        raise InputError(f"{path} has {len(driven)} driven joints, and the limit is {MAX_JOINTS}")
    for joint in driven:
        if not model.joint(joint).name:
            body = model.body(model.jnt_bodyid[joint]).name
            raise InputError(f"{path}: a joint of the body '{body}' has no name. Give it one.")
    passive = [model.joint(j).name for j in movable if j not in driven and roots[j] == root]
    return Body(root, floats, driven, [name or "(unnamed)" for name in passive])


def joint_limits(model: Any, body: Body, speeds: Mapping[str, float]) -> dict[str, Limits]:
    drives, limits = scene.drives(model), {}
    for j in body.joints:
        name, is_slide = model.joint(j).name, model.jnt_type[j] == mujoco.mjtJoint.mjJNT_SLIDE
        known: dict[str, Any] = {}
        placeholders: dict[str, Any] = {}
        travel = [round(end, 5) for end in model.jnt_range[j].tolist()]
        if model.jnt_limited[j] and max(map(abs, travel)) < _MAX_TRAVEL_RAD:
            known["range_rad"] = travel
        elif is_slide:
            placeholders["range_rad"] = [-1.0, 1.0]
        else:
            known["continuous"] = True
        caps = [drives[j].max_torque if j in drives else None]
        if model.jnt_actfrclimited[j]:
            caps.append(float(abs(model.jnt_actfrcrange[j]).max()))
        if torques := [cap for cap in caps if cap and cap < _MAX_TORQUE]:
            known["max_torque_nm"] = min(torques)
        else:
            placeholders["max_torque_nm"] = _ample_torque(model, body, is_slide)
        if name in speeds:
            known["max_velocity_rad_s"] = speeds[name]
        else:
            kind = "slide" if is_slide else "wheel" if "continuous" in known else "hinge"
            placeholders["max_velocity_rad_s"] = _SPEEDS[kind]
        limits[name] = Limits(known, placeholders, bool(is_slide))
    return limits


def _ample_torque(model: Any, body: Body, is_slide: bool) -> float:
    """Enough to hold the whole robot's weight at the length of its body."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    points = data.xipos[model.body_rootid == body.root]
    lever_m = 2 if is_slide else max(float((points.max(0) - points.min(0)).max()), 0.1)
    return float(f"{max(9.81 * model.body_subtreemass[body.root] * lever_m, 1):.1g}")

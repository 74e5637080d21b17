"""Which way each joint turns, in words, from the model's geometry."""

from typing import Any

import mujoco
import numpy as np

from reflexarc.hil.scene import base_of, build_model, own_name
from reflexarc.runtime import rotations
from reflexarc.runtime.files.mounting import DIRECTIONS
from reflexarc.runtime.files.robot import Guide, Robot
from reflexarc.runtime.hal import Floats

# One view for both ways round an axis. Seen from behind, the viewer's left is the robot's too.
_VIEWS = {"backward": "behind", "left": "the robot's own left side", "up": "above"}
_LEAST_LEVER_M = 0.015


def guides_from_model(robot: Robot) -> dict[str, Guide]:
    model = build_model(robot, {})
    start, zero = mujoco.MjData(model), mujoco.MjData(model)
    if model.nkey:
        key = robot.twin and robot.twin.keyframe
        mujoco.mj_resetDataKeyframe(model, start, model.key(key).id if key else 0)
    base, free = base_of(model, robot)
    for data in start, zero:
        if free is not None:  # upright, and facing along x
            data.qpos[model.jnt_qposadr[free] + 3 :][:4] = 1, 0, 0, 0
    for name in robot.joints:
        zero.joint(name).qpos[0] = 0
    for data in start, zero:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
    guides = {}
    for name, joint in robot.joints.items():
        slides = model.joint(name).type[0] == mujoco.mjtJoint.mjJNT_SLIDE
        axis, lever = start.joint(name).xaxis, _lever(model, start, name)
        side_m = (start.joint(name).xanchor - start.xpos[base])[1] if free is not None else 0
        low, high = (
            _towards(way * axis, side_m)
            if slides
            else _turn(way * axis, lever, side_m, joint.continuous)
            for way in (-1, 1)
        )
        guides[name] = Guide(low=low, high=high, zero="" if slides else _at_zero(model, zero, name))
    for name in robot.sensors_of("imu"):
        x, y, z = start.site_xmat[model.sensor(own_name(name)).objid[0]].reshape(3, 3).T.tolist()
        guides[name] = Guide(site_axes=[round(q, 6) + 0.0 for q in rotations.from_axes(x, y, z)])
    return guides


def _lever(model: Any, data: Any, name: str) -> Floats:
    """From the axis to the far end of all that the joint carries. Zero if that has no far end."""
    joint, carried = data.joint(name), [int(model.joint(name).bodyid[0])]
    for body in range(carried[0] + 1, model.nbody):  # parents come before their children
        if model.body_parentid[body] in carried:
            carried.append(body)
    parts = data.geom_xpos[np.isin(model.geom_bodyid, carried)]
    levers = np.vstack([data.subtree_com[carried[0]], parts]) - joint.xanchor
    levers -= np.outer(levers @ joint.xaxis, joint.xaxis)
    lever: Floats = levers[np.linalg.norm(levers, axis=1).argmax()]
    return lever if levers[0] @ lever > _LEAST_LEVER_M * np.linalg.norm(lever) else np.zeros(3)


def _turn(axis: Floats, lever: Floats, side_m: float, is_wheel: bool) -> str:
    """A right-handed turn about `axis`."""
    if (view := nearest_word(axis)) in _VIEWS:
        words = f"anticlockwise, seen from {_VIEWS[view]}"
    else:
        words = f"clockwise, seen from {_VIEWS[view := nearest_word(-axis)]}"
    if is_wheel and view != "up":
        return f"{words} (its top goes {_towards(np.cross(axis, (0, 0, 1)))})"
    if np.linalg.norm(lever) > _LEAST_LEVER_M and not is_wheel:
        swing = _towards(np.cross(axis, lever), side_m)
        return f"{words} (from the starting pose, its far end swings {swing})"
    return words


def _towards(vector: Floats, side_m: float = 0) -> str:
    """`side_m` is how far the joint is to the left of the robot's middle. Somebody who faces the
    robot has left and right exchanged, and a joint moved the wrong way cannot be detected.
    """
    if (word := nearest_word(vector)) not in ("left", "right"):
        return word
    if abs(side_m) < _LEAST_LEVER_M:
        return f"to the robot's own {word}"
    return f"{'outward' if side_m * vector[1] > 0 else 'inward'}, to the robot's own {word}"


def _at_zero(model: Any, data: Any, name: str) -> str:
    """Only where the next joint's axis gives a line that can be set with a square."""
    joint, body = data.joint(name), model.joint(name).bodyid[0]
    for child in np.flatnonzero(model.body_parentid[model.jnt_bodyid] == body)[:1]:
        if abs(data.xaxis[child] @ joint.xaxis) < 0.999:  # then its anchor is no point to be seen
            break
        line = data.xanchor[child] - joint.xanchor
        line -= joint.xaxis * (line @ joint.xaxis)
        if (length := np.linalg.norm(line)) > _LEAST_LEVER_M and max(abs(line)) > 0.99995 * length:
            where = f"{model.joint(child).name} is straight {_towards(line)} from its axis"
            return f"with the joints before it at zero too, {where}"
    return ""


def nearest_word(vector: Floats) -> str:
    return max(DIRECTIONS, key=lambda word: float(vector @ DIRECTIONS[word]))

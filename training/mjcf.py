"""The user's scene, with identified values in its joints and actuators."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from reflexarc.hil.scene import drives_the_robot, scene_path
from reflexarc.models.scene import ON_A_JOINT
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot

Values = Mapping[str, float]


def identified_scene(
    robot: Robot,
    policy: Policy,
    joints: Mapping[str, Values],
    ranges: Mapping[str, tuple[float, float]],
    folder: Path,
) -> str:
    """For a file in `folder`. A joint's `delay_s` is its whole delay."""
    path = scene_path(robot)
    spec = mujoco.MjSpec.from_file(str(path))
    spec.option.timestep = (robot.twin and robot.twin.timestep_s) or spec.option.timestep
    for actuator in spec.actuators:  # as in the twin. Sensors and keyframes may refer to them.
        if drives_the_robot(actuator, robot):
            _set_law(actuator, 0, 0, 0)
    drives = {}
    for name, values in joints.items():
        joint, field = spec.joint(name), a.field if (a := policy.actions.get(name)) else "position"
        joint.armature, joint.frictionloss = values["armature_kg_m2"], values["coulomb_nm"]
        joint.damping = [values["viscous_nm_s"], 0, 0]
        drives[name] = _drive(spec, name, field, values), field
    for numeric in [each for each in spec.numerics if each.name.startswith("range/")]:
        spec.delete(numeric)
    for name, span in ranges.items():
        spec.add_numeric(name=f"range/{name}", size=2, data=span)
    try:
        _hold_keyframes(spec, drives)
        for key in ("meshdir", "texturedir"):
            place = (path.parent / getattr(spec, key)).resolve()
            setattr(spec, key, os.path.relpath(place, folder.resolve()))
        spec.modelfiledir = f"{folder.resolve()}/"
        text: str = spec.to_xml()
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{path}: MuJoCo cannot write it with these values: {error}") from None
    return text


def _drive(spec: Any, joint: str, field: str, values: Values) -> Any:
    """The scene's own actuator keeps its name and its place. Its control is the policy's target."""
    own = (a for a in spec.actuators if a.trntype in ON_A_JOINT and a.target == joint)
    drive = next(own, None) or spec.add_actuator(name=joint, target=joint, trntype=ON_A_JOINT[0])
    kp, kd, cap, delay_s = (values[key] for key in ("kp", "kd", "max_torque_nm", "delay_s"))
    _set_law(drive, {"position": kp, "velocity": kd}.get(field, values.get("gain", 1)), kp, kd)
    drive.forcelimited, drive.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, [-cap, cap]
    if delay_s:
        drive.delay, drive.interp = delay_s, 1  # between two steps, it blends them
        drive.nsample = math.ceil(delay_s / spec.option.timestep) + 2
    return drive


def _set_law(drive: Any, gain: float, kp: float, kd: float) -> None:
    drive.gaintype, drive.gainprm = mujoco.mjtGain.mjGAIN_FIXED, [gain] + [0] * 9
    drive.biastype, drive.biasprm = mujoco.mjtBias.mjBIAS_AFFINE, [0, -kp, -kd] + [0] * 7
    drive.dyntype, drive.actdim, drive.actrange = mujoco.mjtDyn.mjDYN_NONE, 0, [0, 0]
    drive.gear, drive.inheritrange, drive.delay = [1, 0, 0, 0, 0, 0], 0, 0
    drive.ctrllimited = drive.actlimited = mujoco.mjtLimited.mjLIMITED_FALSE


def _hold_keyframes(spec: Any, drives: Mapping[str, tuple[Any, str]]) -> None:
    """Each keyframe's controls ask for its own pose."""
    for key in spec.keys:
        key.ctrl, key.act = [*key.ctrl, *[0.0] * (len(spec.actuators) - len(key.ctrl))], []
    model = spec.compile()
    for key, pose, controls in zip(spec.keys, model.key_qpos, model.key_ctrl, strict=False):
        for name, (drive, field) in drives.items():
            controls[drive.id] = pose[model.joint(name).qposadr[0]] if field == "position" else 0
        key.ctrl = controls
    spec.compile()

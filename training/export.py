"""What is known of a robot's motors and timing, as MJCF and as a table, for other trainers."""

import csv
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from reflexarc.hil.gate.arena import Arena, make_arena
from reflexarc.hil.gate.body import MOST_RATIO
from reflexarc.hil.gate.measured import measure_recordings
from reflexarc.hil.gate.settings import Settings
from reflexarc.hil.scene import ON_A_JOINT, scene_path
from reflexarc.hil.twin import Twin
from reflexarc.models.actuators.physics import UNLIMITED_NM, Physics
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import write_atomically
from reflexarc.runtime.policy.harness import Harness

SCENE, TABLE = "identified.xml", "identified.csv"
_DEVIATIONS = 2
_IN_MJCF = "armature_kg_m2", "coulomb_nm", "viscous_nm_s", "delay_s"


class Row(NamedTuple):
    joint: str  # empty for what concerns the whole robot
    quantity: str
    value: float | None
    low: float | None
    high: float | None
    source: str


def export(
    robot: Robot, policy: Policy, folder: Path, settings: Settings, recordings: Sequence[Path]
) -> dict[str, Any]:
    harness = Harness(robot, policy)
    measured = measure_recordings(harness, recordings)
    arena = make_arena(harness, settings, measured.ranges)
    twin = Twin(robot, VirtualClock(), actuators=arena.actuators, model=arena.scene)
    found = {name: value for name, (value, _) in measured.robot_has.items()}
    held_ms = 1000 * (policy.timing.delay_s or 0)
    found |= {"delay_ms": held_ms} if held_ms > found.get("delay_ms", 0) else {}
    rows = [row for name in robot.joints for row in _joint_rows(arena, twin, name)]
    for name, (low, high, source) in arena.ranges.items():
        more = held_ms * (name == "delay_ms")  # the gate's range is on top of a held delay
        rows.append(Row("", name, found.get(name), low + more, high + more, source))

    if (folder / SCENE).resolve() == scene_path(robot).resolve():
        raise InputError(
            f"{folder / SCENE} is the robot's own scene. Choose another folder with -o."
        )
    scene = _scene(arena, rows, folder)
    write_atomically(folder / TABLE, _table(rows).encode())
    write_atomically(folder / SCENE, scene.encode())
    return {
        "ok": True,
        "scene": str(folder / SCENE),
        "table": str(folder / TABLE),
        "joints_without_a_model": [name for name in robot.joints if name not in arena.actuators],
        "rows": [row._asdict() for row in rows],
    }


def _joint_rows(arena: Arena, twin: Twin, name: str) -> list[Row]:
    """The gains are those that act, and a servo's back-EMF counts as viscous friction."""
    joint, trained = arena.robot.joints[name], arena.policy.joints.get(name)
    kp, kd = (trained.kp, trained.kd) if trained else (joint.hold_kp or 0, joint.hold_kd or 0)
    model, dof, cap = twin.model, twin.driven_index[twin.motors[name]], joint.max_torque_nm
    own = model.dof_armature[dof], model.dof_frictionloss[dof], model.dof_damping[dof], 0
    values, spread, source = dict(zip(_IN_MJCF, own, strict=True)), {}, "the files"
    if twin.modelled and (actuator := arena.actuators.get(name)):
        place, drives = list(arena.actuators).index(name), twin.modelled.drives
        strength = drives.strength[place]
        kp, kd = (gains[place] * strength for gains in drives.law((0, 0, kp, kd, 0), 1)[1:])
        cap = min(cap, drives.most_cap[place]) * strength
        values["viscous_nm_s"] += drives.back_emf[place]
        rest = zip(Physics._fields, actuator.physics, Physics(), strict=True)
        values |= {key: v for key, v, ideal in rest if key not in _IN_MJCF[:3] and v != ideal}
        source = actuator.name
        if motor := actuator.motor:
            fitted = motor.physics_of(name)._asdict()
            spread = {
                key: each / fitted[key] for key, each in motor.spread.items() if fitted.get(key)
            }
    limits = {
        "kp": kp,
        "kd": kd,
        "max_torque_nm": cap,
        "max_velocity_rad_s": joint.max_velocity_rad_s,
    }
    rows = []
    for key, value in (limits | values).items():
        reach = _DEVIATIONS * spread.get(key, 0) * np.array([-1, 1])
        low, high = (value * np.clip(1 + reach, 1 / MOST_RATIO, MOST_RATIO)).tolist()
        if value < UNLIMITED_NM:
            rows.append(Row(name, key, float(value), low, high, source))
    return rows


def _table(rows: list[Row]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(Row._fields)
    writer.writerows([_cell(cell) for cell in row] for row in rows)
    return text.getvalue()


def _cell(cell: object) -> object:
    if isinstance(cell, str):  # a spreadsheet would run a name as a formula
        return f"'{cell}" if cell.startswith(tuple("=+-@")) else cell
    return cell if cell is None else f"{cell:.6g}"


def _scene(arena: Arena, rows: list[Row], folder: Path) -> str:
    path = scene_path(arena.robot)
    spec = mujoco.MjSpec.from_file(str(path))
    values = {(row.joint, row.quantity): row.value or 0 for row in rows}
    for name in arena.robot.joints:
        joint, own = spec.joint(name), {key: v for (j, key), v in values.items() if j == name}
        joint.armature, joint.frictionloss = own["armature_kg_m2"], own["coulomb_nm"]
        joint.damping = [own["viscous_nm_s"], 0, 0]
        action = arena.policy.actions.get(name)
        delay_s = own["delay_s"] + values.get(("", "delay_ms"), 0) / 1000
        _drive(spec, name, action.field if action else "position", own, delay_s)
    for row in rows:
        if row.low != row.high:
            name = "/".join(filter(None, ["range", row.joint, row.quantity]))
            spec.add_numeric(name=name, size=2, data=[row.low, row.high])
    for key in spec.keys:  # for the drives that were added
        if len(key.ctrl):
            key.ctrl = [*key.ctrl, *[0.0] * (len(spec.actuators) - len(key.ctrl))]
    spec.compile()
    assets = {
        key: (path.parent / getattr(spec, key)).resolve() for key in ("meshdir", "texturedir")
    }
    for key, place in assets.items():
        setattr(spec, key, os.path.relpath(place, folder.resolve()))
    spec.modelfiledir = f"{folder.resolve()}/"
    text: str = spec.to_xml()
    return text


def _drive(spec: Any, joint: str, field: str, values: dict[str, float], delay_s: float) -> None:
    """The scene's own actuator keeps its name and its place. Its control is the policy's target."""
    own = (a for a in spec.actuators if a.trntype in ON_A_JOINT and a.target == joint)
    drive = next(own, None) or spec.add_actuator(name=joint, target=joint, trntype=ON_A_JOINT[0])
    kp, kd, cap = values["kp"], values["kd"], values["max_torque_nm"]
    drive.dyntype, drive.gaintype = mujoco.mjtDyn.mjDYN_NONE, mujoco.mjtGain.mjGAIN_FIXED
    drive.gainprm = [{"position": kp, "velocity": kd}.get(field, values.get("gain", 1))] + [0] * 9
    drive.biastype, drive.biasprm = mujoco.mjtBias.mjBIAS_AFFINE, [0, -kp, -kd] + [0] * 7
    drive.gear, drive.inheritrange = [1, 0, 0, 0, 0, 0], 0
    drive.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
    drive.forcelimited, drive.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, [-cap, cap]
    if delay_s:
        drive.delay, drive.interp = delay_s, 1  # between two steps, it blends them
        drive.nsample = math.ceil(delay_s / spec.option.timestep) + 2

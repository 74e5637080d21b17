"""A URDF as MuJoCo can load it. What MuJoCo drops, the speed limits, is kept beside it."""

import math
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from reflexarc.models.importers.scene import compile_scene
from reflexarc.runtime.errors import InputError

_COMPILER = {
    "discardvisual": "true",
    "fusestatic": "false",  # or an IMU's link would vanish
    "strippath": "false",
    "boundmass": "0.0001",
    "boundinertia": "1e-8",
}
_ARMATURE_SHARE = 4e-4  # kg m² for each N m, near that of geared motors such as the Go1's
_MAX_ARMATURE = 0.05
_ROUNDING = 1e-4  # the scene is written with six digits


class Urdf(NamedTuple):
    spec: Any
    speeds: dict[str, float]
    is_fixed: bool  # by its looks: it has a link named world, or one joint on its base
    notes: list[str]
    doubts: list[str]


def read_urdf(path: Path, root: Element) -> Urdf:
    if any("xacro" in element.tag for element in root.iter()):
        raise InputError(f"{path} is a xacro template. Expand it first: xacro FILE > robot.urdf")
    for parent in (root, *root.findall("link")):
        for element in (*parent.findall("mujoco"), *parent.findall("visual")):
            parent.remove(element)
    ElementTree.SubElement(ElementTree.SubElement(root, "mujoco"), "compiler", _COMPILER)
    doubts = _place_meshes(path, root) + _mend_inertias(root)
    joints = root.findall("joint")
    for joint in joints:
        limit = joint.find("limit")
        if joint.get("type") == "continuous" and limit is not None:  # MuJoCo would obey them
            limit.attrib = {k: v for k, v in limit.attrib.items() if k not in ("lower", "upper")}
    spec, model = compile_scene(path, ElementTree.tostring(root, "unicode"))
    for joint in spec.joints:
        if joint.type == mujoco.mjtJoint.mjJNT_HINGE:
            torque = abs(joint.actfrcrange[1]) or 1
            joint.armature = min(float(f"{_ARMATURE_SHARE * torque:.1g}"), _MAX_ARMATURE)
    for geom in spec.geoms:  # neighbouring links overlap in most URDFs
        geom.contype, geom.conaffinity = 1, 0
    _follow_mimics(spec, joints)
    notes = [
        "A URDF has no rotor inertia: each joint's armature in the new scene is a placeholder. "
        "Its links collide with the floor, and not with each other."
    ]
    speeds = {j.get("name", ""): _number(j.find("limit"), "velocity", 0) for j in joints}
    has_world = any(link.get("name") == "world" for link in root.findall("link"))
    limbs = (model.body_weldid[model.body_parentid[model.jnt_bodyid]] == 0).sum()
    speeds = {name: speed for name, speed in speeds.items() if 0 < speed < 1e6}
    return Urdf(spec, speeds, has_world or limbs == 1, notes, doubts)


def _mend_inertias(root: Element) -> list[str]:
    """Other simulators take inertias that no body can have. MuJoCo gets a sphere's instead."""
    mended = []
    for link in root.findall("link"):
        if (inertia := link.find("inertial/inertia")) is None:
            continue
        keys = [[f"i{min(a, b)}{max(a, b)}" for a in "xyz"] for b in "xyz"]
        low, middle, high = np.linalg.eigvalsh([[_number(inertia, k, 0) for k in r] for r in keys])
        if low <= 0 or low + middle < high * (1 + _ROUNDING):
            is_flat = low > 0 and low + middle > high * (1 - _ROUNDING)  # as a disc is
            mean = max((low + middle + high) / 3, 1e-8)
            for key in ("ixx", "iyy", "izz", "ixy", "ixz", "iyz"):
                own = _number(inertia, key, 0) + 10 * _ROUNDING * mean * (key[1] == key[2])
                inertia.set(key, str(own if is_flat else mean * (key[1] == key[2])))
            if high and not is_flat:
                mended.append(link.get("name", ""))
    return (
        [f"Impossible inertias are replaced by a sphere's: {', '.join(mended)}."] if mended else []
    )


def _number(element: Element | None, key: str, default: float) -> float:
    try:
        value = float(element.get(key, default)) if element is not None else default
    except ValueError:
        return default
    return value if math.isfinite(value) else default


def _follow_mimics(spec: Any, joints: list[Element]) -> None:
    tied = {equality.name1 for equality in spec.equalities}
    for joint in joints:
        mimic, name = joint.find("mimic"), joint.get("name")
        if (
            mimic is None
            or name in tied
            or not (spec.joint(name) and spec.joint(mimic.get("joint", "")))
        ):
            continue
        equality = spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=mimic.get("joint")
        )
        equality.data[:5] = _number(mimic, "offset", 0), _number(mimic, "multiplier", 1), 0, 0, 0


def _place_meshes(path: Path, root: Element) -> list[str]:
    """Points each collision mesh at its file. One that MuJoCo cannot have is left out."""
    usable: dict[str, Path | None] = {}
    for link in root.findall("link"):
        for collision in link.findall("collision"):
            if (mesh := collision.find("geometry/mesh")) is None:
                continue
            name = mesh.get("filename", "")
            if name not in usable:
                usable[name] = next(filter(_loads, _candidates(path, name)), None)
            if file := usable[name]:
                mesh.set("filename", str(file))
            else:
                link.remove(collision)
    lost = [name for name, file in usable.items() if file is None]
    more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
    return [
        f"The collision mesh {name}{more} is missing, or not binary STL or OBJ, and is left out. "
        "If it touches the floor, put an STL of the same name beside it, and run this again."
        for name in lost[:1]
    ]


def _candidates(urdf: Path, name: str) -> list[Path]:
    """package://NAME/ is some folder above the URDF, whatever that is called now."""
    scheme, _, rest = name.replace("\\", "/").rpartition("://")
    tails = [rest, rest.partition("/")[2]] if scheme in ("package", "model") else [rest]
    files = [
        folder / tail for folder in urdf.resolve().parents for tail in tails if Path(tail).name
    ]
    suffixes = ".stl", ".STL", ".obj"
    return [*files, *(file.with_suffix(suffix) for file in files for suffix in suffixes)]


def _loads(file: Path) -> bool:
    spec = mujoco.MjSpec()
    try:
        if not file.is_file():
            return False
        spec.add_mesh(name="mesh", file=str(file))
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
        spec.compile()
    except (OSError, ValueError, mujoco.FatalError):
        return False
    return True

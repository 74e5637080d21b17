"""A model of a robot alone becomes a scene: a floor, and a pose from which it can be armed."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from reflexarc.models.importers.robot.survey import Body
from reflexarc.models.importers.scene import ONE_AXIS, compile_scene
from reflexarc.models.importers.toml_text import path_from

KEYFRAME = "start"
_INSIDE = 0.05  # of a joint's travel: how far from a stop it starts, where zero is beyond it
_OVERTRAVEL = 0.05
_CLEARANCE_M = 0.002


def lacks(model: Any, body: Body, keyframe: str | None) -> list[str]:
    """What keeps the model from running as it is."""
    qpos = (
        model.key(keyframe).qpos if keyframe else model.key_qpos[0] if model.nkey else model.qpos0
    )
    is_outside = np.abs(_within_travel(model, qpos, 0) - qpos).max() > _OVERTRAVEL
    has_floor = (model.body_weldid[model.geom_bodyid] == 0).any()
    missing = ["a floor"] if body.floats and not has_floor else []
    return [*missing, "a starting pose within its joints' travel"] if is_outside else missing


def stage(spec: Any, body: Body, keyframe: str | None) -> str:
    """Adds what `lacks` names. Returns the keyframe from which to start."""
    model = spec.compile()
    qpos = _within_travel(model, model.key(keyframe).qpos if keyframe else model.qpos0, _INSIDE)
    if body.floats:
        height = model.jnt_qposadr[model.body_jntadr[body.root]] + 2
        qpos[height] += _CLEARANCE_M - _lowest_point(model, body.root, qpos)
        if "a floor" in lacks(model, body, keyframe):
            floor = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": [0, 0, 0.05], "group": 0}
            spec.worldbody.add_geom(**floor, contype=1, conaffinity=1, pos=[0, 0, 0])
            spec.worldbody.add_light(pos=[0, 0, 4], dir=[0, 0, -1])
    name = KEYFRAME
    while spec.key(name):
        name += "_"
    spec.add_key(name=name, qpos=qpos.round(5), ctrl=model.key(keyframe).ctrl if keyframe else [])
    return name


def scene_text(spec: Any, source: Path, path: Path) -> bytes:
    """With its meshes and textures found from `path`."""
    spec.compile()
    root = ElementTree.fromstring(spec.to_xml())
    compiler = root.find("compiler")
    folders = {} if compiler is None else compiler.attrib
    meshes, textures = (source.parent / folders.pop(key, "") for key in ("meshdir", "texturedir"))
    places = [
        (a, key) for a in root.iterfind("asset/*") for key in a.attrib if key.startswith("file")
    ]
    for asset, key in places:
        file = (textures if asset.tag == "texture" else meshes) / asset.attrib[key]
        asset.set(key, str(file.resolve()))
    compile_scene(source, ElementTree.tostring(root, "unicode"))
    for asset, key in places:
        asset.set(key, path_from(path, Path(asset.attrib[key])))
    text: bytes = ElementTree.tostring(root, "utf-8")
    return text + b"\n"


def _within_travel(model: Any, qpos: Any, margin: float) -> Any:
    qpos = np.array(qpos)
    for joint in np.flatnonzero(
        model.jnt_limited & np.isin(model.jnt_type, list(map(int, ONE_AXIS)))
    ):
        (low, high), place = model.jnt_range[joint], model.jnt_qposadr[joint]
        if not low <= qpos[place] <= high:
            inside = margin * (high - low)
            qpos[place] = np.clip(qpos[place], low + inside, high - inside)
    return qpos


def _lowest_point(model: Any, root: int, qpos: Any) -> float:
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    own = model.body_rootid[model.geom_bodyid] == root
    solid = own & ((model.geom_contype | model.geom_conaffinity) != 0)
    geoms = np.flatnonzero(solid if solid.any() else own).tolist()
    heights = [data.geom_xpos[g, 2] - _depth(model, g, data.geom_xmat[g, 6:]) for g in geoms]
    return float(min(heights, default=data.xpos[model.body_rootid == root, 2].min()))


def _depth(model: Any, geom: int, up: Any) -> float:
    """How far a geom reaches below its origin. `up` is in its own frame."""
    kinds, size = mujoco.mjtGeom, model.geom_size[geom]
    match int(model.geom_type[geom]):
        case kinds.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return float(-(vertices @ up).min())
        case kinds.mjGEOM_SPHERE:
            return float(size[0])
        case kinds.mjGEOM_CAPSULE:
            return float(size[0] + size[1] * abs(up[2]))
        case kinds.mjGEOM_CYLINDER:
            return float(size[0] * np.hypot(*up[:2]) + size[1] * abs(up[2]))
    return float(size @ np.abs(up))

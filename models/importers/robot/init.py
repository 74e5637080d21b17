"""`reflexarc init`: read a model, stage it if it needs that, and write the robot file."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco

from reflexarc.models.importers import scene, toml_text
from reflexarc.models.importers.robot import staging, survey
from reflexarc.models.importers.robot.imu import find_imu
from reflexarc.models.importers.robot.text import RobotDraft, robot_text
from reflexarc.models.importers.robot.urdf import Urdf, read_urdf
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.outputs import check_draft, write_drafts
from reflexarc.runtime.files.robot import parse_robot
from reflexarc.runtime.files.toml_file import read_text

MAX_MODEL_BYTES = 64 << 20
_STARTS = ("start", "home", "stand", "standing")


def init_robot(
    path: Path,
    output: Path,
    imu_site: str | None = None,
    keyframe: str | None = None,
    fixed_base: bool | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Returns the report."""
    check_draft(output)
    xml = read_text(path, MAX_MODEL_BYTES).lstrip()
    urdf = _as_urdf(path, xml)
    if urdf:
        _mount(urdf, urdf.is_fixed if fixed_base is None else fixed_base, imu_site)
    elif fixed_base is not None:
        raise InputError(
            f"{path} says itself whether its base is fixed. That option is for a URDF."
        )
    is_usual = not urdf and path.suffix == ".xml"  # MuJoCo opens MJCF under no other name
    spec, model = scene.compile_scene(path, None if is_usual else xml, urdf.spec if urdf else None)
    body, notes, files = survey.find_body(model, path), list(urdf.notes if urdf else []), {}
    keyframe, scene_path = _keyframe(model, keyframe), path
    if (missing := staging.lacks(model, body, keyframe)) or not is_usual:
        keyframe = staging.stage(spec, body, keyframe)
        scene_path = output.with_name(f"{output.stem}-scene.xml")
        _, model = scene.compile_scene(path, spec=spec)
        files[scene_path] = staging.scene_text(spec, path, scene_path)
        why = "is a URDF" if urdf else f"lacks {' and '.join(missing or ['the ending .xml'])}"
        notes.insert(0, f"{path.name} {why}, so the twin is a copy of it, {scene_path.name}.")
    if body.passive:
        notes.append(
            f"Left out, since they have no actuator of their own: {', '.join(body.passive)}. "
            "If the policy observes one, add it with hold_kp = 0."
        )
    joints = survey.joint_limits(model, body, urdf.speeds if urdf else {})
    if not body.floats:
        _add_rest_pose(joints, model, keyframe)
    imu = find_imu(model, body, keyframe, imu_site)
    doubts = [doubt for part in (urdf, imu) if part for doubt in part.doubts]
    doubts += _doubts(model, body, joints, bool(urdf))
    name = "robot" if spec.modelname in ("", "MuJoCo Model") else spec.modelname[:64]
    draft = RobotDraft(
        name, toml_text.path_from(output, scene_path), keyframe, joints, body.floats, imu
    )
    preamble = [
        f"Made from {path.name}, and ready for --on sim. Before wire or hardware, see to every "
        "TODO, and check the model's limits against the motors'. Real motors are refused until "
        "each placeholder has its true value and its comment is deleted, and until the robot is "
        "calibrated. docs/robot-file.md explains every key.",
        *(f"Note: {note}" for note in notes),
        *(f"Check: {doubt}" for doubt in doubts),
    ]
    text = robot_text(draft, preamble)
    parse_robot(text, output)
    write_drafts(files | {output: text.encode()}, force, inputs=[path])
    return {
        "ok": True,
        "robot": str(output),
        "scene": str(scene_path),
        "keyframe": keyframe,
        "floating_base": body.floats,
        "imu": imu and {"site": imu.site},
        "joints": [
            {"name": name, **known, **guess, "placeholders": list(guess)}
            for name, (known, guess, _) in joints.items()
        ],
        "notes": notes,
        "doubts": doubts,
    }


def _as_urdf(path: Path, text: str) -> Urdf | None:
    """None for MJCF, which MuJoCo reads itself: it takes more than strict XML."""
    if not text.startswith("<"):
        hint = " Use the URDF from which it was made." if path.suffix.startswith(".usd") else ""
        raise InputError(f"{path} is not XML. Give a MuJoCo model (MJCF) or a URDF.{hint}")
    if "<robot" not in text:
        return None
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}. Correct it.") from None
    return read_urdf(path, root) if root.tag == "robot" else None


def _mount(urdf: Urdf, is_fixed: bool, imu_link: str | None) -> None:
    """Frees the base, and gives a site to each link that may be the IMU's."""
    spec = urdf.spec
    floats = any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints)
    if not (is_fixed or floats) and (base := spec.worldbody.first_body()):
        if base.joints:
            raise InputError("the robot moves on a joint to the world. Give --fixed-base.")
        base.add_freejoint()
        urdf.notes.append("For a robot that is bolted down, give --fixed-base.")
    elif not floats:
        urdf.notes.append("For a robot that moves about, give --floating-base.")
    for link in spec.bodies[1:]:
        if "imu" in link.name.lower() or link.name == imu_link:
            link.add_site(name=link.name)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _keyframe(model: Any, chosen: str | None) -> str | None:
    if chosen is not None:
        scene.keyframe_pose(model, chosen)
        return chosen
    names = scene.keyframe_names(model)
    return next((name for name in (*_STARTS, *names) if name in names), None)


def _add_rest_pose(joints: dict[str, survey.Limits], model: Any, keyframe: str | None) -> None:
    qpos = model.key(keyframe).qpos if keyframe else model.qpos0
    for name, (known, guess, _) in joints.items():
        if travel := (known | guess).get("range_rad"):
            start = round(float(qpos[model.joint(name).qposadr[0]]), 4)
            guess["rest_rad"] = min(max(start, travel[0]), travel[1])


def _doubts(
    model: Any, body: survey.Body, joints: dict[str, survey.Limits], is_urdf: bool
) -> list[str]:
    doubts = []
    hinges = [limits.known.get("range_rad") for limits in joints.values() if not limits.is_slide]
    spans = [travel[1] - travel[0] for travel in hinges if travel]
    if spans and max(spans) < 0.12 and not is_urdf:
        doubts.append(
            "No joint can turn more than 7 degrees. MJCF angles are degrees, unless the model "
            'has <compiler angle="radian"/>.'
        )
    own = model.body_rootid[model.geom_bodyid] == body.root
    is_solid = model.npair or (model.geom_contype | model.geom_conaffinity)[own].any()
    if body.floats and not is_solid:
        doubts.append("It has no collision shapes, and will fall through the floor.")
    return doubts

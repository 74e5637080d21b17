"""The robot's shape from its scene, posed as a status says. No physics runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from reflexarc.hil.scene import base_of, build_model, own_name
from reflexarc.runtime import rotations
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

_VISUAL_GROUP = 2  # where scenes keep their meshes, apart from their collision shapes
_KINDS = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")


class Shape(NamedTuple):
    body: int  # its place in `Figure.bodies`
    kind: str
    size: Floats
    position: Floats  # on its body
    rotation: Floats
    colour: tuple[int, int, int]
    mesh: tuple[Floats, Any] | None  # vertices and faces


class Figure:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self._model = model = build_model(robot, {})
        self._data = mujoco.MjData(model)
        if model.nkey:  # for the joints that are not ours
            name = robot.twin.keyframe if robot.twin else None
            mujoco.mj_resetDataKeyframe(model, self._data, model.key(name).id if name else 0)
        self._places = {name: model.joint(name).qposadr[0] for name in robot.joints}
        root, free = base_of(model, robot)
        self.floats = free is not None
        if self.floats:
            self._base = self._data.qpos[model.jnt_qposadr[free] :][:7]
            self._base[:] = 0, 0, 0, 1, 0, 0, 0
        self._imu = next(iter(robot.sensors_of("imu")), None) if self.floats else None
        self.bodies: list[int] = np.flatnonzero(model.body_rootid == root).tolist()
        kinds = {int(getattr(mujoco.mjtGeom, f"mjGEOM_{k.upper()}")): k for k in _KINDS}
        ours = np.isin(model.geom_bodyid, self.bodies) & np.isin(model.geom_type, list(kinds))
        if np.any(ours & (model.geom_group == _VISUAL_GROUP)):
            ours &= model.geom_group <= _VISUAL_GROUP
        self.shapes = [self._shape(int(i), kinds[model.geom_type[i]]) for i in np.flatnonzero(ours)]

    def _shape(self, index: int, kind: str) -> Shape:
        model, mesh, rotation = self._model, None, np.zeros(9)
        geom = model.geom(index)
        mujoco.mju_quat2Mat(rotation, geom.quat)
        if kind == "mesh":
            source = model.mesh(geom.dataid[0])
            mesh = (
                model.mesh_vert[source.vertadr[0] :][: source.vertnum[0]],
                model.mesh_face[source.faceadr[0] :][: source.facenum[0]],
            )
        rgba = geom.rgba if geom.matid[0] < 0 else model.mat_rgba[geom.matid[0]]
        red, green, blue = (round(255 * share) for share in np.clip(rgba[:3], 0, 1).tolist())
        body = self.bodies.index(geom.bodyid[0])
        return Shape(
            body, kind, geom.size, geom.pos, rotation.reshape(3, 3), (red, green, blue), mesh
        )

    def mismatch(self, status: Mapping[str, Any]) -> str | None:
        if different := sorted(status.get("joints", self._places).keys() ^ self._places.keys()):
            return (
                f"the runtime has another robot, {status['robot']}: only one of them has a joint "
                f"{different[0]}. Give the robot file that it runs."
            )
        return None

    def measured(self, status: Mapping[str, Any]) -> Floats:
        """Each body's position and quaternion. What was not measured stays as it was."""
        for name, joint in status.get("joints", {}).items():
            if joint["position"] is not None:
                self._data.qpos[self._places[name]] = joint["position"]
        reading = status.get("sensors", {}).get(self._imu, {})
        quaternion = [reading.get(key) for key in ("qw", "qx", "qy", "qz")]
        if self._imu and None not in quaternion and any(quaternion):
            # The IMU's site may be turned, or ride on a torso that bends.
            self._base[3:] = 1, 0, 0, 0
            mujoco.mj_kinematics(self._model, self._data)
            site, on_base = self._model.sensor(own_name(self._imu)).objid[0], np.zeros(4)
            mujoco.mju_mat2Quat(on_base, self._data.site_xmat[site])
            self._base[3:] = rotations.multiply(quaternion, rotations.inverse(on_base.tolist()))
        return self._poses()

    def requested(self, status: Mapping[str, Any]) -> Floats | None:
        """On the base that `measured` has left. None if no joint is asked for a position."""
        targets = {
            self._places[name]: asked["position"]
            for name, joint in status.get("joints", {}).items()
            if (asked := joint.get("requested")) and asked["kp"] and asked["position"] is not None
        }
        if not targets:
            return None
        measured = self._data.qpos.copy()
        self._data.qpos[list(targets)] = list(targets.values())
        poses = self._poses()
        self._data.qpos[:] = measured
        return poses

    def _poses(self) -> Floats:
        mujoco.mj_kinematics(self._model, self._data)
        return np.hstack([self._data.xpos[self.bodies], self._data.xquat[self.bodies]])

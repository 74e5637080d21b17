"""What a robot's twin says of the load on each joint of a recording."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from reflexarc.hil.scene import base_of, build_model, own_name
from reflexarc.models.actuators import skeleton
from reflexarc.models.actuators.logs.log import Notify, spans_where
from reflexarc.models.actuators.runs import Span
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.rotations import gravity

_CLEARANCE_M = 0.015
_ROUND = mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE


class JointLoads:
    """Without a twin, each joint's load is left for the fit to find."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self.is_known = robot, robot.twin is not None
        self.floats, self.hinges = False, list(robot.joints)
        self.imu: str | None = None  # one that tells how a free base moves
        if robot.twin is None:
            self.scene = skeleton.pendulums(dict.fromkeys(robot.joints, skeleton.NO_LOAD))
            return
        try:
            self._model = model = build_model(robot, {})
        except InputError as error:
            raise InputError(
                f"{error}\n  The recording's loads come from that scene. If it has moved, "
                "give the robot file with --robot."
            ) from None
        hinges = skeleton.hinges(model)
        self.hinges = [name for name in robot.joints if name in hinges]
        self._base, free = base_of(model, robot)
        self.floats = free is not None
        self._site = None
        for name in robot.sensors_of("imu")[:1] if self.floats else ():
            site = int(model.sensor(own_name(name)).objid[0])
            if model.body_weldid[model.site_bodyid[site]] == self._base:
                self.imu, self._site = name, site
        self._pose = model.key(robot.twin.keyframe or 0).qpos if model.nkey else model.qpos0
        self.scene = skeleton.skeleton(model, self.hinges, self._pose, frame_site=self._site)

    def fittable(self, notify: Notify) -> list[str]:
        coupled = self._robot.coupled_joints()
        names = [name for name in self.hinges if name not in coupled]
        if left := [name for name in self._robot.joints if name not in names]:
            notify(f"coupled and sliding joints take no model, and are left out: {', '.join(left)}")
        return names

    def stops(self, name: str) -> Span:
        if not self.is_known:
            return self._robot.joints[name].travel
        joint = self._model.joint(name)
        return (joint.range[0], joint.range[1]) if joint.limited[0] else (-math.inf, math.inf)

    def swings(
        self, time_s: Floats, positions: Mapping[str, Floats], orientation: Floats | None
    ) -> list[tuple[list[str], list[Span]]]:
        """Each limb's joints, and when it was clear of a level floor under the lowest point."""
        if orientation is None:
            raise InputError(
                "without an IMU on its base, nothing tells how this robot moved. "
                "Hang it up, and use `reflexarc actuator record`."
            )
        model, limbs = self._model, defaultdict(list)
        for name in self.hinges:
            limbs[self._limb_of(model.joint(name).bodyid[0])].append(name)
        solid = (model.geom_contype | model.geom_conaffinity) > 0
        geoms = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == self._base))
        owners = np.array([self._limb_of(body) for body in model.geom_bodyid[geoms]])
        heights = self._lowest_points(geoms, positions, orientation)
        heights -= heights.min(1, keepdims=True, initial=np.inf)
        clear = heights > _CLEARANCE_M
        return [
            (names, spans_where(time_s, clear[:, owners == limb].all(1)))
            for limb, names in limbs.items()
        ]

    def _limb_of(self, body: int) -> int:
        """The first body that moves against the base, on the way out to this one."""
        model = self._model
        while model.body_weldid[body] != self._base:
            if model.body_weldid[parent := model.body_parentid[body]] == self._base:
                return int(body)
            body = parent
        return int(self._base)

    def _lowest_points(
        self, geoms: Any, positions: Mapping[str, Floats], orientation: Floats
    ) -> Floats:
        model, data = self._model, mujoco.MjData(self._model)
        data.qpos[:] = self._pose
        places = [model.joint(name).qposadr[0] for name in positions]
        centre, half = model.geom_aabb[geoms, :3], model.geom_aabb[geoms, 3:]
        radius = np.isin(model.geom_type[geoms], np.array(_ROUND, int)) * model.geom_size[geoms, 0]
        heights = np.zeros((len(orientation), len(geoms)))
        for i, angles in enumerate(np.array(list(positions.values())).T):
            data.qpos[places] = angles
            mujoco.mj_kinematics(model, data)
            up = -data.site_xmat[self._site].reshape(3, 3) @ gravity(orientation[i].tolist())
            up_in_geom = up @ data.geom_xmat[geoms].reshape(-1, 3, 3)
            extent = (np.abs(up_in_geom) * (half - radius[:, None])).sum(1) + radius
            heights[i] = data.geom_xpos[geoms] @ up + (up_in_geom * centre).sum(1) - extent
        return heights

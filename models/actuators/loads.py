"""What the rest of the rig did to each joint, from MuJoCo's inverse dynamics along a run."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from reflexarc.models.actuators.runs import BaseMotion, Motion, Run
from reflexarc.models.actuators.skeleton import hinges, skeleton
from reflexarc.runtime.hal import Floats

_BASE = "reflexarc/base"
_NUDGE = 1e-5
_LEAST_BLUR_S = 0.004
_BLUR_POINTS = np.linspace(-3, 3, 25)


def welded_scene(run: Run) -> str:
    """The run's scene with only its own joints, and the others where they were on average."""
    model = mujoco.MjModel.from_xml_string(run.scene)
    if len(hinges(model)) == len(run.traces):
        return run.scene
    qpos, times_s = model.qpos0.copy(), np.linspace(run.spans[0][0], run.spans[-1][1], 200)
    for name, motion in run.others.items():
        qpos[model.joint(name).qposadr] = motion.at(times_s).mean()
    gravity = -_base_at(run.base, times_s)[2].mean(0) if run.base else None
    return skeleton(model, run.traces, qpos, gravity)


def outside_torque(run: Run, scene: str, times_s: Floats, offsets: Mapping[str, float]) -> Floats:
    """What its welded `scene` lacks, because other joints and the base did move."""
    if not (run.others or run.base):
        return np.zeros((len(times_s), len(run.traces)))
    alone = dataclasses.replace(run, scene=scene, others={}, base=None)
    whole, welded = (Dynamics(each, times_s, offsets) for each in (run, alone))
    return whole.free_torque() - welded.free_torque()


class Dynamics:
    """Of a run's scene, in its measured states at these times."""

    def __init__(self, run: Run, times_s: Floats, offsets: Mapping[str, float]) -> None:
        model = mujoco.MjModel.from_xml_string(_on_a_ball(run.scene) if run.base else run.scene)
        self._model, self._data, count = model, mujoco.MjData(model), len(times_s)
        self._qpos = qpos = np.tile(model.qpos0, (count, 1))
        self._qvel, self._qacc = qvel, qacc = np.zeros((2, count, model.nv))
        for name, motion in ({n: t.motion for n, t in run.traces.items()} | run.others).items():
            joint = model.joint(name)
            _, qvel[:, joint.dofadr[0]], qacc[:, joint.dofadr[0]] = _derivatives(motion, times_s)
            qpos[:, joint.qposadr[0]] = motion.at(times_s) + offsets.get(name, 0.0)
        self._gravity = np.tile(model.opt.gravity, (count, 1))
        if run.base:  # what an accelerometer feels is gravity, to all that rides with it
            qvel[:, :3], qacc[:, :3], felt = _base_at(run.base, times_s)
            self._gravity = -felt
        self._joints = np.array([model.joint(name).id for name in run.traces])
        self._dofs = model.jnt_dofadr[self._joints]
        self.velocity: Floats = qvel[:, self._dofs]

    def free_torque(self, nudge_position: Any = 0.0, nudge_velocity: Any = 0.0) -> Floats:
        """The torque on each joint that its motor had to cancel."""
        qpos, qvel = self._qpos.copy(), self._qvel.copy()
        qpos[:, self._model.jnt_qposadr[self._joints]] += nudge_position
        qvel[:, self._dofs] += nudge_velocity
        needed = np.zeros_like(qvel)
        for i in self._states(qpos, qvel):
            self._model.opt.gravity[:], self._data.qacc[:] = self._gravity[i], self._qacc[i]
            mujoco.mj_rne(self._model, self._data, 1, needed[i])
        return np.asarray(-needed[:, self._dofs])

    def loads(self) -> tuple[list[Floats], Floats]:
        """The loads, by time and joint, and the inertia matrices. Torques count as driving."""
        model, data, joints, dofs = self._model, self._data, self._joints, self._dofs
        count, bodies = len(self._qpos), model.jnt_bodyid[joints]
        moving, pushed = np.zeros((2, count, model.nv))
        axes, arms = np.zeros((2, count, len(joints), 3))
        matrices, matrix = np.zeros((count, len(dofs), len(dofs))), np.zeros((model.nv, model.nv))
        model.opt.gravity[:], own = 0, np.ix_(dofs, dofs)
        for i in self._states(self._qpos, self._qvel):
            mujoco.mj_rne(model, data, 0, moving[i])
            mujoco.mj_makeM(model, data)
            mujoco.mj_fullM(model, data, matrix)
            matrices[i], pushed[i] = matrix[own], matrix @ self._qacc[i]
            axes[i], arms[i] = data.xaxis[joints], data.subtree_com[bodies] - data.xanchor[joints]
        inertia = matrices.diagonal(axis1=1, axis2=2)
        weights = model.body_subtreemass[bodies, None] * self._gravity[:, None]
        gravity = (np.cross(arms, weights) * axes).sum(-1)
        slope = (np.cross(np.cross(axes, arms), weights) * axes).sum(-1)  # with its own angle
        coriolis = -moving[:, dofs]
        coupling = inertia * self._qacc[:, dofs] - pushed[:, dofs]  # from other joints and the base
        return [inertia, gravity, slope, coriolis, coupling], matrices

    def slopes(self) -> tuple[Floats, Floats]:
        """Of `free_torque`, with each joint's position and velocity: times, torques, joints."""
        here, nudges = self.free_torque(), np.eye(len(self._dofs)) * _NUDGE
        by_position = np.stack([self.free_torque(nudge, 0) - here for nudge in nudges], -1)
        by_velocity = np.stack([self.free_torque(0, nudge) - here for nudge in nudges], -1)
        return by_position / _NUDGE, by_velocity / _NUDGE

    def _states(self, qpos: Floats, qvel: Floats) -> Iterator[int]:
        model, data = self._model, self._data
        for i in range(len(qpos)):
            data.qpos[:], data.qvel[:] = qpos[i], qvel[i]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            yield i


def _on_a_ball(scene: str) -> str:
    root = ElementTree.fromstring(scene)
    (world,) = root.iter("worldbody")
    ball = ElementTree.Element("body")
    ElementTree.SubElement(ball, "joint", name=_BASE, type="ball")
    ball.extend(world)
    world[:] = [ball]
    return ElementTree.tostring(root, "unicode")


def _derivatives(motion: Motion, times_s: Floats) -> tuple[Floats, Floats, Floats]:
    """Of the motion, blurred over about one of its sample periods."""
    blur_s = max(0.7 * float(np.median(np.diff(motion.time_s[:1000]))), _LEAST_BLUR_S)
    bell = np.exp(-(_BLUR_POINTS**2) / 2)
    fit = np.linalg.pinv(np.vander(_BLUR_POINTS * blur_s, 3, True) * np.sqrt(bell)[:, None])
    around = motion.at(times_s + _BLUR_POINTS[:, None] * blur_s)
    value, slope, curve = (fit * np.sqrt(bell)) @ around
    return value, slope, 2 * curve


def _base_at(base: BaseMotion, times_s: Floats) -> tuple[Floats, Floats, Floats]:
    """Angular velocity, angular acceleration and felt acceleration, with a row for each time."""
    turning = np.array([_derivatives(Motion(base.time_s, w), times_s) for w in base[1]])
    felt = np.array([Motion(base.time_s, a).at(times_s) for a in base.acceleration])
    return turning[:, 0].T, turning[:, 1].T, felt.T

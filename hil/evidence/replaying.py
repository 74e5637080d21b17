"""The twin's error on a recording: its commands are played in short windows from measured states.

A robot does not measure its height or its speed over the ground. So a second twin, the puppet, is
led through the measured joint angles and attitude, and its contacts with the floor supply those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from reflexarc.hil.evidence.posing import Poser
from reflexarc.hil.evidence.ticks import Ticks
from reflexarc.hil.twin import Twin
from reflexarc.hil.twin_check import fit_twin
from reflexarc.runtime.clock import VirtualClock, to_ns
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

WINDOW_S = 0.2
SETTLING_S = 0.4  # for the floor's friction to bring the puppet up to speed
_LEAD_S = 0.1  # of commands before a window, which a motor's delay may still hold
_STRINGS_KG_M2, _STRINGS_S = 1e4, 0.01  # the puppet's added inertia, and how soon it catches up
_LONGEST_HOLE = 3.5  # in ticks


@dataclass
class Window:
    """Rows are ticks, and columns the robot's joints. NaN marks a joint that was off or silent."""

    time_s: Floats
    measured: Floats
    simulated: Floats
    start: Floats

    @property
    def error(self) -> Floats:
        mean: Floats = np.abs(self.simulated - self.measured).mean(0)
        return mean

    @property
    def stay_put(self) -> Floats:
        mean: Floats = np.abs(self.start - self.measured).mean(0)
        return mean


class _Stretch:
    """Ticks at one steady rate, with joints in the twin's order, and what lies between them."""

    def __init__(self, ticks: Ticks, order: list[int]) -> None:
        self.ticks, self.period_s = ticks, float(np.median(np.diff(ticks.time_s)))
        self.position, self.velocity = ticks.position[:, order], ticks.velocity[:, order]
        self.sample_s, self.is_on = ticks.sample_s[:, order], ticks.enabled[:, order] > 0
        self.commands = np.nan_to_num(ticks.applied[:, :, order])
        # Latency runs from the oldest sample to the last delivery. Beside the loop it spans ticks.
        delivered_s = np.fmin.reduce(ticks.sample_s, axis=1) + ticks.latency_ms / 1e3
        on_wire_s = delivered_s - ticks.sent_s
        on_wire_s = on_wire_s[(on_wire_s >= 0) & (on_wire_s < self.period_s)]
        self.arrival_s = ticks.sent_s + (np.median(on_wire_s) if len(on_wire_s) else 0)
        self.is_heard = np.isfinite(self.position + self.velocity) & (
            ticks.time_s[:, None] - self.sample_s < _LONGEST_HOLE * self.period_s
        )
        # The moment that each tick's joint samples are of, and each joint's angle just then.
        heard_s = np.where(self.is_heard, self.sample_s, ticks.time_s[:, None])
        self.time_s: Floats = np.maximum.accumulate(np.median(heard_s, axis=1))
        self.aligned = self.position + self.velocity * (self.time_s[:, None] - heard_s)

    def imu_at(self, tick: int) -> Floats:
        imu: Floats = self.ticks.imu[tick].copy()
        late_s = self.time_s[tick] - self.ticks.imu_s[tick]
        if np.isfinite(imu[:7].sum() + late_s) and imu[:4].any():
            mujoco.mju_quatIntegrate(imu[:4], imu[4:7], late_s)
        return imu

    def windows(self, settling_s: float) -> Iterator[slice]:
        """Each begins with the tick that gives its starting state."""
        size, steps = max(round(WINDOW_S / self.period_s), 1), np.diff(self.ticks.time_s)
        lead = int(np.ceil(settling_s / self.period_s))
        for first in range(lead, len(self.time_s) - size, size):
            if steps[first - lead : first + size].max() < _LONGEST_HOLE * self.period_s:
                yield slice(first, first + size + 1)


class Replayer:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self.twin = Twin(robot, VirtualClock())
        self.poser = Poser(self.twin, robot)
        self._puppet: Poser | None = None
        if self.twin.floats and robot.sensors_of("imu"):
            self._puppet = Poser(puppet := Twin(robot, VirtualClock(), actuators={}), robot)
            self._led = np.r_[
                puppet.velocity_index, np.arange(puppet.model.nv)[puppet.base_dofs][3:]
            ]
            puppet.model.dof_armature[self._led] = _STRINGS_KG_M2

    def replay(self, stretches: Sequence[Ticks], recorded: Robot) -> list[Window]:
        order = [list(recorded.joints).index(name) for name in self.robot.joints]
        return [w for ticks in stretches for w in self._best_way(_Stretch(ticks, order))]

    def _best_way(self, stretch: _Stretch) -> list[Window]:
        """No recording says whether the robot stood or hung, so its first windows decide."""
        kp, kd = stretch.commands[:, 2:4].max(0)
        fit_twin(self.twin, self.robot, kp, kd, to_ns(stretch.period_s))
        spans = list(stretch.windows(SETTLING_S if self._puppet else _LEAD_S))
        ways: list[Floats | None] = [None]
        if (
            spans
            and self._puppet
            and (bases := self._lead_puppet(self._puppet, stretch)) is not None
        ):
            ways.append(bases)

        def trial(bases: Floats | None) -> float:
            return sum(np.nansum(self._play(stretch, span, bases).error) for span in spans[::4])

        best = min(ways, key=trial) if len(ways) > 1 else None
        return [self._play(stretch, span, best) for span in spans]

    def _lead_puppet(self, poser: Poser, stretch: _Stretch) -> Floats | None:
        """At each tick, the base's height and its velocity."""
        twin, model, data, led = poser.twin, poser.twin.model, poser.twin.data, self._led
        step_s = model.opt.timestep = min(self.twin.model.opt.timestep, _STRINGS_S / 2)
        mujoco.mj_resetData(model, data)
        poses, speeds = [], []
        for tick in reversed(range(len(stretch.time_s))):
            if not poser.pose(stretch.aligned[tick], stretch.velocity[tick], stretch.imu_at(tick)):
                return None
            poses.append(twin.qpos.copy())
            speeds.append(twin.qvel[led])
        poses, speeds = poses[::-1], speeds[::-1]
        poser.put_on_floor()
        bases, ahead, now_s = np.zeros((len(poses), 4)), np.zeros(model.nv), stretch.time_s[0]
        for tick, due_s in enumerate(stretch.time_s):
            for left in range(round((due_s - now_s) / step_s), 0, -1):
                # The cubic that arrives at the measured pose with the measured speed.
                left_s = max(left * step_s, _STRINGS_S)
                mujoco.mj_differentiatePos(model, ahead, left_s, twin.qpos, poses[tick])
                mean = ahead[led] + speeds[tick] * (1 - left * step_s / left_s)
                push = (6 * mean - 4 * twin.qvel[led] - 2 * speeds[tick]) / left_s
                data.qfrc_applied[led] = _STRINGS_KG_M2 * push
                mujoco.mj_step(model, data)
                now_s += step_s
            bases[tick] = twin.base_pose[2], *twin.base_velocity[:3]
        return None if twin.has_diverged else bases

    def _play(self, stretch: _Stretch, span: slice, bases: Floats | None) -> Window:
        twin, first, step_s = self.twin, span.start, self.twin.model.opt.timestep
        start_s, lead = stretch.time_s[first], round(_LEAD_S / step_s) * bool(self.twin.modelled)
        steps = int(np.ceil((stretch.time_s[span.stop - 1] - start_s) / step_s)) + 1
        middles_s = start_s + (np.arange(-lead, steps) + 0.5) * step_s
        in_force = np.maximum(np.searchsorted(stretch.arrival_s, middles_s) - 1, 0).tolist()
        angles, told = np.zeros((steps + 1, len(twin.position_index))), None
        mujoco.mj_resetData(twin.model, twin.data)
        for step, tick in enumerate(in_force, -lead):
            if tick != told:
                twin.drive(slice(angles.shape[1]), *stretch.commands[told := tick])
                for joint in np.flatnonzero(~stretch.is_on[tick]).tolist():
                    twin.switch_off(joint)
            if step == 0:
                self._place(stretch, first, bases)
                angles[0] = twin.qpos[twin.position_index]
            if twin.modelled:
                twin.modelled.pass_commands_on() if step < 0 else twin.modelled.step()
            else:
                mujoco.mj_step(twin.model, twin.data)
            angles[max(step + 1, 0)] = twin.qpos[twin.position_index]
        later, times_s = slice(first + 1, span.stop), start_s + np.arange(steps + 1) * step_s
        pairs = zip(stretch.sample_s[later].T, angles.T, strict=True)
        simulated = np.array([np.interp(at_s, times_s, angle) for at_s, angle in pairs]).T
        usable = (stretch.is_on & stretch.is_heard)[span].all(0) & (not twin.has_diverged)
        measured = np.where(usable, stretch.position[later], np.nan)
        return Window(stretch.time_s[later], measured, simulated, stretch.aligned[first])

    def _place(self, stretch: _Stretch, tick: int, bases: Floats | None) -> None:
        twin = self.twin
        self.poser.pose(stretch.aligned[tick], stretch.velocity[tick], stretch.imu_at(tick))
        if twin.floats:
            twin.set_gantry(bases is None)
            if bases is None:
                self.poser.lift()
            else:
                twin.base_pose[2], twin.base_velocity[:3] = bases[tick, 0], bases[tick, 1:]
        if twin.modelled:
            twin.modelled.restart()
        else:  # a scene made for a GPU counts on its solver starting from the last step
            for _ in range(3):
                mujoco.mj_forward(twin.model, twin.data)
                twin.data.qacc_warmstart[:] = twin.data.qacc


def by_joint(names: Sequence[str], windows: Sequence[Window]) -> dict[str, dict[str, Any]]:
    """Joints with no window are left out. `stay_put_mrad` is the error of foreseeing no motion."""
    errors = np.array([(w.error, w.stay_put) for w in windows]).reshape(-1, 2, len(names))
    found = {}
    for name, pairs in zip(names, errors.transpose(2, 0, 1), strict=True):
        if len(pairs := pairs[np.isfinite(pairs).all(1)]):
            mae, stay_put = (round(float(mean) * 1e3, 2) for mean in pairs.mean(0))
            found[name] = {"mae_mrad": mae, "stay_put_mrad": stay_put, "windows": len(pairs)}
    return found

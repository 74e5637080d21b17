"""A robot does not measure its height or its speed over the ground. So a twin is led through the
measured joint angles and attitude, and its contacts with the floor supply those.
"""

import mujoco
import numpy as np

from reflexarc.hil.evidence.posing import Poser
from reflexarc.hil.evidence.segment import Segment
from reflexarc.hil.twin import Twin
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

SETTLING_S = 0.4  # for the floor's friction to bring the twin up to speed
_INERTIA_KG_M2 = 1e4  # added to what is led, so that contacts cannot deflect it
_CATCH_UP_S = 0.01


class GuidedTwin:
    """For a robot with a free base and an IMU."""

    def __init__(self, robot: Robot) -> None:
        self._poser = Poser(twin := Twin(robot, VirtualClock(), actuators={}), robot)
        self._led = np.r_[twin.velocity_index, np.arange(twin.model.nv)[twin.base_dofs][3:]]
        twin.model.dof_armature[self._led] = _INERTIA_KG_M2

    def base_motion(self, segment: Segment, longest_step_s: float) -> Floats | None:
        """At each tick, the base's height and its velocity."""
        poser, twin, led = self._poser, self._poser.twin, self._led
        model, data = twin.model, twin.data
        step_s = model.opt.timestep = min(longest_step_s, _CATCH_UP_S / 2)
        mujoco.mj_resetData(model, data)
        poses, speeds = [], []
        for tick in reversed(range(len(segment.time_s))):
            if not poser.pose(segment.aligned[tick], segment.velocity[tick], segment.imu_at(tick)):
                return None
            poses.append(twin.qpos.copy())
            speeds.append(twin.qvel[led])
        poses, speeds = poses[::-1], speeds[::-1]
        poser.put_on_floor()
        bases, ahead, now_s = np.zeros((len(poses), 4)), np.zeros(model.nv), segment.time_s[0]
        for tick, due_s in enumerate(segment.time_s):
            for left in range(round((due_s - now_s) / step_s), 0, -1):
                # The cubic that arrives at the measured pose with the measured speed.
                left_s = max(left * step_s, _CATCH_UP_S)
                mujoco.mj_differentiatePos(model, ahead, left_s, twin.qpos, poses[tick])
                mean = ahead[led] + speeds[tick] * (1 - left * step_s / left_s)
                push = (6 * mean - 4 * twin.qvel[led] - 2 * speeds[tick]) / left_s
                data.qfrc_applied[led] = _INERTIA_KG_M2 * push
                mujoco.mj_step(model, data)
                now_s += step_s
            bases[tick] = twin.base_pose[2], *twin.base_velocity[:3]
        return None if twin.has_diverged else bases

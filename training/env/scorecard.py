"""When an episode is over, and whether the gate would have passed it."""

import math
from typing import Any

import numpy as np

from reflexarc.hil.gate.arena import Arena
from reflexarc.hil.gate.judge import progress, shortfall
from reflexarc.hil.odometer import FALLEN_TILT_RAD
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.hal import Floats
from reflexarc.training.env.motion import Motion, squares


class Scorecard:
    def __init__(self, arena: Arena, count: int, start_height_m: float | None) -> None:
        robot, self._criteria, self._start_height_m = arena.robot, arena.criteria, start_height_m
        guarded_rad = min(robot.safety.max_tilt_rad, arena.policy.max_tilt_rad or math.inf)
        self._guarded_rad = guarded_rad if robot.sensors_of("imu") else math.inf
        margins = each_joints(robot, "overtravel_rad") * np.array([[-1], [1]])
        self._travel = np.array([joint.travel for joint in robot.joints.values()]).T + margins
        self._sums, self._tilt_rad = np.zeros((count, 7)), np.zeros(count)
        self._joint_squares = np.zeros((count, len(robot.joints)))

    def clear(self, index: int) -> None:
        self._sums[index] = self._tilt_rad[index] = self._joint_squares[index] = 0

    def add(self, motion: Motion, requests: Floats, reward: Floats) -> Any:
        """Returns which robots have fallen, or gone where the loop would stop them."""
        wanted, moving = motion.wanted[:, :2], motion.velocity[:, :2]
        self._sums += np.column_stack(
            [
                *(np.ones(len(reward)), reward, motion.limited > 0),
                *((wanted * moving).sum(axis=1), squares(wanted), np.sqrt(squares(wanted))),
                motion.off_command()[0] * ("vx" in motion.command),
            ]
        )
        self._joint_squares += (
            (requests[:, 0] - motion.joint_position) * (requests[:, 2] > 0)
        ) ** 2
        tilt_rad, (low, high) = np.arccos(-motion.gravity[:, 2].clip(-1, 1)), self._travel
        np.maximum(self._tilt_rad, tilt_rad, out=self._tilt_rad)
        failed = ((motion.joint_position < low) | (motion.joint_position > high)).any(axis=1)
        if self._start_height_m is not None and not self._criteria.may_fall:
            failed |= (tilt_rad > FALLEN_TILT_RAD) | (motion.height_m < self._start_height_m / 2)
        return failed | (tilt_rad > self._guarded_rad)

    def result(self, index: int, failed: bool) -> dict[str, Any]:
        steps, *sums = self._sums[index].tolist()
        reward, limited, along, asked, speed, error = (total / steps for total in sums)
        measures = {
            "fell": failed,
            "progress": progress(along, asked),
            "asked_mps": speed,
            "tracking_error_mps": error,
            "joint_error_rad": math.sqrt(self._joint_squares[index].max() / steps),
            "tilt_rad": float(self._tilt_rad[index]),
            "limited_share": limited,
        }
        passed = not failed and shortfall(measures, self._criteria) is None
        return {"passed": passed, "steps": int(steps), "mean_reward": reward, **measures}

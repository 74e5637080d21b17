"""A policy's own conditions for taking the robot."""

import numpy as np

from reflexarc.runtime.hal import Problem
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.safety import guards


def against_starting(pipeline: Pipeline) -> Problem | None:
    return too_tilted(pipeline, pipeline.policy.start.max_tilt_rad) or _too_fast(pipeline)


def too_tilted(pipeline: Pipeline, max_tilt_rad: float) -> Problem | None:
    for name in pipeline.robot.sensors_of("imu")[:1]:
        return guards.tilt(name, pipeline.state, lambda: max_tilt_rad)(0)
    return None


def _too_fast(pipeline: Pipeline) -> Problem | None:
    speeds, limit = np.abs(pipeline.state.velocity), pipeline.policy.start.max_speed_rad_s
    if limit is None or speeds.max() <= limit:
        return None
    name = list(pipeline.robot.joints)[speeds.argmax()]
    message = f"{name} moves at {speeds.max():.2f} rad/s; the policy allows {limit:g}"
    return Problem("speed", name, message)

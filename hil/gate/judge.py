"""Whether an episode passes, by the twin's own state."""

import math
from typing import Any

import numpy as np

from reflexarc.hil.gate.settings import Criteria
from reflexarc.hil.twin import Twin
from reflexarc.runtime import rotations
from reflexarc.runtime.loop import Loop

_LEAST_SPEED_M_S = 0.1  # many policies rightly stand still below it
_ASTRAY_M_S = 0.3


class Judge:
    def __init__(self, loop: Loop, twin: Twin) -> None:
        self._loop, self._twin = loop, twin
        names = [command.name for command in loop.controller.chosen.pipeline.policy.commands]
        self._speeds = [names.index(n) for n in ("vx", "vy") if n in names and "vx" in names]
        self._ticks = self._limited = 0
        self._along = self._asked = self._speed = self._tilt_rad = 0.0
        self._squares = np.zeros(len(loop.robot.joints))

    def after_tick(self) -> None:
        twin, gate = self._twin, self._loop.core.output
        self._ticks += 1
        self._limited += bool(gate.limiter.acted.any())
        position, _, kp = gate.requested.values[:3]
        self._squares += ((position - twin.qpos[twin.position_index]) * (kp > 0)) ** 2
        if twin.floats:
            attitude = twin.base_pose[3:].tolist()
            self._tilt_rad = max(self._tilt_rad, rotations.tilt(attitude))
            moving = rotations.rotate(rotations.inverse(attitude), twin.base_velocity[:3].tolist())
            wanted = self._loop.controller.chosen.pipeline.command[self._speeds].tolist()
            self._along += sum(a * b for a, b in zip(moving, wanted, strict=False))
            self._asked += sum(b * b for b in wanted)
            self._speed += math.hypot(*wanted)

    def measures(self) -> dict[str, Any]:
        ticks = self._ticks or 1
        return {
            "progress": progress(self._along / ticks, self._asked / ticks),
            "asked_mps": round(self._speed / ticks, 4),
            "joint_error_rad": round(math.sqrt(self._squares.max() / ticks), 5),
            "tilt_rad": round(self._tilt_rad, 4),
            "limited_share": round(self._limited / ticks, 4),
        }


def progress(along: float, asked: float) -> float | None:
    """From the means of the velocity times the command, and of the command squared."""
    return round(along / asked, 4) if asked >= _LEAST_SPEED_M_S**2 else None


def shortfall(measures: dict[str, Any], criteria: Criteria) -> str | None:
    if measures["fell"] and not criteria.may_fall:
        return "it fell"
    if (progress := measures["progress"]) is not None and progress < criteria.min_progress:
        return f"it made {progress:.1%} of the speed asked for"
    error_mps = measures["tracking_error_mps"] or 0
    if not criteria.max_tracking_error_mps and error_mps > measures["asked_mps"] + _ASTRAY_M_S:
        return f"it is {error_mps:.2f} m/s off its command, much worse than standing still"
    for key in ("tracking_error_mps", "joint_error_rad", "tilt_rad", "limited_share"):
        if (most := getattr(criteria, f"max_{key}")) is not None and (measures[key] or 0) > most:
            return f"its {key} is {measures[key]:.3g}, and {most:g} is allowed"
    return None

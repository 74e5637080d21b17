"""How a run went, by the twin's own state and not by what the robot sensed."""

import math
from typing import Any, TypedDict

from reflexarc.hil.twin import Twin
from reflexarc.runtime import rotations

FALLEN_TILT_RAD = math.radians(60)


class Outcome(TypedDict):
    fell: bool | None
    distance_m: float | None
    tracking_error_mps: float | None


def has_fallen(tilt_rad: Any, height_m: Any, start_height_m: Any) -> Any:
    """For numbers, or for arrays of them."""
    return (tilt_rad > FALLEN_TILT_RAD) | (height_m < start_height_m / 2)


class Odometer:
    def __init__(self, twin: Twin) -> None:
        twin.sync()
        self._twin = twin
        self._start = self._end = twin.base_pose[:3].tolist()
        self.fell = False
        self._error_sum, self._samples = 0.0, 0

    def sample(self, wanted_velocity: tuple[float, float] | None) -> None:
        twin = self._twin
        if not twin.floats:
            return
        twin.sync()
        self._end, orientation = twin.base_pose[:3].tolist(), twin.base_pose[3:].tolist()
        self.fell |= has_fallen(rotations.tilt(orientation), self._end[2], self._start[2])
        if wanted_velocity is not None:
            velocity = rotations.rotate(
                rotations.inverse(orientation), twin.base_velocity[:3].tolist()
            )
            self._error_sum += math.dist(velocity[:2], wanted_velocity)
            self._samples += 1

    def outcome(self) -> Outcome:
        return {
            "fell": self.fell,
            "distance_m": round(math.dist(self._start[:2], self._end[:2]), 4),
            "tracking_error_mps": round(self._error_sum / self._samples, 4)
            if self._samples
            else None,
        }

"""Each joint's ramp speed and tolerances. The defaults suit a hinge, and shrink with the travel."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime.files.robot import Joint, Robot, Safety

_LARGEST_SLIDE_SCALE = 0.25  # so a rail of any length ramps at 0.25 m/s or less
_NARROW_TRAVEL = 0.5  # few hinges have less, and many slides that do not say so
_QUICKEST_TRAVEL_S = 2.0
_RAMP_SHARE = 0.75  # of the speed limit


class Margins(NamedTuple):
    scale: float  # the distance that counts for this joint as a radian does for a usual hinge
    ramp_rad_s: float
    end_zone_rad: float
    overtravel_rad: float
    max_tracking_error_rad: float


def margins_of(joint: Joint, safety: Safety) -> Margins:
    travel = joint.travel[1] - joint.travel[0]
    if joint.sliding:
        scale = min(travel / math.pi, _LARGEST_SLIDE_SCALE)
    else:
        scale = min(travel / _NARROW_TRAVEL, 1.0)

    def scaled(key: str) -> float:
        """A value in [safety] may be meant for the hinges, so it cannot loosen a slide's."""
        shared: float = getattr(safety, key)
        return shared if scale == 1 else min(shared, scale * Safety.model_fields[key].default)

    ramp = scaled("ramp_rad_s")
    if "ramp_rad_s" not in safety.model_fields_set:
        ramp = min(ramp, travel / _QUICKEST_TRAVEL_S)
    return Margins(
        scale,
        min(joint.ramp_rad_s or ramp, _RAMP_SHARE * joint.max_velocity_rad_s),
        min(joint.end_zone_rad or scaled("end_zone_rad"), travel / 2),
        joint.overtravel_rad or scaled("overtravel_rad"),
        joint.max_tracking_error_rad or scale,
    )


def each_joints(robot: Robot, margin: str) -> NDArray[np.float64]:
    """One of the `Margins`, for all the joints."""
    return np.array([getattr(margins_of(j, robot.safety), margin) for j in robot.joints.values()])

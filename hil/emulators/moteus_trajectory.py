"""How a moteus moves its aim towards a target. Units are turns, and no limit is an infinite one."""

import math
from typing import NamedTuple


class Aim(NamedTuple):
    position: float  # as a target, NaN asks only for the velocity
    velocity: float


class Limits(NamedTuple):
    """Old firmware computes with negative ones as they are, and so does this."""

    velocity: float
    acceleration: float


NO_LIMITS = Limits(math.inf, math.inf)


def advanced(aim: Aim, target: Aim, limits: Limits, step_s: float) -> Aim:
    wanted = max(min(target.velocity, limits.velocity), -limits.velocity)
    most, left = limits.acceleration * step_s, target.position - aim.position
    if math.isfinite(left) and limits != NO_LIMITS:
        if abs(aim.velocity) > limits.velocity:  # it slows down first, and so never starts
            wanted, most = 0.0, abs(most)
        else:
            wanted = math.copysign(_approach_speed(abs(left), wanted, limits, step_s), left)
    change = wanted - aim.velocity
    velocity = aim.velocity + min(abs(change), most) * math.copysign(1, change)
    return Aim(aim.position + velocity * step_s, velocity)


def _approach_speed(distance: float, final: float, limits: Limits, step_s: float) -> float:
    """As fast as still lets it arrive at the `final` speed."""
    speed, acceleration = min(distance / step_s, limits.velocity), limits.acceleration
    if math.isinf(acceleration):
        return speed
    braking = math.sqrt(final**2 + 2 * abs(acceleration) * distance) - acceleration * step_s / 2
    return min(max(braking, 0), speed)

"""The small network that corrects the physics, for numpy and JAX alike.

Two things keep it safe where it was not trained: its outputs are bounded, and it fades out beyond
the range that each input had in the data.
"""

from typing import Any, NamedTuple

from reflexarc.models.actuators.physics import LEAST_FRICTION_NM

OUTPUTS = 3
PERIOD_S = 0.004  # its outputs stand for this long
LOOK_BACK_S = 0.02
INPUTS = (
    "motor_nm",
    "load_nm",
    "velocity_rad_s",
    "direction",
    "target_change_rad",
    "torque_change_nm",
    "asked_nm",
    "on",
)
FADE = 0.25  # of an input's range: how far beyond it the network has no say any more
_CREEP_RAD_S = 0.1
_MOST_LOG_FACTOR, _FRICTION_SHARE = 2.0, 0.25


class Network(NamedTuple):
    layers: Any  # pairs of weights and biases
    ranges: Any  # for each input, the largest magnitude in the data
    most_torque_nm: Any


class Correction(NamedTuple):
    torque_nm: Any = 0.0
    friction_factor: Any = 1.0
    friction_nm: Any = 0.0
    trust: Any = 0.0  # from 0 to 1


def inputs(
    xp: Any, motor: Any, load: Any, velocity: Any, changes: Any, asked: Any, on: Any
) -> list[Any]:
    """`changes` are those of the position target and the feed-forward torque."""
    return [motor, load, velocity, xp.tanh(velocity / _CREEP_RAD_S), *changes, asked, on]


def correction(xp: Any, network: Network, given: Any, allowed: Any = 1) -> Correction:
    """`given` has a row for each input, and a column for each joint or window."""
    scaled = given / network.ranges[:, None]
    trust = xp.minimum(xp.maximum((1 + FADE - xp.abs(scaled).max(0)) / FADE, 0), allowed)
    values = scaled
    for weights, biases in network.layers:
        values = xp.tanh(weights @ values + biases[:, None])
    (torque, log_factor, friction), on = values * trust, given[-1]
    factor, most_nm = xp.exp(log_factor * _MOST_LOG_FACTOR), network.most_torque_nm
    return Correction(torque * most_nm * on, factor, friction * most_nm * _FRICTION_SHARE, trust)


def corrected_friction(xp: Any, friction: Any, by: Correction) -> Any:
    return xp.maximum(friction * by.friction_factor + by.friction_nm, LEAST_FRICTION_NM)

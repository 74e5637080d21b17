"""The torque that each joint used to need for a motion, and how what it needs now differs.

A plain tracking error would not do: it changes more with the command than with the friction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.drift.motion import SHIFT_MS, Samples
from reflexarc.runtime.hal import Floats

WINDOW_S, LATE_WINDOW_S = 20, 15
FREEDOM = 4.0  # of the errors' Student distribution: a foot's landing is an outlier
_ROUNDS, _MOST_SURPRISE = 8, 25
Network = Sequence[Floats]  # weights and biases of three layers, and a linear bypass


def shapes(inputs: int, hidden: int, joints: int) -> list[tuple[int, ...]]:
    out = 2 * joints
    return [
        (inputs, hidden),
        (hidden,),
        (hidden, hidden),
        (hidden,),
        (hidden, out),
        (out,),
        (inputs, out),
    ]


def layers(network: Network, inputs: Floats) -> tuple[Floats, Floats, Floats]:
    """The last has each joint's torque, and then the logarithm of its uncertainty."""
    first = np.tanh(inputs @ network[0] + network[1])
    second = np.tanh(first @ network[2] + network[3])
    return first, second, second @ network[4] + network[5] + inputs @ network[6]


class Errors(NamedTuple):
    """A row for each step, and a column for each joint."""

    excess: Floats  # of the torque over what it used to be
    spread: Floats  # what that used to be in such a motion
    sliding: Floats
    if_late: Floats


class TorqueModel(NamedTuple):
    motion: Floats  # rows of mean and scale
    torque: Floats  # likewise
    networks: Sequence[Network]

    def errors(self, samples: Samples) -> Errors:
        inputs = (samples.motion - self.motion[0]) / self.motion[1]
        outputs = np.mean([layers(network, inputs)[-1] for network in self.networks], axis=0)
        torque, log_spread = np.hsplit(outputs, 2)
        excess = samples.torque - self.torque[0] - self.torque[1] * torque
        spread = self.torque[1] * np.exp(log_spread.clip(-8, 8))
        return Errors(excess, spread, samples.sliding, samples.if_late)


def joined(parts: Sequence[Errors]) -> Errors:
    return Errors(*map(np.vstack, zip(*parts, strict=True)))


def _slope(errors: Errors, cause: Floats) -> Floats:
    """Of the excess over its cause, with little weight on steps that neither explains."""
    slope = np.zeros(cause.shape[1])
    for _ in range(_ROUNDS):
        weighted = cause / (FREEDOM * errors.spread**2 + (errors.excess - slope * cause) ** 2)
        # The 1 keeps it near zero where the steps say nothing, as when a joint stands still.
        slope = (weighted * errors.excess).sum(axis=0) / (1 + (weighted * cause).sum(axis=0))
    return slope


def doubting_odd_steps(errors: Errors) -> Errors:
    """Where the other joints fit badly too, the motion is new, and the joint is not to blame."""
    surprise = np.minimum(np.square(errors.excess / errors.spread), _MOST_SURPRISE)
    others = (surprise.sum(axis=1, keepdims=True) - surprise) / max(surprise.shape[1] - 1, 1)
    return errors._replace(spread=errors.spread * np.maximum(others, 1))


def added_friction_nm(errors: Errors) -> Floats:
    return _slope(errors, errors.sliding)


def added_delay_ms(errors: Errors) -> Floats:
    """Steps at rest are fitted so closely that they would outvote the ones that show a delay."""
    cause = errors.if_late * (np.abs(errors.sliding) > 0.5)
    usual = np.sqrt(np.square(errors.if_late).mean(axis=0))
    coarse = errors._replace(spread=np.maximum(errors.spread, usual / 2))
    return _slope(coarse, cause) * SHIFT_MS


def misfit(errors: Errors) -> Floats:
    """About 0.7 while the joint behaves as it did."""
    median: Floats = np.median(np.abs(errors.excess) / errors.spread, axis=0)
    return median

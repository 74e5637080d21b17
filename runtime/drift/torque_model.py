"""The torque that each joint used to need for a motion, and how what it needs now differs.

A plain tracking error would not do: it changes more with the command than with the friction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reflexarc.runtime.drift.motion import SHIFT_MS, Samples
from reflexarc.runtime.hal import Floats

FREEDOM = 4.0  # of the errors' Student distribution: a foot's landing is an outlier
_LEAST_SLIDING = 0.05  # of the time
_WORSE_FIT, _UNKNOWN = 1.2, 1e9
_ROUNDS, _MOST_SURPRISE = 4, 25
_OFFSET_STEPS = 20  # an offset that all steps share is as likely as the mean error of this many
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


def forward(network: Network, inputs: Floats) -> Any:
    """Each joint's torque, and then the logarithm of its uncertainty."""
    hidden = np.tanh(np.tanh(inputs @ network[0] + network[1]) @ network[2] + network[3])
    return hidden @ network[4] + network[5] + inputs @ network[6]


class Errors(NamedTuple):
    """A row for each step, and a column for each joint."""

    excess: Floats  # of the torque over what it used to be
    spread: Floats  # how far off the model used to be in such a motion
    dissent: Floats  # how far each network is from their mean, along a third axis
    sliding: Floats
    if_late: Floats


class Estimate(NamedTuple):
    """A value for each joint."""

    value: Floats
    uncertainty: Floats  # its standard error


class TorqueModel(NamedTuple):
    motion: Floats  # rows of mean and scale
    torque: Floats  # likewise
    networks: Sequence[Network]

    def errors(self, samples: Samples) -> Errors:
        inputs = (samples.motion - self.motion[0]) / self.motion[1]
        outputs = np.stack([forward(network, inputs) for network in self.networks], axis=2)
        torques, log_spreads = np.hsplit(outputs, 2)
        mean = torques.mean(axis=2)
        excess = samples.torque - self.torque[0] - self.torque[1] * mean
        spread = self.torque[1] * np.exp(log_spreads.mean(axis=2).clip(-8, 8))
        dissent = self.torque[1][:, None] * (torques - mean[..., None])
        return Errors(excess, spread, dissent, samples.sliding, samples.if_late)


def joined(parts: Sequence[Errors]) -> Errors:
    return Errors(*map(np.vstack, zip(*parts, strict=True)))


def added_friction_nm(errors: Errors) -> Estimate:
    """It is unknown for a joint that stands, which can hold any torque up to its friction."""
    moves = np.square(errors.sliding).mean(axis=0) > _LEAST_SLIDING
    return _slope(errors, errors.sliding * moves)


def added_delay_ms(errors: Errors) -> Estimate:
    """Steps at rest are fitted so closely that they would outvote the ones that show a delay."""
    cause = errors.if_late * (np.abs(errors.sliding) > 0.5) / SHIFT_MS
    usual = np.sqrt(np.square(errors.if_late).mean(axis=0))
    return _slope(errors._replace(spread=np.maximum(errors.spread, usual / 2)), cause)


def friction_and_delay(errors: Errors) -> tuple[Estimate, Estimate]:
    """A large change of either resembles the other, so one that fits clearly worse is unknown."""
    friction, delay = added_friction_nm(errors), added_delay_ms(errors)
    effects = np.array([friction.value * errors.sliding, delay.value * errors.if_late / SHIFT_MS])
    leftover = (np.abs(errors.excess - effects) / errors.spread).mean(axis=1)
    unknown = np.where(leftover > _WORSE_FIT * leftover.min(axis=0), _UNKNOWN, 0)
    return (
        Estimate(friction.value, friction.uncertainty + unknown[0]),
        Estimate(delay.value, delay.uncertainty + unknown[1]),
    )


def misfit(errors: Errors) -> Floats:
    """About 0.7 while the joint behaves as it did."""
    median: Floats = np.median(np.abs(errors.excess) / errors.spread, axis=0)
    return median


def doubting(errors: Errors, factor: float) -> Errors:
    """With a spread of at least `factor` times the networks' disagreement."""
    return errors._replace(spread=np.maximum(errors.spread, factor * _scatter(errors.dissent)))


def _slope(errors: Errors, cause: Floats) -> Estimate:
    """A robust regression of the excess on its cause.

    In a motion that the baseline saw little of, the model is wrong in the same way at every step,
    so the scatter of the steps understates the uncertainty. Two things reveal such a motion: the
    networks give different slopes, and the robot as a whole fits badly.
    """
    excess, variance = errors.excess, np.square(errors.spread)
    slope = offset = np.zeros(cause.shape[1])
    for _ in range(_ROUNDS):
        weights = (FREEDOM + 1) / (FREEDOM * variance + np.square(excess - offset - slope * cause))
        total = weights.sum(axis=0) * (1 + _OFFSET_STEPS / len(weights))
        influence = weights * (cause - (weights * cause).sum(axis=0) / total)
        information = (influence * cause).sum(axis=0) + 1e-6  # a joint may stand still
        slope = (influence * excess).sum(axis=0) / information
        offset = (weights * (excess - slope * cause)).sum(axis=0) / total
    surprise = np.minimum(np.square(excess - slope * cause) / variance, _MOST_SURPRISE).mean()
    of_steps = max(surprise, 1) / np.sqrt(information)
    of_model = _scatter(np.einsum("sj,sjn->jn", influence, errors.dissent)) / information
    return Estimate(slope, np.hypot(of_steps, of_model))


def _scatter(dissent: Floats) -> Floats:
    """The networks' standard deviation. It is zero for a single one."""
    scatter: Floats = np.sqrt(np.square(dissent).sum(axis=-1) / max(dissent.shape[-1] - 1, 1))
    return scatter

"""Page's cumulative sum: evidence of a lasting change, from one estimate each second."""

import numpy as np

from reflexarc.runtime.drift.torque_model import Estimate
from reflexarc.runtime.hal import Floats

_ONSET = 0.6  # of the limit: a larger estimate speaks for a change, and a smaller one against it
_ENOUGH = 1.7  # for a warning. A second adds 1 at most, so that none decides alone.
_GROSS = 4  # times the onset: a greater change alters the motion, and may be less certain
_MEMORY_S = 30  # so that hours of doubtful seconds do not add up
_DIRECTIONS = np.array([[1.0], [-1.0]])


class Cusum:
    """For each joint, a sum for a rise and one for a fall."""

    def __init__(self, limit: Floats) -> None:
        self._onset = _ONSET * limit
        self.reset()

    def reset(self) -> None:
        self._sums, self._sizes = np.zeros((2, 2, len(self._onset)))

    def add(self, estimate: Estimate, discount: float) -> None:
        """A second weighs the more, the better it can tell the change from none. It votes with
        its estimate less `discount` standard errors.
        """
        size = np.maximum(self._onset, np.abs(estimate.value) / _GROSS)
        weight = 1 / (1 + np.square(2 * estimate.uncertainty / size))
        values = _DIRECTIONS * estimate.value
        assured = values - discount * estimate.uncertainty
        votes = weight * (assured / self._onset - 1).clip(-1, 1)
        self._sums = (self._sums * (1 - 1 / _MEMORY_S) + votes).clip(0, 2 * _ENOUGH)
        share = votes.clip(0) / np.maximum(self._sums, 1e-12)
        self._sizes += share * (values - self._sizes)

    @property
    def strength(self) -> Floats:
        """Over 1 when the evidence is enough."""
        strength: Floats = self._sums.max(axis=0) / _ENOUGH
        return strength

    @property
    def change(self) -> Floats:
        """The mean estimate of the seconds that spoke for it."""
        change: Floats = np.where(self._sums[0] >= self._sums[1], self._sizes[0], -self._sizes[1])
        return change

"""The least and the most of every signal in each bin of time, so that no spike is lost."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.hal import Floats

BINS = 1000
_FINEST_S = 0.0005
_NOT_IN_EVERY_TICK = "command", "latency"  # where the buses are faster than the policy


class Band(NamedTuple):
    """Where `low` is `high`, it is a plain line. NaN is a hole."""

    time_s: Floats
    low: Floats
    high: Floats


class Envelope:
    """Its bins double in width whenever the recording outgrows them."""

    def __init__(self) -> None:
        self.begin_s = self.end_s = np.nan
        self.bin_s, self._period_s = _FINEST_S, 0.0
        self._bins: dict[str, Floats] = {}  # low and high, bin, column

    def add(self, time_s: Floats, signals: Mapping[str, Floats]) -> None:
        """Each signal has a row for each time, and any number of columns."""
        if not self._bins:
            self.begin_s = self.end_s = float(time_s[0])
        if len(time_s) > 1:
            self._period_s = float(np.median(np.diff(time_s)))
        time_s = np.maximum.accumulate(np.maximum(time_s, self.end_s))
        self.end_s = float(time_s[-1])
        while (self.end_s - self.begin_s) / self.bin_s >= BINS:
            self._halve()
        places, firsts = np.unique(((time_s - self.begin_s) / self.bin_s).astype(int), True)
        for name, values in {"time": time_s[:, None], **signals}.items():
            if name not in self._bins:
                self._bins[name] = np.full((2, BINS, values.shape[1]), np.nan)
            for bins, pick in zip(self._bins[name], (np.fmin, np.fmax), strict=True):
                bins[places] = pick(bins[places], pick.reduceat(values, firsts))

    def _halve(self) -> None:
        self.bin_s *= 2
        for both in self._bins.values():
            for bins, pick in zip(both, (np.fmin, np.fmax), strict=True):
                bins[: BINS // 2], bins[BINS // 2 :] = pick(bins[::2], bins[1::2]), np.nan

    def band(self, name: str, column: int = 0) -> Band:
        first_s, last_s = self._bins["time"][:, :, 0]
        filled, longest_s = np.isfinite(first_s), max(5 * self._period_s, self.bin_s)
        if name in _NOT_IN_EVERY_TICK:
            filled, longest_s = np.isfinite(self._bins[name][0, :, column]), max(longest_s, 0.3)
        rows = np.vstack([(first_s + last_s) / 2, self._bins[name][:, :, column]])[:, filled]
        silence_s = first_s[filled][1:] - last_s[filled][:-1]
        holes = np.flatnonzero(silence_s > longest_s) + 1
        return Band(*np.insert(rows, holes, np.nan, axis=1))

    def least(self, name: str) -> Floats:
        by_column: Floats = np.fmin.reduce(self._bins[name][0])
        return by_column

    def most(self, name: str) -> Floats:
        by_column: Floats = np.fmax.reduce(self._bins[name][1])
        return by_column

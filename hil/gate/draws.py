"""The values that a seed draws for an episode."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from reflexarc.hil.gate.factors import FACTORS, Range
from reflexarc.models.episodes import Episode, Span, draw_episode, random_stream
from reflexarc.runtime.hal import Floats

_SCATTER = 0.3  # of the range, between one robot's links or motors


class Draws:
    def __init__(self, seed: int, ranges: Mapping[str, Range]) -> None:
        self.seed, self._ranges = seed, ranges
        self.values = {
            name: float(self.stream(name, "value").uniform(low, high))
            for name, (low, high, _) in ranges.items()
        }

    def __getitem__(self, factor: str) -> float:
        return self.values.get(factor, FACTORS[factor].neutral or 0)

    def stream(self, *names: str) -> np.random.Generator:
        return random_stream(self.seed, *names)

    def episode(self, commands: Sequence[Span], duration_s: float) -> Episode:
        return draw_episode(self.seed, commands, duration_s, (self["push_m_s"],) * 2)

    def each(self, factor: str, count: int) -> Floats:
        """Near the episode's value. Drawn apart, a dozen links would always average out."""
        low, high, _ = self._ranges.get(factor, (self[factor], self[factor], ""))
        values = self[factor] + (high - low) * self.stream(factor).uniform(-1, 1, count) * _SCATTER
        reflected: Floats = high - np.abs(high - low - np.abs(values - low))
        return reflected

    def either_way(self, factor: str, count: int) -> Floats:
        return self[factor] * self.stream(factor).uniform(-1, 1, count)

    def level_vector(self, factor: str) -> Floats:
        """Of the episode's value in length, at any heading."""
        heading = self.stream(factor).uniform(0, math.tau)
        return np.multiply(self[factor], [math.cos(heading), math.sin(heading), 0])

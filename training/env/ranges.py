"""From which ranges an episode's twin is drawn: none, the gate's, or ones that grow.

The last follows "Solving Rubik's Cube with a Robot Hand" (OpenAI, 2019).
"""

from typing import Literal, NamedTuple

import numpy as np

from reflexarc.hil.gate.factors import FACTORS, Range
from reflexarc.hil.gate.scenario import Scenario

Randomize = Literal["none", "fixed", "auto"]
Edge = tuple[str, int]  # a factor, and 0 for its low end or 1 for its high one
_FIRST_REACH, _STEP, _MOST_REACH = 0.5, 0.25, 4.0  # 1 is the gate's own range
_PASSES_TO_WIDEN = 4  # in a row, while one failure narrows: an edge settles where 84% pass
_AT_AN_EDGE = 0.5  # of the episodes


class Pin(NamedTuple):
    edge: Edge
    reach: float  # when the episode began


class Ranges:
    def __init__(self, scenario: Scenario, randomize: Randomize) -> None:
        self._given = given = {} if randomize == "none" else scenario.ranges
        self._centres = {name: _centre(name, span, scenario) for name, span in given.items()}
        self.reach: dict[Edge, float] = {
            (name, end): _FIRST_REACH
            for name, span in given.items()
            for end, beyond in enumerate(
                (self._centres[name] - span.low, span.high - self._centres[name])
            )
            if beyond > 0 and randomize == "auto"
        }
        self._passes = dict.fromkeys(self.reach, 0)

    def now(self) -> dict[str, Range]:
        return {name: self._range(name) for name in self._given}

    def draw(self, random: np.random.Generator) -> tuple[dict[str, Range], Pin | None]:
        """An episode's ranges, and the edge to which one of them is pinned."""
        ranges = self.now()
        if not self.reach or random.random() >= _AT_AN_EDGE:
            return ranges, None
        name, end = edge = list(self.reach)[random.integers(len(self.reach))]
        value = ranges[name].high if end else ranges[name].low
        return ranges | {name: Range(value, value, "edge")}, Pin(edge, self.reach[edge])

    def learn(self, pin: Pin, passed: bool) -> None:
        edge, reach = pin
        if reach != self.reach[edge]:  # other robots have moved it since
            return
        self._passes[edge] = (self._passes[edge] + 1) % _PASSES_TO_WIDEN if passed else 0
        if self._passes[edge] == 0:
            moved = self.reach[edge] + (_STEP if passed else -_STEP)
            self.reach[edge] = min(max(moved, _STEP), _MOST_REACH)

    def _range(self, name: str) -> Range:
        given, centre, (least, most) = self._given[name], self._centres[name], FACTORS[name].allowed
        low, high = given.low, given.high
        if reach := self.reach.get((name, 0)):  # what shrinks is a ratio, and never reaches zero
            low = max(centre * (low / centre) ** reach, least)
        if reach := self.reach.get((name, 1)):
            high = min(centre + (high - centre) * reach, most)
        return Range(min(low, high), high, given.source)


def _centre(name: str, span: Range, scenario: Scenario) -> float:
    """From where a range grows. A single value in the user's file stays as it is."""
    neutral = FACTORS[name].neutral
    neutral = (scenario.floor_friction or span.low) if neutral is None else neutral
    grows_from_neutral = span.low == span.high and span.source != "file"
    return neutral if grows_from_neutral else min(max(neutral, span.low), span.high)

"""Where each of the file's terms is in the trainer's frame."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from reflexarc.models.check.bound_policy import BoundTerm
from reflexarc.models.check.rollout.fitting import are_close, varies
from reflexarc.models.check.rollout.signals import Signal, own_signals
from reflexarc.runtime.hal import Floats


@dataclass
class TermAlignment:
    """The surest evidence is used first, and later steps share out what it has left."""

    terms: list[BoundTerm]
    ours: list[Floats]  # each term's values
    theirs: Floats  # the trainer's frames
    source_of: Callable[[int], Signal | None]  # of one of their columns
    places: dict[int, range] = field(default_factory=dict)  # by the term's index

    def __post_init__(self) -> None:
        moving = [i for i, values in enumerate(self.ours) if varies(values).any()]
        every = range(len(self.terms))
        for indices, find in (
            (moving, self._same_values),
            (every, self._same_signals),
            (every, self._same_values),
            (every, self._gap_beside),
            (every, self._gap_of_its_size),
        ):
            for index in indices:
                if index not in self.places and (place := find(index)):
                    self.places[index] = place

    def gaps(self) -> list[range]:
        taken = set(itertools.chain(*self.places.values()))
        return list(_runs([c for c in range(self.theirs.shape[1]) if c not in taken]))

    def _expected_start(self, index: int) -> int:
        return self.places[index - 1].stop if index - 1 in self.places else self.terms[index].start

    def _windows(self, index: int) -> list[range]:
        """Free places of the term's size, from the likeliest."""
        size, expected = self.terms[index].size, self._expected_start(index)
        starts = [start for gap in self.gaps() for start in range(gap.start, gap.stop - size + 1)]
        return [range(s, s + size) for s in sorted(starts, key=lambda s: abs(s - expected))]

    def _same_values(self, index: int) -> range | None:
        ours, windows = self.ours[index], self._windows(index)
        return next((w for w in windows if are_close(ours, self.theirs[:, w]).all()), None)

    def _same_signals(self, index: int) -> range | None:
        own = own_signals(self.terms[index])[0]
        sources = {column: self.source_of(column) for gap in self.gaps() for column in gap}
        alike = {c: s.lag for c, s in sources.items() if s and s.term == own.term}
        if not alike:
            return None
        lag = min(alike.values(), key=lambda lag: abs(lag - own.lag))
        wanted = {column for column in alike if alike[column] == lag}
        # Columns that never change, or that follow no signal, may be part of any term.
        runs = _runs([c for c, source in sources.items() if c in wanted or not source])
        run = max(runs, key=lambda run: len(wanted.intersection(run)))
        core = range(min(wanted.intersection(run)), max(wanted.intersection(run)) + 1)
        around = (w for w in self._windows(index) if set(core) <= set(w) <= set(run))
        return next(around, core)

    def _gap_beside(self, index: int) -> range | None:
        """Right after the term before it, where the rest of the gap has room for those after."""
        size, start = self.terms[index].size, self._expected_start(index)
        later = itertools.takewhile(lambda i: i not in self.places, range(index, len(self.terms)))
        lengths = itertools.accumulate(self.terms[i].size for i in later)
        fits = any(range(start, start + length) in self.gaps() for length in lengths)
        return range(start, start + size) if fits else None

    def _gap_of_its_size(self, index: int) -> range | None:
        return next((gap for gap in self.gaps() if len(gap) == self.terms[index].size), None)


def _runs(columns: list[int]) -> Iterator[range]:
    for part in np.split(np.array(columns), np.flatnonzero(np.diff(columns) != 1) + 1):
        if len(part):
            yield range(part[0], part[-1] + 1)

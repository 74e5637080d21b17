"""Cross-validation by whole runs: each is predicted by a fit that has not seen it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from reflexarc.models.actuators.fitting.batch import Batch
from reflexarc.models.actuators.fitting.rollout import Candidate
from reflexarc.models.actuators.logs.log import overlap
from reflexarc.models.actuators.runs import Run

FOLDS = 4
NO_FOLD = -1  # the fold of a run that is its joints' only one
_LEAST_PART_S = 2.0
# By how much something must lower the error: of held-out runs, or without any, of the fitted ones.
_GAIN_HELD_OUT, _GAIN_FITTED, _LEAST_GAIN_RAD = 0.015, 0.2, 5e-5
_NEGLIGIBLE_RAD, _MAX_LOG_RATIO = 0.001, 0.5
_Result = TypeVar("_Result")


def split_single_runs(runs: Sequence[Run]) -> list[Run]:
    """Where joints have a single long run, its quarters serve as runs."""
    cut = []
    for group in _by_joints(runs):
        run = group[0]
        if len(group) > 1 or (run.seconds < FOLDS * _LEAST_PART_S and len(run.spans) < 4 * FOLDS):
            cut += group
            continue
        starts_s = [window.start_s for window in run.windows()]
        edges = [-np.inf, *np.quantile(starts_s, np.arange(1, FOLDS) / FOLDS) - 0.1, np.inf]
        for i in range(FOLDS):
            spans = overlap(run.spans, [(edges[i], edges[i + 1])])
            cut.append(dataclasses.replace(run, name=f"{run.name}, part {i + 1}", spans=spans))
    return [run for run in cut if any(run.windows())]


def assign_folds(runs: Sequence[Run]) -> list[int]:
    """Shuffled, since runs are often recorded in a cycle of motions."""
    folds, random = {}, np.random.default_rng(0)
    for group in _by_joints(runs):
        for turn, index in enumerate(random.permutation(len(group))):
            folds[group[index]] = turn % FOLDS if len(group) > 1 else NO_FOLD
    return [folds[run] for run in runs]


def _by_joints(runs: Sequence[Run]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[frozenset(run.traces)].append(run)
    return list(groups.values())


class Folds:
    """There is a fit for each fold, without that fold's runs. The last fit has all of them."""

    def __init__(self, batch: Batch, run_folds: Sequence[int]) -> None:
        self.batch, self._folds = batch, np.array(run_folds)[batch.run]
        self.count = max(run_folds) + 1
        is_judged = self._folds != NO_FOLD if self.count else True
        self._samples = np.bincount(batch.run, batch.counts.sum(0) * is_judged)

    def windows(self, fit: int) -> Any:
        """Those that it may use."""
        return np.flatnonzero(self._folds[: self.batch.window_count] != fit)

    def sample(self, fit: int, columns: int) -> Batch:
        return self.batch.take(np.resize(self.windows(fit), columns // self.batch.together))

    def run_errors(self, candidates: Sequence[Candidate]) -> Any:
        """Each held-out run's mean error. Without folds, each fitted run's."""
        errors = np.zeros(len(self._folds))
        for fit, candidate in enumerate(candidates[: self.count or 1]):
            own = self._folds == (fit if self.count else NO_FOLD)
            errors[own] = np.abs(candidate.errors(self.batch)).sum(0)[own]
        return np.bincount(self.batch.run, errors) / np.maximum(self._samples, 1)

    def prefers(self, new: Any, old: Any) -> bool:
        """By each run's ratio of errors, so that one wild run does not decide alone."""
        ratios = np.log((new + _NEGLIGIBLE_RAD) / (old + _NEGLIGIBLE_RAD))
        gains = -np.clip(ratios, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        share, gain_rad = np.average([gains, gains * old], axis=1, weights=self._samples)
        enough = _GAIN_HELD_OUT if self.count else _GAIN_FITTED
        return bool(share > enough and gain_rad > _LEAST_GAIN_RAD)


def in_parallel(work: Callable[[int], _Result], fits: Iterable[int]) -> list[_Result]:
    """JAX lets go of the interpreter while it computes."""
    pool = ThreadPoolExecutor(2)
    try:
        return list(pool.map(work, fits))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

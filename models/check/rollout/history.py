"""The trainer's history, from its observations alone: older slots repeat earlier rows."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reflexarc.models.check.bound_policy import BoundPolicy
from reflexarc.models.check.findings import Finding
from reflexarc.models.check.rollout.file import LATE_START
from reflexarc.runtime.files.policy import History
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.observation import NO_HISTORY

_ORDERS: tuple[Literal["newest_first", "oldest_first"], ...] = "newest_first", "oldest_first"
_MAX_LENGTH = 100


class Unstacked(NamedTuple):
    history: History  # its fill means nothing
    newest: list[int]  # the columns that make a frame
    lengths: list[int]  # of the history of each


def unstack(bound: BoundPolicy, observations: Floats) -> tuple[Unstacked, list[Finding]]:
    declared = bound.history
    layouts = _layouts(observations, {term.length for term in bound.terms})
    found = _as_declared(bound, observations) or min(layouts, key=lambda each: len(each.newest))
    theirs, key = found.history, "observation.history"
    if max(term.length for term in bound.terms) == 1 == theirs.length:
        return found, []
    if theirs.length == 1:
        return found, [Finding("history", key, "the trainer's observation has none. Take it out.")]
    fill = _fill(observations, found)
    wanted = theirs.model_copy(update={"fill": fill or declared.fill})
    if len(set(found.lengths)) > 1:  # then each term is held to its own
        wanted = wanted.model_copy(update={"length": declared.length})
    if wanted == declared:
        return found, [] if fill else [LATE_START]
    keys = [k for k in History.model_fields if getattr(wanted, k) != getattr(declared, k)]
    keys = keys if bound.policy.observation.history else list(History.model_fields)
    settings = ", ".join(f"{k} = {getattr(wanted, k)!r}".replace("'", '"') for k in keys)
    return found, [Finding("history", key, f"the trainer has {settings}.")]


def _as_declared(bound: BoundPolicy, observations: Floats) -> Unstacked | None:
    size, order = bound.frame_size, bound.order
    if len(order) != observations.shape[1] or len(order) == size:
        return None
    columns = dict(zip(order.tolist(), range(len(order)), strict=True))
    older = [place for place in columns if place >= size]
    newer = [columns[place - size] for place in older]
    if not _repeats(observations, np.array([columns[p] for p in older]), np.array(newer)):
        return None
    lengths = [term.length for term in bound.terms for _ in range(term.size)]
    history = bound.history.model_copy(update={"length": max(lengths)})
    return Unstacked(history, [columns[place] for place in range(size)], lengths)


def _layouts(observations: Floats, declared_lengths: set[int]) -> Iterator[Unstacked]:
    width = observations.shape[1]
    yield Unstacked(NO_HISTORY, list(range(width)), [1] * width)
    choices = [{n} for n in range(2, min(width, _MAX_LENGTH) + 1) if width % n == 0]
    for lengths in [*choices, declared_lengths] if len(declared_lengths) > 1 else choices:
        for order in _ORDERS:
            history = History(length=max(lengths), layout="by_term", order=order, fill="zeros")
            if found := _parse(observations, sorted(lengths, reverse=True), history):
                yield found


def _parse(observations: Floats, lengths: list[int], history: History) -> Unstacked | None:
    """From the left, block by block. History by frame is one block."""
    width, start, blocks = observations.shape[1], 0, 0
    found = Unstacked(history, [], [])
    while start < width:
        shapes = ((n, size) for n in lengths for size in range(1, (width - start) // n + 1))
        for length, size in shapes:
            slots = np.arange(start, start + length * size).reshape(length, size)
            slots = slots if history.order == "newest_first" else slots[::-1]
            # The first column alone rules out nearly every shape, and quickly.
            if all(_repeats(observations, s[1:], s[:-1]) for s in (slots[:, 0], slots)):
                break
        else:
            return None
        found.newest.extend(slots[0].tolist())
        found.lengths.extend([length] * size)
        start, blocks = start + length * size, blocks + 1
    layout = "by_frame" if blocks == 1 else "by_term"
    return found._replace(history=history.model_copy(update={"layout": layout}))


def _repeats(observations: Floats, older: NDArray[np.intp], newer: NDArray[np.intp]) -> bool:
    return all(
        np.allclose(rows[1:, older], rows[:-1, newer], rtol=1e-5, atol=1e-7)
        for rows in (observations[-2:], observations)
    )


def _fill(observations: Floats, found: Unstacked) -> Literal["zeros", "first"] | None:
    first = observations[0]
    older = np.delete(first, found.newest)
    if not older.any():
        return "zeros"
    copies = np.repeat(first[found.newest], np.subtract(found.lengths, 1))
    return "first" if np.allclose(np.sort(older), np.sort(copies)) else None

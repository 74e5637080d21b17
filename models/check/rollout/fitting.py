"""Finding the signal of which a recorded column is a straight-line function."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reflexarc.models.check.findings import number
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.wording import some_of

Mask = NDArray[np.bool_]
SETTLED = 10  # earlier steps may depend on what came before the rollout
_EXACT = 2e-3  # what a fit may leave of a column's spread
_RESOLUTION = 3e-7  # of float32, roughly
_MIN_ROWS = 8


class Line(NamedTuple):
    signal: int
    slope: float
    intercept: float


def are_close(ours: Floats, theirs: Floats) -> Mask:
    """For each column. The margin is for settings that were rounded when they were exported."""
    tolerance = 2e-4 + 2e-3 * np.abs(theirs).max(axis=0)
    close: Mask = (np.abs(ours - theirs) <= tolerance).all(axis=0)
    return close


def varies(values: Floats) -> Mask:
    moving: Mask = np.ptp(values, axis=0) > 30 * _RESOLUTION * np.abs(values).max(axis=0) + 1e-9
    return moving


def unsaturated(values: Floats) -> Mask:
    """The rows at which a column is not held at a bound."""
    free = np.ones(len(values), bool)
    for bound in values.min(), values.max():
        held = np.isclose(values, bound, rtol=1e-5, atol=1e-7)
        free &= ~held if held.sum() > 1 else True
    return free


def fit_line(column: Floats, signals: Floats, rows: Mask | None = None) -> Line | None:
    """Of signals that fit exactly, the first that is the column itself, or else the first."""
    free = unsaturated(column) if rows is None else rows
    for chosen in (np.ones(len(column), bool), free):
        if chosen.sum() < _MIN_ROWS or not varies(column[chosen]):
            continue
        y, x = column[chosen], signals[chosen]
        centred, wanted = x - x.mean(axis=0), y - y.mean()
        power = np.sum(centred**2, axis=0)
        slopes = np.divide(wanted @ centred, power, np.zeros(len(power)), where=varies(x))
        errors = np.sqrt(np.mean((centred * slopes - wanted[:, None]) ** 2, axis=0))
        floor = _RESOLUTION * np.abs(y).max()
        if errors.min() <= _EXACT * y.std() + floor:
            exact = errors <= 3 * errors.min() + 3 * floor
            best = int(np.argmax(exact * (1 + are_close(x, y[:, None]))))
            return Line(best, slopes[best], y.mean() - slopes[best] * x[:, best].mean())
    return None


def is_noise(difference: Floats) -> bool:
    """Whether it has no mean and no memory, as added noise has, and a wrong setting has not."""
    difference = difference[:, np.abs(difference).max(axis=0) > 0]
    if not difference.size:
        return False
    scaled = difference / np.sqrt(np.mean(difference**2, axis=0))
    margin = 4 / math.sqrt(len(scaled))
    memory = np.mean(scaled[1:] * scaled[:-1], axis=0)
    is_everywhere = np.median(np.abs(scaled)) > 0.3
    return bool(is_everywhere and np.abs([memory, scaled.mean(axis=0)]).max() < margin)


def is_near(value: float, wanted: float, tolerance: float = 1e-9) -> bool:
    return math.isclose(value, wanted, rel_tol=5e-3, abs_tol=tolerance)


def scale_mistake(ours: float, theirs: float) -> tuple[str, str]:
    """Its code, and a sentence about its likely cause."""
    ratio = theirs / ours if ours else math.inf
    if is_near(ratio, -1):
        return "sign", "The sign is reversed."
    if is_near(abs(ratio), math.degrees(1)) or is_near(abs(ratio), math.radians(1)):
        return "degrees", "One is for degrees, and the other for radians."
    if is_near(abs(ratio), 9.81) or is_near(abs(ratio), 1 / 9.81):
        return "scale", "One is for units of g, and the other for m/s^2."
    return "scale", ""


def describe_change(key: str, changes: dict[str, tuple[float, float]], is_all: bool) -> str:
    """`changes` has our value and the trainer's, by label."""
    groups: dict[tuple[str, str], list[str]] = {}
    for label, (ours, theirs) in changes.items():
        groups.setdefault((number(ours), number(theirs)), []).append(label)
    if is_all and len(groups) == 1:
        old, new = next(iter(groups))
        return f"the trainer's {key} is {new}, not {old}."
    parts = [f"{new} for {some_of(labels)}, not {old}" for (old, new), labels in groups.items()]
    more = f"; and {len(parts) - 6} more" if len(parts) > 6 else ""
    return f"the trainer's {key} is {'; '.join(parts[:6])}{more}."

"""What is looked for, once for each second that a policy has run."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.drift import torque_model
from reflexarc.runtime.drift.files import Baseline, GateRanges
from reflexarc.runtime.drift.motion import SHIFT_MS, Samples
from reflexarc.runtime.drift.torque_model import (
    LATE_WINDOW_S,
    WINDOW_S,
    Errors,
    doubting_odd_steps,
    joined,
)
from reflexarc.runtime.hal import Floats

DELAY_WINDOW_S = 5
FAMILIAR = 8.0  # standard deviations of the baseline's motion, beyond which it has no say
_ALIKE = 0.6  # of the worst joint's change: one with less is taken for a side effect of that
_LATE_LIMIT_MS = 5.0
_PARTS, _BORNE_OUT = 5, 1.2
_UNEXPLAINED = 0.6  # of the misfit: a cause that leaves more is not the cause
_OBSERVATION_WINDOW_S, _OUTSIDE_SHARE, _RANGE_MARGIN = 5, 0.1, 0.1


class Sign(NamedTuple):
    """`strength` is the change as a multiple of its limit."""

    code: str
    subject: str
    message: str
    strength: float


def moves_enough(errors: Errors, usual: Floats) -> Floats:
    """1 or 0 for each joint. One that stands can hold any torque up to its friction."""
    return np.where(np.square(errors.sliding).mean(axis=0) > np.maximum(usual / 2, 0.05), 1.0, 0.0)


class JointWatch:
    def __init__(self, baseline: Baseline) -> None:
        self._names, self._model = list(baseline.joints), baseline.torque_model()
        joints = [joint.model_dump() for joint in baseline.joints.values()]
        self._usual = {key: np.array([joint[key] for joint in joints]) for key in joints[0]}
        self._ages: deque[Floats] = deque(maxlen=DELAY_WINDOW_S)
        self._errors: deque[Errors] = deque(maxlen=WINDOW_S)

    def look(self, samples: Samples, ages_ms: Floats) -> list[Sign]:
        """A delay spoils what the torque would tell, and friction explains a misfit."""
        self._ages.append(ages_ms)
        distance = np.abs(samples.motion - self._model.motion[0]) / self._model.motion[1]
        is_familiar = distance.max(axis=1, initial=0) < FAMILIAR
        if 2 * is_familiar.sum() > len(ages_ms):
            self._errors.append(self._model.errors(Samples(*(s[is_familiar] for s in samples))))
        if _strongest(signs := self._delay()) > 1:  # measured, where lateness is inferred
            self._errors.clear()
        else:
            signs = max(signs, self._lateness(), key=_strongest)
        if _strongest(signs) > 1:
            self._errors = deque(list(self._errors)[-LATE_WINDOW_S:], maxlen=WINDOW_S)
        if len(self._errors) < WINDOW_S:
            return signs
        errors = joined(self._errors)
        friction = list(self._friction(errors))
        return signs + friction + ([] if _strongest(friction) > 1 else list(self._misfit(errors)))

    def _delay(self) -> list[Sign]:
        if len(self._ages) < DELAY_WINDOW_S:
            return []
        now_ms, usual_ms = np.median(np.vstack(self._ages), axis=0), self._usual["delay_ms"]
        i, who, whose, strength = self._worst(now_ms - usual_ms, self._usual["delay_limit_ms"])
        change = f"is {now_ms[i]:.1f} ms from sample to command, and was {usual_ms[i]:.1f}"
        return [Sign("drift_delay", who, f"the delay of {whose} {change}", strength)]

    def _lateness(self) -> list[Sign]:
        if len(self._errors) < LATE_WINDOW_S:
            return []
        errors = joined(list(self._errors)[-LATE_WINDOW_S:])
        late_ms = _lasting(torque_model.added_delay_ms, errors)
        late_ms *= self._explains(errors, errors.if_late * late_ms / SHIFT_MS)
        i, who, whose, strength = self._worst(late_ms, _LATE_LIMIT_MS)
        change = f"{'grown' if late_ms[i] > 0 else 'shrunk'} by about {abs(late_ms[i]):.0f} ms"
        message = f"the delay of {whose} has {change}, to judge by the response to commands"
        return [Sign("drift_delay", who, message, strength)]

    def _explains(self, errors: Errors, effect: Floats) -> Floats:
        """1 or 0 for each joint. Any large change, as of a load, resembles each cause a little."""
        left = torque_model.misfit(errors._replace(excess=errors.excess - effect))
        most = np.maximum(self._usual["misfit_limit"], _UNEXPLAINED * torque_model.misfit(errors))
        return np.where(left < most, 1.0, 0.0)

    def _worst(self, change: Floats, limit: Floats | float) -> tuple[int, str, str, float]:
        """The loop waits for a late joint, so that all the others get a little older too."""
        strength = np.abs(change) / limit
        size = np.abs(change) * (strength >= min(strength.max(), 1))
        i = int(size.argmax())
        alike = [name for name, s in zip(self._names, size, strict=True) if s > _ALIKE * size[i]]
        if len(alike) > 1 and 2 * len(alike) > len(self._names):
            return i, "joints", f"{len(alike)} of {len(self._names)} joints", strength.max()
        others = [name for name in alike if name != self._names[i]]
        also = f" (and {_listed(others)})" * bool(others)
        return i, self._names[i], self._names[i] + also, strength.max()

    def _friction(self, errors: Errors) -> Iterator[Sign]:
        added = _lasting(torque_model.added_friction_nm, doubting_odd_steps(errors)) * moves_enough(
            errors, self._usual["sliding"]
        )
        added *= self._explains(errors, errors.sliding * added)
        strength = np.abs(added) / self._usual["friction_limit_nm"]
        # One joint's friction shows faintly in its neighbours, whose own motion it changes.
        is_echo = np.abs(added) < _ALIKE * np.abs(added).max(where=strength > 0.7, initial=0)
        for name, nm, each in zip(self._names, added, np.where(is_echo, 0, strength), strict=True):
            change = f"{'risen' if nm > 0 else 'fallen'} by {abs(nm):.2g} N m or more"
            yield Sign("drift_friction", name, f"the friction of {name} has {change}", each)

    def _misfit(self, errors: Errors) -> Iterator[Sign]:
        """It must fill the window, so that a cause that can be named is found first."""
        seconds = list(self._errors)
        parts = [joined(seconds[i : i + 5]) for i in range(0, WINDOW_S, 5)]
        strength = np.min([*map(torque_model.misfit, parts)], axis=0) / self._usual["misfit_limit"]
        name = self._names[i := int(strength.argmax())]
        change = f"{np.median(np.abs(errors.excess[:, i])):.2g} N m off what it was"
        message = f"the tracking of {name} has changed: for the same motion, its torque is {change}"
        yield Sign("drift_tracking", name, message, strength[i])


def _lasting(estimate: Callable[[Errors], Floats], errors: Errors) -> Floats:
    """As far as most of the window bears it out. One odd manoeuvre can sway the whole."""
    parts = zip(*(np.array_split(column, _PARTS) for column in errors), strict=True)
    most = _BORNE_OUT * np.median([estimate(Errors(*part)) for part in parts], axis=0)
    return estimate(errors).clip(np.minimum(most, 0), np.maximum(most, 0))


def _strongest(signs: Sequence[Sign]) -> float:
    return max((sign.strength for sign in signs), default=0.0)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f", {len(names) - 3} more" * (len(names) > 3)


class ObservationWatch:
    """One sign for each term, which names its worst value."""

    def __init__(self, gate: GateRanges) -> None:
        self._labels = gate.observations.labels
        self._low, self._high = np.array([gate.observations.low, gate.observations.high], float)
        span = self._high - self._low
        self._margin = _RANGE_MARGIN * span + 1e-5 * (1 + np.abs(self._high))  # float32 rounds
        self._terms: dict[str, list[int]] = {}
        for i, label in enumerate(self._labels):
            self._terms.setdefault(label.partition(".")[0], []).append(i)
        self._frames: deque[Floats] = deque(maxlen=_OBSERVATION_WINDOW_S)

    def look(self, frames: Floats) -> list[Sign]:
        self._frames.append(frames)
        recent = np.vstack(self._frames)
        beyond = np.fmax(self._low - recent, recent - self._high)
        shares = (beyond > self._margin).mean(axis=0) * len(self._frames) / _OBSERVATION_WINDOW_S
        signs = []
        for term, places in self._terms.items():
            if shares[i := places[shares[places].argmax()]]:
                message = (
                    f"the observation {self._labels[i]} has been outside the gate's "
                    f"{self._low[i]:.3g} to {self._high[i]:.3g} for {shares[i]:.0%} of the last "
                    f"{_OBSERVATION_WINDOW_S} s, as far as {recent[beyond[:, i].argmax(), i]:.3g}"
                )
                signs.append(Sign("drift_observation", term, message, shares[i] / _OUTSIDE_SHARE))
        return signs

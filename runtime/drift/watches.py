"""What is looked for, once for each second that a policy has run."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.drift import torque_model
from reflexarc.runtime.drift.cusum import Cusum
from reflexarc.runtime.drift.files import Baseline, GateRanges
from reflexarc.runtime.drift.motion import Samples
from reflexarc.runtime.drift.torque_model import Errors, joined
from reflexarc.runtime.hal import Floats

WINDOW_S, DELAY_WINDOW_S = 20, 5
FAMILIAR = 8.0  # standard deviations of the baseline's motion, beyond which it has no say
_ALIKE = 0.6  # of the worst joint's change: one with less is taken for a side effect of that
_LATE_LIMIT_MS = 4.5
_COMMAND_MARGIN, _NEW_COMMAND = 0.1, 0.3  # of the range in the baseline
_FRESH_S, _REPEAT_DISCOUNT = 3, 3.5  # how long a command gives news; then, in standard errors
_OBSERVATION_WINDOW_S, _OUTSIDE_SHARE, _RANGE_MARGIN = 5, 0.1, 0.1


class Sign(NamedTuple):
    """A `strength` over 1 calls for a warning."""

    code: str
    subject: str
    message: str
    strength: float


class CommandWatch:
    """Whether the baseline knows a command, and for how long it has been much the same."""

    def __init__(self, baseline: Baseline) -> None:
        self._ranges = np.reshape(list(baseline.commands.values()), (-1, 2))
        self._held: Floats | None = None
        self._held_s = 0

    def knows(self, commands: Floats) -> Floats:
        """For each step. A baseline without ranges is taken to know them all."""
        if not len(self._ranges):
            return np.ones(len(commands), bool)
        low, high = self._ranges.T
        margin = _COMMAND_MARGIN * (high - low) + 1e-3
        known: Floats = ((commands > low - margin) & (commands < high + margin)).all(axis=1)
        return known

    def seconds_held(self, command: Floats) -> int:
        """Call it once a second."""
        step = _NEW_COMMAND * np.ptp(self._ranges, axis=1) if len(self._ranges) else 0
        if self._held is None or (np.abs(command - self._held) > step + 1e-3).any():
            self._held, self._held_s = command, 0
        self._held_s += 1
        return self._held_s


class JointWatch:
    def __init__(self, baseline: Baseline) -> None:
        self._names, self._model = list(baseline.joints), baseline.torque_model()
        joints = [joint.model_dump() for joint in baseline.joints.values()]
        self._usual = {key: np.array([joint[key] for joint in joints]) for key in joints[0]}
        self._ages: deque[Floats] = deque(maxlen=DELAY_WINDOW_S)
        self._errors: deque[Errors] = deque(maxlen=WINDOW_S)
        self._commands = CommandWatch(baseline)
        self._friction = Cusum(self._usual["friction_limit_nm"])
        self._lateness = Cusum(np.full(len(joints), _LATE_LIMIT_MS))

    def look(self, samples: Samples, ages_ms: Floats) -> list[Sign]:
        """A delay spoils what the torque would tell, and friction explains a misfit."""
        self._ages.append(ages_ms)
        distance = np.abs(samples.motion - self._model.motion[0]) / self._model.motion[1]
        is_familiar = distance.max(axis=1, initial=0) < FAMILIAR
        is_familiar = np.logical_and(is_familiar, self._commands.knows(samples.command))
        if 2 * is_familiar.sum() > len(ages_ms):
            self._add(Samples(*(part[is_familiar] for part in samples)))
        if _strongest(signs := self._measured_delay()) > 1:
            self._lateness.reset()
        else:
            signs = max(signs, self._inferred_delay(), key=_strongest)
        if _strongest(signs) > 1:
            self._friction.reset()
            self._errors.clear()
        signs += self._changed_friction()
        if len(self._errors) == WINDOW_S and _strongest(signs) <= 1:
            signs += self._misfit()
        return signs

    def _add(self, samples: Samples) -> None:
        """Under a steady command the model repeats its error, which must not add up to evidence."""
        repeats = self._commands.seconds_held(samples.command[-1]) > _FRESH_S
        discount, errors = _REPEAT_DISCOUNT if repeats else 0, self._model.errors(samples)
        self._errors.append(torque_model.doubting(errors, max(discount, 1)))
        friction, delay = torque_model.friction_and_delay(errors)
        self._friction.add(friction, discount)
        self._lateness.add(delay, discount)

    def _measured_delay(self) -> list[Sign]:
        if len(self._ages) < DELAY_WINDOW_S:
            return []
        now_ms, usual_ms = np.median(np.vstack(self._ages), axis=0), self._usual["delay_ms"]
        strength = np.abs(now_ms - usual_ms) / self._usual["delay_limit_ms"]
        i, who, whose = self._worst(now_ms - usual_ms, strength)
        change = f"is {now_ms[i]:.1f} ms from sample to command, and was {usual_ms[i]:.1f}"
        return [Sign("drift_delay", who, f"the delay of {whose} {change}", strength.max())]

    def _inferred_delay(self) -> list[Sign]:
        late_ms, strength = self._lateness.change, self._lateness.strength
        i, who, whose = self._worst(late_ms, strength)
        change = f"{'grown' if late_ms[i] > 0 else 'shrunk'} by about {abs(late_ms[i]):.0f} ms"
        message = f"the delay of {whose} has {change}, to judge by the response to commands"
        return [Sign("drift_delay", who, message, strength.max())]

    def _worst(self, change: Floats, strength: Floats) -> tuple[int, str, str]:
        """The loop waits for a late joint, so that all the others get a little older too."""
        size = np.abs(change) * (strength >= min(strength.max(), 1))
        i = int(size.argmax())
        alike = [name for name, s in zip(self._names, size, strict=True) if s > _ALIKE * size[i]]
        if len(alike) > 1 and 2 * len(alike) > len(self._names):
            return i, "joints", f"{len(alike)} of {len(self._names)} joints"
        others = [name for name in alike if name != self._names[i]]
        also = f" (and {_listed(others)})" if others else ""
        return i, self._names[i], self._names[i] + also

    def _changed_friction(self) -> Iterator[Sign]:
        added, strength = self._friction.change, self._friction.strength
        # One joint's friction shows faintly in its neighbours, whose own motion it changes.
        is_echo = np.abs(added) < _ALIKE * np.abs(added).max(where=strength > 0.7, initial=0)
        for name, nm, each in zip(self._names, added, np.where(is_echo, 0, strength), strict=True):
            change = f"{'risen' if nm > 0 else 'fallen'} by about {abs(nm):.2g} N m"
            yield Sign("drift_friction", name, f"the friction of {name} has {change}", each)

    def _misfit(self) -> Iterator[Sign]:
        """It must fill the window, so that a cause that can be named is found first."""
        seconds = list(self._errors)
        parts = [joined(seconds[i : i + 5]) for i in range(0, WINDOW_S, 5)]
        strength = np.min([*map(torque_model.misfit, parts)], axis=0) / self._usual["misfit_limit"]
        name = self._names[i := int(strength.argmax())]
        change = f"{np.median(np.abs(joined(seconds).excess[:, i])):.2g} N m off what it was"
        message = f"the tracking of {name} has changed: for the same motion, its torque is {change}"
        yield Sign("drift_tracking", name, message, strength[i])


def _strongest(signs: Sequence[Sign]) -> float:
    return max((sign.strength for sign in signs), default=0.0)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f", {len(names) - 3} more" if len(names) > 3 else "")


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

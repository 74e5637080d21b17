"""Naming the mistake in one term, given the trainer's values for it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.models.check.bound_policy import BoundTerm
from reflexarc.models.check.findings import Finding, number
from reflexarc.models.check.rollout import fitting
from reflexarc.models.check.rollout.fitting import are_close, describe_change, is_near, varies
from reflexarc.models.check.rollout.phase import cycles_per_step, diagnose_phase
from reflexarc.models.check.rollout.signals import WITH_HEADING, Signal, own_signals
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.terms import Phase
from reflexarc.runtime.wording import counted, some_of

_VECTORS = ("angular_velocity", "gravity", "acceleration", "linear_velocity")
_OFFSET_TOLERANCE = 1e-3


class Source(NamedTuple):
    """One of the trainer's columns is slope * signal + intercept."""

    signal: Signal
    slope: float
    intercept: float


Sources = Sequence[Source | None]


def diagnose(
    policy: Policy, term: BoundTerm, raw: Floats, theirs: Floats, sources: Sources, late: bool
) -> list[Finding]:
    """Nothing, if a policy does not mind the difference. A `late` rollout begins after a reset."""
    if findings := another_term(term, theirs, sources):
        return findings
    known = [source.signal for source in sources if source]
    if isinstance(term.settings, Phase):
        return [diagnose_phase(term.settings, policy.rate_hz, raw, theirs, late)]
    if variant := next((s.variant for s in known if s.variant not in ("", WITH_HEADING)), None):
        message = f"the trainer's is {variant}, and this term is in the body's frame."
        return [Finding("frame", term.name, message)]
    if found := _rotated_frame(term, raw, theirs) or _noisy(term, raw, theirs, sources):
        return [found]
    sources = _with_constants(term, raw, theirs, sources)
    findings = [*_lag(term, known), *_order(term, sources), *_shape(policy, term, sources)]
    if findings or (None not in sources and any(signal.variant for signal in known)):
        return findings
    if None in sources:
        return [_unexplained(term, raw, theirs)]
    return [_clip(policy, term, raw, theirs)]


def another_term(term: BoundTerm, theirs: Floats, sources: Sources) -> list[Finding]:
    if len(sources) == term.size and all(s.signal.term == term.name for s in sources if s):
        return []
    message = f"the trainer has in its place: {describe_sources(theirs, sources)}."
    return [Finding("term", term.name, message)]


def describe_sources(values: Floats, sources: Sources) -> str:
    def kind(column: int) -> str:
        if source := sources[column]:
            signal = source.signal
            steps = f" from {signal.lag} steps back" if signal.lag > 1 else ""
            return f"{signal.term}{steps} {signal.variant.removesuffix(WITH_HEADING)}".strip()
        if not varies(values[:, column]):
            return "constants"
        return "a phase" if cycles_per_step(values[:, column]) else "values of no known kind"

    parts = []
    for name, group in itertools.groupby(range(len(sources)), kind):
        columns = list(group)
        found = [source for column in columns if (source := sources[column])]
        if found:
            scales = some_of(dict.fromkeys(number(source.slope) for source in found))
            name += f" ({some_of(source.signal.label for source in found)}) with scale {scales}"
        elif name == "constants":
            name += f" ({some_of(number(values[0, column]) for column in columns)})"
        parts.append(name)
    return "; ".join(parts)


def _rotated_frame(term: BoundTerm, raw: Floats, theirs: Floats) -> Finding | None:
    """Whether their vector is ours in a frame that is turned, and perhaps scaled."""
    if term.name not in _VECTORS or not term.scale.all() or np.linalg.matrix_rank(raw, 1e-3) < 3:
        return None
    ours = term.shaped(raw)
    turn = np.linalg.lstsq(ours, theirs, rcond=None)[0]
    if not are_close(ours @ turn, theirs).all() or (size := np.cbrt(np.linalg.det(turn))) <= 0:
        return None
    turn /= size
    angle = math.degrees(math.acos(np.clip((np.trace(turn) - 1) / 2, -1, 1)))
    if angle < 1 or not np.allclose(turn @ turn.T, np.eye(3), atol=0.01):
        return None
    axes = ", ".join(str((np.round(axis, 2) + 0).tolist()) for axis in turn.T)
    message = (
        f"the trainer's is in a frame turned by {angle:.0f} degrees from this one, with its x, y "
        f"and z along {axes}. Compare the signs of the scale, and the IMU's site."
    )
    return Finding("frame", term.name, message)


def _noisy(term: BoundTerm, raw: Floats, theirs: Floats, sources: Sources) -> Finding | None:
    ours = term.shaped(raw)
    if any(sources) or not ours.any():
        return None
    if fitting.is_noise(theirs - ours):
        message = "the trainer adds noise, and it agrees on average. Record with the noise off."
        return Finding("rollout", term.name, message, "warning")
    if fitting.is_noise(theirs - (ratio := np.sum(ours * theirs) / np.sum(ours**2)) * ours):
        message = f"the trainer's is about {ratio:.2g} times this, and has noise added."
        return Finding("scale" if ratio > 0 else "sign", term.name, message)
    return None


def _with_constants(term: BoundTerm, raw: Floats, theirs: Floats, sources: Sources) -> Sources:
    """No line can be fitted to a constant. This takes the simplest change that explains it."""
    own, given, filled = own_signals(term), (raw + term.offset)[0], list(sources)
    still = [j for j in range(term.size) if not (sources[j] or varies(theirs[:, j]))]
    values, ours = theirs[0], term.shaped(raw)[0]
    lost = [j for j in still if given[j] and not values[j] and not varies(raw[:, j])]
    for j in still:
        scale, offset = term.scale[j], term.offset[j]
        if varies(raw[:, j]):
            filled[j] = None if values[j] else Source(own[j], 0, 0)
        elif is_near(ours[j], values[j], 2e-4):
            filled[j] = Source(own[j], scale, scale * offset)
        elif not given[j] and lost:  # the value is there, in another place
            other = lost.pop(0)
            filled[j], filled[other] = (
                Source(own[i], term.scale[k], term.scale[k] * term.offset[k])
                for i, k in ((other, j), (j, other))
            )
        elif not given[j]:
            filled[j] = Source(own[j], scale, values[j] - scale * raw[0, j])
        elif not filled[j]:
            filled[j] = Source(own[j], values[j] / given[j], values[j] / given[j] * offset)
    return filled


def _lag(term: BoundTerm, known: list[Signal]) -> Iterator[Finding]:
    lag = max((signal.lag for signal in known), key=abs, default=None)
    if lag is None or lag == own_signals(term)[0].lag:
        return
    if term.name == "previous_action":
        yield Finding("delay", term.name, f"the trainer has steps_back = {lag}.")
    elif lag < 0:
        message = "the trainer's is a step ahead. Record the measurements before the step."
        yield Finding("rollout", term.name, message, "warning")
    else:
        message = (
            f"the trainer's is {counted(lag, 'step')} old. If it models a delay, see "
            "timing.delay_s. If not, the rollout's rows are out of step."
        )
        yield Finding("delay", term.name, message, "warning")


def _order(term: BoundTerm, sources: Sources) -> Iterator[Finding]:
    theirs = [s.signal.label if s else own for s, own in zip(sources, term.labels, strict=True)]
    if theirs != term.labels:
        yield Finding("order", term.name, describe_order(term.labels, theirs))


def describe_order(ours: list[str], theirs: list[str]) -> str:
    moved = [name for name, other in zip(ours, theirs, strict=True) if name != other]
    if len(moved) == 2 and set(ours) == set(theirs):
        return f"the trainer has {moved[0]} and {moved[1]} the other way round."
    return f"the trainer's order is {', '.join(theirs)}."


def _shape(policy: Policy, term: BoundTerm, sources: Sources) -> Iterator[Finding]:
    scales, offsets = {}, {}
    for column, source in enumerate(sources):
        if source:
            label = source.signal.label
            own = term.labels.index(label) if label in term.labels else column
            if not is_near(term.scale[own], source.slope):
                scales[label] = term.scale[own], source.slope
            offset = source.intercept / source.slope if source.slope else term.offset[own]
            if not is_near(term.offset[own], offset, _OFFSET_TOLERANCE) and label in term.labels:
                offsets[label] = term.offset[own], offset
    if scales:
        code, why = fitting.scale_mistake(*next(iter(scales.values())))
        message = describe_change("scale", scales, len(scales) == term.size)
        yield Finding(code, term.name, f"{message} {why}".strip())
    if offsets:
        yield _offset(policy, term, offsets)


def _offset(policy: Policy, term: BoundTerm, offsets: dict[str, tuple[float, float]]) -> Finding:
    plain = Finding("offset", term.name, describe_change("offset", offsets, False))
    if term.name != "joint_position":
        return plain
    defaults = {name: policy.joints[name].default_rad for name in term.labels}
    is_relative = term.settings.model_dump()["minus_default"]
    if offsets.keys() == {name for name, angle in defaults.items() if angle} and all(
        is_near(theirs, 0 if is_relative else -defaults[name], _OFFSET_TOLERANCE)
        for name, (_, theirs) in offsets.items()
    ):
        message = f"the trainer has minus_default = {str(not is_relative).lower()}."
        return Finding("offset", term.name, message)
    if not is_relative or term.settings.offset:
        return plain
    return pose_mistake({name: (-ours, -theirs) for name, (ours, theirs) in offsets.items()})


def pose_mistake(changes: dict[str, tuple[float, float]]) -> Finding:
    is_degrees = all(is_near(math.radians(ours), theirs) for ours, theirs in changes.values())
    message = describe_change("default pose", dict(sorted(changes.items())), False)
    message += " Use radians." if is_degrees else ""
    return Finding("degrees" if is_degrees else "default_pose", "default_pose", message)


def _clip(policy: Policy, term: BoundTerm, raw: Floats, theirs: Floats) -> Finding:
    ours = term.shaped(raw)
    if (clip := policy.observation.clip) and np.abs(theirs).max() > clip:
        return Finding("clip", "observation.clip", f"the trainer's values go beyond {clip:g}.")
    differing = ~are_close(ours, theirs)
    spans = describe_spans(ours[:, differing], theirs[:, differing])
    message = f"it is clipped differently: the trainer's values span {spans}."
    return Finding("clip", term.name, message)


def describe_spans(ours: Floats, theirs: Floats) -> str:
    return ", not ".join(f"{number(v.min())} to {number(v.max())}" for v in (theirs, ours))


def _unexplained(term: BoundTerm, raw: Floats, theirs: Floats) -> Finding:
    errors = np.abs(term.shaped(raw) - theirs).max(axis=0)
    message = (
        f"differs from the trainer's by up to {number(errors.max())}, at "
        f"{term.labels[errors.argmax()]}, and no order, scale, offset or delay explains it. "
        "Does the trainer filter it, or add noise?"
    )
    return Finding("term", term.name, message)

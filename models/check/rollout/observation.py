"""The trainer's observation against the file's, term by term."""

import functools
from collections.abc import Iterator

import numpy as np

from reflexarc.models.check.bound_policy import BoundPolicy, BoundTerm
from reflexarc.models.check.findings import Check, Finding, merged, number
from reflexarc.models.check.rollout.alignment import TermAlignment
from reflexarc.models.check.rollout.file import Rollout
from reflexarc.models.check.rollout.fitting import SETTLED, are_close, fit_line, varies
from reflexarc.models.check.rollout.history import unstack
from reflexarc.models.check.rollout.signals import gather_signals, own_signals
from reflexarc.models.check.rollout.term import Source, another_term, describe_sources, diagnose
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.wording import counted, some_of

_USED = slice(SETTLED, -1)  # the last step has no successor for a signal that leads
_KEY = "observation.terms"


def check_observation(bound: BoundPolicy, rollout: Rollout, raw: Floats) -> Check:
    layout, findings = unstack(bound, rollout.arrays["obs"])
    theirs = rollout.arrays["obs"][_USED, layout.newest]
    signals = gather_signals(bound, rollout, raw)
    terms, candidates = bound.terms, signals.values[_USED]
    raws = [raw[_USED, term.columns] for term in terms]
    ours = [term.shaped(values) for term, values in zip(terms, raws, strict=True)]

    @functools.cache
    def source(column: int) -> Source | None:
        line = fit_line(theirs[:, column], candidates)
        return line and Source(signals.names[line.signal], line.slope, line.intercept)

    alignment = TermAlignment(
        terms, ours, theirs, lambda column: (s := source(column)) and s.signal
    )
    places, agreeing, unknown = alignment.places, 0, list[str]()
    for index, place in sorted(places.items()):
        term, block = terms[index], theirs[:, place]
        if np.isnan(raws[index]).any():
            found = another_term(term, block, [source(c) for c in place])
            findings += found
            unknown += [] if found else [term.name]
        elif len(place) == term.size and are_close(ours[index], block).all():
            agreeing += 1
        else:
            sources = [source(column) for column in place]
            found = diagnose(bound.policy, term, raws[index], block, sources, rollout.begins_late)
            findings += found
            agreeing += 0 if found else 1
        if len(set(layout.lengths)) > 1 and (length := layout.lengths[place[0]]) != term.length:
            findings.append(Finding("history", term.name, f"the trainer has history = {length}."))
    slopes = {number(s.slope) for c in range(theirs.shape[1]) if findings and (s := source(c))}
    if len(slopes) > max(len(terms) + 3, 0.7 * varies(theirs).sum()):
        findings = [f for f in findings if f.code == "history"] + [_NORMALIZED]
    if (order := sorted(places, key=lambda index: places[index].start)) != sorted(places):
        names = ", ".join(_full_name(terms[index]) for index in order)
        findings.append(Finding("term_order", _KEY, f"the trainer's order is {names}."))
    for gap in alignment.gaps():
        before = [terms[i].name for i in places if places[i].stop == gap.start]
        where = f"after {before[0]}" if before else "first"
        what = describe_sources(theirs[:, gap], [source(column) for column in gap])
        message = (
            f"the trainer has {counted(len(gap), 'more value')} {where}: {what}. Add the term."
        )
        findings.append(Finding("term", _KEY, message))
    for index in sorted(set(range(len(terms))) - places.keys()):
        message = "is not in the trainer's observation. Take it out."
        findings.append(Finding("term", terms[index].name, message))
    findings += _untested(terms, raws, unknown)
    summary = f"{agreeing} of {len(terms)} terms agree with the rollout"
    return Check("observation", summary, merged(findings))


_NORMALIZED = Finding(
    "normalizer",
    "observation",
    "nearly every value of the trainer's has a scale and an offset of its own, so they were "
    "recorded after a normalizer. Export the model with its normalizer inside, and record `obs` "
    "before it.",
)


def _full_name(term: BoundTerm) -> str:
    back = own_signals(term)[0].lag
    return f"{term.name} ({back} steps back)" if back > 1 else term.name


def _untested(terms: list[BoundTerm], raws: list[Floats], unknown: list[str]) -> Iterator[Finding]:
    if unknown:
        message = f"lacks the measurements for {some_of(unknown)}, so that is not compared."
        yield Finding("rollout", "rollout", message, "warning")
    idle = [
        f"{term.name}.{label}"
        for term, values in zip(terms, raws, strict=True)
        for label, column in zip(term.labels, values.T, strict=True)
        if not column.any()
    ]
    if idle:
        message = (
            f"never moves {some_of(idle)} from 0, so a wrong scale or order there cannot show. "
            "Record with changing commands."
        )
        yield Finding("rollout", "rollout", message, "note")

"""How sure a pass rate is, and which factors the failures have in common."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from reflexarc.hil.gate.episode import Result
from reflexarc.hil.gate.factors import FACTORS
from reflexarc.runtime.hal import Floats

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_AFTER_PUSH_S = 1.5
Finding = dict[str, Any]


def interval(passed: int, episodes: int) -> list[float]:
    """Wilson's, which stays honest at 0 and at 100%."""
    z, rate = _Z, passed / episodes
    middle, weight = rate + z**2 / (2 * episodes), 1 + z**2 / episodes
    half = z * math.sqrt(rate * (1 - rate) / episodes + z**2 / (4 * episodes**2))
    return [round(min(max((middle + sign * half) / weight, 0), 1), 4) for sign in (-1, 1)]


def episodes_needed(rate: float) -> int:
    """The fewest whose interval can lie above this rate. No number can show 100%, so that asks
    for as many as `CONFIDENCE` does.
    """
    rate = rate if rate < 1 else CONFIDENCE
    return math.ceil(_Z**2 * rate / (1 - rate))


def explain(runs: Sequence[Result], duration_s: float) -> list[Finding]:
    return [each for each in suspects(runs, duration_s) if each["p_value"] < 1 - CONFIDENCE]


def suspects(runs: Sequence[Result], duration_s: float) -> list[Finding]:
    """The likeliest first. Each p-value is multiplied by the number of things tried."""
    tried = [*_ranks(runs), *_after_the_push(runs, duration_s)]
    found = [each | {"p_value": float(f"{each['p_value'] * len(tried):.2g}")} for each in tried]
    return sorted((f for f in found if f["p_value"] < 1), key=lambda f: f["p_value"])


def _ranks(runs: Sequence[Result]) -> Iterator[Finding]:
    """Spearman's test against how long an episode lasted, which says more than whether it did."""
    lasted = _ranked(np.array([math.inf if run["passed"] else run["time_s"] for run in runs]))
    failed = np.array([not run["passed"] for run in runs])
    count, failures = len(runs), int(failed.sum())
    for name in runs[0]["values"] if 0 < failures < count else ():
        values = np.array([run["values"][name] for run in runs])
        if np.ptp(values) == 0:
            continue
        z = -np.corrcoef(_ranked(values), lasted)[0, 1] * math.sqrt(count - 1)
        middle = float(np.median(values))
        low, high = (
            failed[half].mean() if half.any() else 0 for half in (values <= middle, values > middle)
        )
        unit = FACTORS[name].unit if name in FACTORS else ""
        yield {
            "name": name,
            "p_value": 2 * NormalDist().cdf(-abs(z)),
            "worse": "high" if z > 0 else "low",
            "text": f"{high:.0%} fail above {f'{middle:.3g} {unit}'.strip()}, and {low:.0%} below",
        }


def _ranked(values: Floats) -> Floats:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _after_the_push(runs: Sequence[Result], duration_s: float) -> Iterator[Finding]:
    """Of the episodes that lasted until their push, and then ended early."""
    pushed = [
        r for r in runs if r["push_at_s"] and r["push_at_s"] <= r["time_s"] < duration_s - 0.1
    ]
    if not pushed:
        return
    soon = sum(run["time_s"] - run["push_at_s"] < _AFTER_PUSH_S for run in pushed)
    by_chance = np.array([min(_AFTER_PUSH_S / (duration_s - r["push_at_s"]), 1) for r in pushed])
    spread = math.sqrt(np.sum(by_chance * (1 - by_chance))) or math.inf
    failures = sum(not run["passed"] for run in runs)
    yield {
        "name": "push_m_s",
        "p_value": NormalDist().cdf((by_chance.sum() - soon + 0.5) / spread),
        "worse": "high",
        "text": f"{soon} of the {failures} failures came within {_AFTER_PUSH_S:g} s of the push",
    }

"""Naming the mistake in a gait clock."""

import itertools
import json
import math

import numpy as np

from reflexarc.models.check.findings import Finding, number
from reflexarc.models.check.rollout.file import LATE_START
from reflexarc.models.check.rollout.fitting import SETTLED, are_close, is_near, varies
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.terms import Phase


def cycles_per_step(wave: Floats) -> float | None:
    """None unless it is a sine, in which each value follows from its two neighbours."""
    middle, neighbours = wave[1:-1], (wave[2:] + wave[:-2]) / 2
    if not varies(middle):
        return None
    cosine = middle @ neighbours / (middle @ middle)
    is_sine = abs(cosine) < 1 and np.abs(neighbours - cosine * middle).max() < 1e-4 * np.ptp(wave)
    return math.acos(cosine) / math.tau if is_sine else None


def diagnose_phase(
    settings: Phase, rate_hz: float, ours: Floats, theirs: Floats, begins_late: bool
) -> Finding:
    if not (speed := cycles_per_step(theirs[:, 0])):
        message = "the trainer's is no steady sine. Does it stop, as `standing` does, or vary?"
    elif not is_near(hz := speed * rate_hz, settings.frequency_hz or 1 / (settings.period_s or 1)):
        message = f"the trainer has period_s = {number(1 / hz)}, or frequency_hz = {number(hz)}."
    elif not varies(ours).any():
        message = "the trainer's runs where this one stands still. Look at `standing`."
    elif begins_late:
        return LATE_START
    else:
        message = _other_angles(settings, speed, theirs)
    return Finding("phase", "phase", message)


def _other_angles(settings: Phase, speed: float, theirs: Floats) -> str:
    steps = np.arange(SETTLED, SETTLED + len(theirs))[:, None]
    for first_step, shifts, functions in itertools.product(
        (settings.first_step, 0, 1, 2),
        (settings.shifts, settings.shifts[::-1]),
        (settings.functions, settings.functions[::-1]),
    ):
        angles = math.tau * ((steps + first_step) * speed + shifts)
        if are_close(np.hstack([getattr(np, name)(angles) for name in functions]), theirs).all():
            found = {"functions": functions, "shifts": shifts, "first_step": first_step}
            own = settings.model_dump()
            changes = [f"{k} = {json.dumps(v)}" for k, v in found.items() if v != own[k]]
            return f"the trainer has {' and '.join(changes) or 'no scale, offset or clip'}."
    basis = np.hstack([np.sin(math.tau * speed * steps), np.cos(math.tau * speed * steps)])
    sines, cosines = np.linalg.lstsq(basis, theirs, rcond=None)[0]
    listed = ", ".join(number(s % 1) for s in np.round(np.arctan2(cosines, sines) / math.tau, 3))
    return f'the trainer has functions = ["sin"], shifts = [{listed}] and first_step = 0.'

"""Naming the mistake in a gait clock."""

import math

import numpy as np

from reflexarc.models.check.findings import Finding, number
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


def diagnose_phase(settings: Phase, rate_hz: float, ours: Floats, theirs: Floats) -> Finding:
    if not (speed := cycles_per_step(theirs[:, 0])):
        message = "the trainer's is no steady sine. Does it stop, as `standing` does, or vary?"
    elif not is_near(hz := speed * rate_hz, settings.frequency_hz or 1 / (settings.period_s or 1)):
        message = f"the trainer has period_s = {number(1 / hz)}, or frequency_hz = {number(hz)}."
    else:
        message = _other_angles(settings, speed, theirs)
        if not varies(ours).any():
            message = "the trainer's runs where this one stands still. Look at `standing`."
    return Finding("phase", "phase", message)


def _other_angles(settings: Phase, speed: float, theirs: Floats) -> str:
    steps = np.arange(SETTLED, SETTLED + len(theirs))[:, None]
    for first_step in (settings.first_step, 0, 1, 2):
        angles = math.tau * ((steps + first_step) * speed + settings.shifts)
        for functions in (settings.functions, settings.functions[::-1]):
            if are_close(np.hstack([getattr(np, f)(angles) for f in functions]), theirs).all():
                changes = [f"functions = {functions}".replace("'", '"')] * (
                    functions != settings.functions
                ) + [f"first_step = {first_step}"] * (first_step != settings.first_step)
                return f"the trainer has {' and '.join(changes) or 'no scale, offset or clip'}."
    basis = np.hstack([np.sin(math.tau * speed * steps), np.cos(math.tau * speed * steps)])
    sines, cosines = np.linalg.lstsq(basis, theirs, rcond=None)[0]
    shifts = ", ".join(number(s % 1) for s in np.round(np.arctan2(cosines, sines) / math.tau, 3))
    return (
        f'the trainer has functions = ["sin"], shifts = [{shifts}] and first_step = 0, '
        "if the rollout begins at a reset."
    )

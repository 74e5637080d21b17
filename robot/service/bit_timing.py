"""Sample points and synchronisation jump widths (SJW), for devices that need their own.

All comes from the `info_data` of `ip -details -json link show`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

Info = dict[str, Any]
_NEAR_ENOUGH = 0.02


class Phase(NamedTuple):
    """Of a frame. `ip` has the same words for both, with a prefix."""

    key: str
    prefix: str
    sjw: int  # as mjbots gives it for moteus, in time quanta


ARBITRATION, DATA = Phase("bittiming", "", 10), Phase("data_bittiming", "d", 5)


class Timing(NamedTuple):
    sample_point: float
    sjw: int


def arguments(info: Info, phase: Phase, bitrate: int, sample_point: float | None) -> str:
    """For `ip link set`. Without a sample point, the kernel chooses."""
    words: dict[str, float] = {"bitrate": bitrate}
    if sample_point:
        sjw = _reachable(info, phase, bitrate, sample_point).sjw
        words |= {"sample-point": sample_point, "sjw": sjw}
    return " ".join(f"{phase.prefix}{word} {value}" for word, value in words.items())


def has_bitrate(info: Info, phase: Phase, bitrate: int) -> bool:
    return math.isclose(info.get(phase.key, {}).get("bitrate") or 0, bitrate, rel_tol=0.005)


def has_timing(info: Info, phase: Phase, bitrate: int, sample_point: float) -> bool:
    """Whether it is as near to what is wanted as the adapter can come."""
    now, best = info.get(phase.key, {}), _reachable(info, phase, bitrate, sample_point)
    allowed = max(abs(best.sample_point - sample_point) + 0.002, _NEAR_ENOUGH)
    widest = min(best.sjw, now.get("phase_seg1", math.inf), now.get("phase_seg2", math.inf))
    is_near = abs(timing_of(info, phase).sample_point - sample_point) <= allowed
    return bool(is_near and timing_of(info, phase).sjw >= widest)


def timing_of(info: Info, phase: Phase) -> Timing:
    now = info.get(phase.key, {})
    return Timing(float(now.get("sample_point", 0)), now.get("sjw", 0))  # it may come as text


def _reachable(info: Info, phase: Phase, bitrate: int, sample_point: float) -> Timing:
    """What the kernel will make of it: the latest sample point that is not later than the one asked
    for. It refuses an SJW above the adapter's maximum, or longer than a phase segment.
    """
    limits = info.get(f"{phase.key}_const", {})
    sjw = min(phase.sjw, limits.get("sjw", {}).get("max", phase.sjw))
    timings = [
        Timing((1 + before) / (1 + before + after), min(sjw, math.ceil(before / 2), after))
        for before, after in _divisions(limits, info.get("clock", 0) / bitrate)
    ]
    early = [timing for timing in timings if timing.sample_point < sample_point + 0.001]
    return max(early, default=Timing(sample_point, sjw))


def _divisions(limits: Info, cycles: float) -> Iterator[tuple[int, int]]:
    """Each way to divide a bit of so many clock cycles: the quanta before and after the sample."""
    if not cycles or not limits.keys() >= {"tseg1", "tseg2", "brp"}:
        return
    first, second, prescalers = (
        range(limits[key]["min"], limits[key]["max"] + 1) for key in ("tseg1", "tseg2", "brp")
    )
    for prescaler in prescalers:
        if cycles % prescaler == 0 and prescaler % (limits.get("brp_inc") or 1) == 0:
            quanta = int(cycles / prescaler) - 1  # one is for synchronisation
            yield from ((quanta - after, after) for after in second if quanta - after in first)

"""Watching a bus for some seconds: its round trip, what it loses, and what its sensors send."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from reflexarc.robot.selftest.devices import failures
from reflexarc.robot.selftest.dropouts import Dropouts
from reflexarc.robot.selftest.finding import Finding, ms
from reflexarc.robot.selftest.limp_bus import PERIOD_NS, LimpBus
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns
from reflexarc.runtime.core.timeouts import STALL_NS
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.timing.layout import USABLE, longest_round_trip_ns
from reflexarc.runtime.timing.rates import Rates

_LOOK_EVERY_NS = NS_PER_MS // 10
_LEAST_ERRORS, _LEAST_SHARE = 3, 0.005  # less loss than both is no sign of a fault
_LAG_NS = 10 * NS_PER_MS  # by which a sample may be older than its round trip explains
# A serial line drops late replies, and its driver would take a longer pause for a restart.
_QUIET_NS = {"can": 600 * NS_PER_MS, "serial": 150 * NS_PER_MS}
_ADAPTER = (
    "If the adapter has a baud rate, raise that. Otherwise use one that does not buffer, on a USB "
    "port of its own."
)
_CABLES = {
    "can": "Check the connectors, and that each end of the bus has 120 ohms.",
    "serial": "Check the connectors and the ground, and shorten the cable.",
}
_ERRORS = {
    "bus_errors": "error frames",
    "corrupt_frames": "corrupt frames",
    "unsent_frames": "frames that could not be sent",
}


@dataclass
class TrafficLog:
    """What was seen. A poll is asked only once, so that no loss is hidden."""

    seconds: float = 0.0
    polls: int = 0
    round_trips_ns: list[int] = field(default_factory=list)  # of polls that all motors answered
    ages_ns: list[float] = field(default_factory=list)  # of the oldest sample, at those moments
    alone_ns: dict[str, int] = field(default_factory=dict)  # each one's, on a quiet bus
    lost: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    samples: Counter[str] = field(default_factory=Counter)  # that each sensor has sent
    readings: dict[str, list[Floats]] = field(default_factory=dict)  # each sensor's, at each poll
    failures: dict[str, Finding] = field(default_factory=dict)  # of the devices that are unfit


def watch(bus: LimpBus, motors: list[str], seconds: float) -> TrafficLog:
    seen, clock = TrafficLog(readings={name: [] for name in bus.sensors}), bus.clock
    bus.tick()
    dropouts = Dropouts(bus)
    start_ns, errors, samples = clock.now_ns(), _errors(bus), bus.facts.samples.copy()
    while clock.now_ns() < start_ns + to_ns(seconds):
        _poll(bus, motors, seen)
        dropouts.look()
        for name, readings in seen.readings.items():
            readings.append(bus.state.sensors[name].copy())
    seen.seconds = (clock.now_ns() - start_ns) / NS_PER_S
    seen.errors, seen.samples = _errors(bus) - errors, bus.facts.samples - samples
    seen.failures = failures(bus, dropouts.findings())
    if motors:
        first, second = (_poll_alone(bus, motors) for _ in range(2))
        seen.alone_ns = {name: min(first[name], second[name]) for name in first if name in second}
    return seen


def _errors(bus: LimpBus) -> Counter[str]:
    counts = bus.tally.as_dict()
    return Counter({what: sum(counts.get(what, {}).values()) for what in _ERRORS})


def _poll(bus: LimpBus, motors: list[str], seen: TrafficLog) -> None:
    asked_ns, clock = bus.ask(), bus.clock
    before = {name: bus.sample_ns(name) for name in motors}
    while True:
        bus.take_replies()
        now_ns = clock.now_ns()
        missing = [name for name in motors if bus.sample_ns(name) == before[name]]
        if not missing or now_ns - asked_ns > STALL_NS:
            break
        clock.sleep_until(now_ns + _LOOK_EVERY_NS)
    seen.polls += 1
    seen.lost.update(missing)
    if motors and not missing:
        seen.round_trips_ns.append(now_ns - asked_ns)
        seen.ages_ns.append(now_ns - min(map(bus.sample_ns, motors)))


def _poll_alone(bus: LimpBus, motors: list[str]) -> dict[str, int]:
    """Replies have no number. Among other polls, one that is whole ticks late looks punctual."""
    clock, quiet_ns = bus.clock, _QUIET_NS[bus.robot.buses[bus.name].kind]
    clock.sleep_until(clock.now_ns() + quiet_ns)
    bus.take_replies()
    waiting, asked_ns = {name: bus.sample_ns(name) for name in motors}, bus.ask_at_once()
    took_ns = {}
    while waiting and clock.now_ns() - asked_ns < quiet_ns:
        clock.sleep_until(clock.now_ns() + _LOOK_EVERY_NS)
        bus.take_replies()
        for name in [name for name in waiting if bus.sample_ns(name) != waiting[name]]:
            took_ns[name] = clock.now_ns() - asked_ns
            del waiting[name]
    return took_ns


def _rate_hz(bus: LimpBus) -> float:
    return bus.robot.timing.bus_rate_hz or NS_PER_S / PERIOD_NS


def too_full(bus: LimpBus) -> Finding | None:
    """Calculated. On such a bus, all that could be measured would be misleading."""
    wire_ns, rate_hz = bus.traffic[0].exchange_ns, _rate_hz(bus)
    if wire_ns <= USABLE * NS_PER_S / rate_hz:
        return None
    fix = "Raise the bit or baud rate, use more buses, or lower timing.bus_rate_hz."
    text = f"the frames alone take {ms(wire_ns)}, too long for {rate_hz:g} Hz. {fix}"
    return Finding((), "round trip", "failed", text)


def round_trip(bus: LimpBus, seen: TrafficLog) -> Iterator[Finding]:
    if not seen.round_trips_ns:
        return
    usual_ns, rare_ns = np.percentile(seen.round_trips_ns, [50, 99])
    wire_ns, rate_hz = bus.traffic[0].exchange_ns, _rate_hz(bus)
    bus_ns = round(NS_PER_S / rate_hz)
    most_ns = longest_round_trip_ns(Rates(bus_ns, max(PERIOD_NS // bus_ns, 1)), wire_ns)
    late = tuple(name for name, took_ns in seen.alone_ns.items() if took_ns > usual_ns + _LAG_NS)
    age_ns = max(float(np.median(seen.ages_ns)), *seen.alone_ns.values(), 0)
    text = f"{ms(usual_ns)}, and within {ms(rare_ns)} in 99% of {len(seen.round_trips_ns)} polls"
    if 0 < len(late) < len(seen.alone_ns):
        fix = "The others do not, so check its cable and its firmware."
        text = f"replies come {ms(age_ns)} after their request. {fix}"
    elif age_ns > usual_ns + _LAG_NS:
        text = f"replies come {ms(age_ns)} or more after their request. {_ADAPTER}"
    elif usual_ns >= most_ns:
        text += f". {rate_hz:g} Hz needs less than {ms(most_ns)}. {_ADAPTER}"
    else:
        yield Finding((), "round trip", "proved", f"{text}: enough for {rate_hz:g} Hz")
        return
    yield Finding(late if len(late) < len(seen.alone_ns) else (), "round trip", "failed", text)


def loss(bus: LimpBus, motors: list[str], seen: TrafficLog) -> Finding:
    replies = seen.polls * len(motors)
    frames, lost = replies + seen.samples.total(), seen.lost.total()
    counts = [f"{lost} of {replies} replies lost"] if motors else []
    counts += [f"{count} {_ERRORS[what]}" for what, count in seen.errors.items()]
    text = f"{', '.join(counts) or 'no corrupt frames'} in {seen.seconds:.0f} s"
    least = max(_LEAST_ERRORS, math.ceil(_LEAST_SHARE * frames))
    if lost + seen.errors.total() < least:
        return Finding((), "loss", "proved", text)
    culprits = tuple(name for name, count in seen.lost.items() if count > 0.6 * lost >= 0.6 * least)
    return Finding(culprits, "loss", "failed", f"{text}. {_CABLES[bus.robot.buses[bus.name].kind]}")

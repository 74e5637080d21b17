"""Whether each motor's own timeout trips, and after how long.

The motors are switched on limp, and the bus falls silent. Those that have not timed out are still
on afterwards. Several silences narrow the time down.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from reflexarc.robot.selftest.devices import set_up_failure
from reflexarc.robot.selftest.finding import Finding, Status, ms
from reflexarc.robot.selftest.limp_bus import PERIOD_NS, LimpBus
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns

_MOST_TRIALS = 10
_READY_S, _SWITCH_ON_S = 4.0, 1.0
_LEAD_IN_S = 0.06
_NOTICING_S = 1.2  # a servo's watchdog, and an ODrive's state, are heard only now and then
_CLOSE_SHARE = 0.05  # of the timeout: how narrowly it is measured
_EARLY_SHARE, _LATE_SHARE, _SLACK_NS = 0.75, 1.1, 5 * NS_PER_MS
_LONGEST_NS = NS_PER_S  # that is waited beyond the timeout
_FIX = "Update its firmware, or set the timeout with its maker's tool."


@dataclass
class _Bracket:
    outlasted_ns: float = 0.0  # the longest silence after which it was still on
    tripped_ns: float = math.inf  # the shortest after which it was not
    trips: int = 0  # one alone could have been a restart

    def add(self, silence_ns: float, has_tripped: bool) -> None:
        if has_tripped:
            self.tripped_ns, self.trips = min(self.tripped_ns, silence_ns), self.trips + 1
            return
        self.outlasted_ns = max(self.outlasted_ns, silence_ns)
        if silence_ns >= self.tripped_ns + _SLACK_NS:  # so that was something else
            self.tripped_ns, self.trips = math.inf, 0


def timeout_findings(bus: LimpBus, motors: list[str]) -> Iterator[Finding]:
    untimed, timeout_ns = bus.untimed_motors(), to_ns(bus.robot.safety.motor_timeout_s)
    for name in motors:
        if name in untimed:
            text = "has none, so it keeps its last command if the computer or the cable dies."
            fix = untimed[name] or "Keep a switch that cuts its power within reach."
            yield Finding((name,), "timeout", "unproved", f"{text} {fix}")
    brackets = {name: _Bracket() for name in motors if name not in untimed}
    try:
        for _ in range(_MOST_TRIALS):
            if not (silence_ns := _next_silence(list(brackets.values()), timeout_ns)):
                break
            if stuck := _switch_on(bus, list(brackets)):
                yield from (_stuck(bus, name) for name in stuck if name not in bus.faults)
                brackets = {name: brackets[name] for name in brackets if name not in stuck}
            _try_silence(bus, brackets, silence_ns)
            if bus.faults:
                break
    finally:
        if len(untimed) < len(motors):
            _switch_off(bus, motors)
    yield from (set_up_failure(problem, name) for name, problem in bus.faults.items())
    for name, bracket in brackets.items():
        status, text = _verdict(bracket, timeout_ns)
        if bus.faults:
            status, text = "unproved", "not timed to the end, since a motor had a fault."
        elif bracket.tripped_ns == math.inf and bus.robot.safety.accept_no_motor_timeout:
            status = "warning"
        yield Finding((name,), "timeout", status, text)


def _latest_ns(timeout_ns: int) -> float:
    return _LATE_SHARE * timeout_ns + _SLACK_NS


def _next_silence(brackets: list[_Bracket], timeout_ns: int) -> float | None:
    """First just beyond the timeout and just short of it, as that usually settles the verdict."""
    guesses = _latest_ns(timeout_ns), 0.9 * timeout_ns - _SLACK_NS, timeout_ns + _LONGEST_NS
    for guess_ns in guesses:
        if any(b.outlasted_ns < guess_ns < b.tripped_ns - _SLACK_NS for b in brackets):
            return guess_ns
    widths = [(b.tripped_ns - b.outlasted_ns, b) for b in brackets if b.tripped_ns < math.inf]
    width_ns, widest = max(widths, key=lambda pair: pair[0], default=(0, _Bracket()))
    if width_ns <= max(2 * _CLOSE_SHARE * timeout_ns, PERIOD_NS):
        return next((b.tripped_ns + PERIOD_NS for b in brackets if b.trips == 1), None)
    return widest.outlasted_ns + width_ns / 2


def _switch_off(bus: LimpBus, motors: list[str]) -> None:
    """And wait until they are set up again. A timeout is a fault to some drives."""

    def are_ready() -> bool:
        if any(map(bus.is_on, motors)):
            bus.switch_off()
            return False
        bus.clear_faults()
        return not any(map(bus.problem, motors))

    bus.switch_off()
    bus.tick_until(are_ready, _READY_S)


def _switch_on(bus: LimpBus, motors: list[str]) -> list[str]:
    """Returns those that do not come on."""

    def are_on() -> bool:
        bus.switch_on(motors)
        bus.command_limp()
        return all(map(bus.is_on, motors))

    _switch_off(bus, motors)
    bus.tick_until(are_on, _SWITCH_ON_S)
    return [name for name in motors if not bus.is_on(name)]


def _stuck(bus: LimpBus, name: str) -> Finding:
    why = f": {problem.message.rstrip('.')}" if (problem := bus.problem(name)) else ""
    text = f"does not switch on{why}. Check its supply, and try it with its maker's tool."
    return Finding((name,), "switching on", "failed", text)


def _try_silence(bus: LimpBus, brackets: dict[str, _Bracket], silence_ns: float) -> None:
    """The longest gap between two commands counts, since this computer may make one too."""
    sent_ns, tripped, told = [bus.command_limp()], set[str](), bus.facts.timeouts.copy()

    def command_and_look() -> bool:
        sent_ns.append(bus.command_limp())
        tripped.update(bus.facts.timeouts - told, (n for n in brackets if not bus.is_on(n)))
        return tripped >= brackets.keys()

    bus.tick_until(command_and_look, _LEAD_IN_S)
    bus.clock.sleep_until(sent_ns[-1] + math.ceil(silence_ns))
    sent_ns.append(bus.command_limp())
    bus.tick_until(command_and_look, _NOTICING_S)
    gap_ns = max(later - earlier for earlier, later in pairwise(sent_ns))
    for name, bracket in brackets.items():
        bracket.add(gap_ns, name in tripped)


def _verdict(bracket: _Bracket, timeout_ns: int) -> tuple[Status, str]:
    low_ns, high_ns = sorted((bracket.outlasted_ns, bracket.tripped_ns))
    wanted = f"safety.motor_timeout_s is {ms(timeout_ns)}"
    if high_ns == math.inf:
        return "failed", f"was still on after {ms(low_ns)} of silence, and {wanted}. {_FIX}"
    text = f"trips after {low_ns / NS_PER_MS:.0f} to {ms(high_ns)} of silence"
    if low_ns >= _latest_ns(timeout_ns):
        return "failed", f"{text}, and {wanted}. {_FIX}"
    if high_ns < min(_EARLY_SHARE * timeout_ns, timeout_ns - PERIOD_NS):  # a drive may round
        return "failed", f"{text}, and {wanted}. A short stall could drop the robot. {_FIX}"
    if high_ns > _latest_ns(timeout_ns) + PERIOD_NS or bracket.trips < 2:
        return "unproved", f"{text}. This computer was too busy to time it closely. Try again."
    return "proved", text

"""How long each tick took, stage by stage, and how old the state behind each command was."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

from reflexarc.runtime.controller import Origin
from reflexarc.runtime.statistics import Histogram, Tally
from reflexarc.runtime.timing.pacer import Pacer
from reflexarc.runtime.timing.stages import STAGES, StageHistograms


class TickTimes(NamedTuple):
    late_ns: int = 0  # a duration. The others are times
    asked_ns: int = 0
    received_ns: int = 0
    checked_ns: int = 0
    decided_ns: int = 0
    acted_ns: int = 0
    sent_ns: int = 0
    delivered_ns: int = 0  # 0 if no command went out
    ended_ns: int = 0


class Meter:
    """It also teaches the pacer how long the loop's own work takes."""

    def __init__(self, pacer: Pacer, sensors: Sequence[str], tally: Tally) -> None:
        self._pacer, self._tally = pacer, tally
        self.latency, self.stages = Histogram(), StageHistograms()
        self.sensor_ages = {name: Histogram() for name in sensors}
        # Of the last tick. NaN stands for what it did not have.
        self.times, self.latency_ns = TickTimes(), nan
        self.stage_ns: tuple[float, ...] = (nan,) * len(STAGES)

    def add(self, times: TickTimes, has_stepped: bool, origin: Origin | None) -> None:
        pacer, delivered_ns = self._pacer, times.delivered_ns
        self.times, self.latency_ns = times, nan
        self.stage_ns = (
            times.late_ns,
            times.received_ns - times.asked_ns,
            times.checked_ns - times.received_ns,
            times.decided_ns - times.checked_ns if has_stepped else nan,
            times.acted_ns - times.decided_ns if pacer.plan.holds else nan,
            times.sent_ns - times.acted_ns if delivered_ns else nan,
            times.ended_ns - times.sent_ns,
        )
        self.stages.add(self.stage_ns)
        pacer.guards.add(times.checked_ns - times.received_ns)
        if not delivered_ns:
            return
        on_the_wire_ns = pacer.budget.exchange_ns // 2  # commands are half an exchange
        pacer.sending.add(max(delivered_ns - on_the_wire_ns - times.acted_ns, 0))
        if origin:
            self._add_latency(origin, delivered_ns)

    def _add_latency(self, origin: Origin, delivered_ns: int) -> None:
        self.latency_ns = delivered_ns - min(origin.joint_time_ns)
        self.latency.add(self.latency_ns)
        if self._pacer.missed_the_delay(self.latency_ns, origin.dropped_steps):
            self._tally.add("missed_delay", "policy")
        for name, ages in self.sensor_ages.items():
            ages.add(delivered_ns - origin.sensor_time_ns[name])

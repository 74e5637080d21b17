"""How long each tick took, stage by stage, and how old the state behind each command was."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

from reflexarc.runtime.controller import Origin
from reflexarc.runtime.statistics import Histogram, Tally
from reflexarc.runtime.timing.pacer import Pacer
from reflexarc.runtime.timing.stages import STAGES, StageHistograms


@dataclass(slots=True)
class TickRecord:
    """What a tick notes as it goes, in this order."""

    is_step_due: bool = False
    late_ns: int = 0  # how late it woke
    asked_ns: int = 0
    polled_ns: int = 0  # when the request left
    received_ns: int = 0
    sample_ns: int = 0  # the time that the state is of
    checked_ns: int = 0
    decided_ns: int = 0
    has_stepped: bool = False
    acted_ns: int = 0
    origin: Origin | None = None
    delivered_ns: int = 0  # 0 if no command went out
    sent_ns: int = 0
    ended_ns: int = 0


class Meter:
    """It also teaches the pacer how long the loop's own work takes."""

    def __init__(self, pacer: Pacer, sensors: Sequence[str], tally: Tally) -> None:
        self._pacer, self._tally = pacer, tally
        self.latency, self.stages = Histogram(), StageHistograms()
        self.sensor_ages = {name: Histogram() for name in sensors}
        # Of the last tick. NaN stands for what it did not have.
        self.times, self.latency_ns = TickRecord(), nan
        self.stage_ns: tuple[float, ...] = (nan,) * len(STAGES)

    def add(self, times: TickRecord) -> None:
        pacer, delivered_ns = self._pacer, times.delivered_ns
        self.times, self.latency_ns = times, nan
        self.stage_ns = (
            times.late_ns,
            times.received_ns - times.asked_ns,
            times.checked_ns - times.received_ns,
            times.decided_ns - times.checked_ns if times.has_stepped else nan,
            times.acted_ns - times.decided_ns if pacer.layout.holds_delay else nan,
            times.sent_ns - times.acted_ns if delivered_ns else nan,
            times.ended_ns - times.sent_ns,
        )
        self.stages.add(self.stage_ns)
        pacer.guards.add(times.checked_ns - times.received_ns)
        if not delivered_ns:
            return
        on_the_wire_ns = pacer.budget.exchange_ns // 2  # commands are half an exchange
        pacer.sending.add(max(delivered_ns - on_the_wire_ns - times.acted_ns, 0))
        if times.origin:
            self._add_latency(times.origin, delivered_ns)

    def _add_latency(self, origin: Origin, delivered_ns: int) -> None:
        self.latency_ns = delivered_ns - min(origin.joint_time_ns)
        self.latency.add(self.latency_ns)
        if self._pacer.missed_the_delay(self.latency_ns, origin.dropped_steps):
            self._tally.add("missed_delay", "policy")
        for name, ages in self.sensor_ages.items():
            ages.add(delivered_ns - origin.sensor_time_ns[name])

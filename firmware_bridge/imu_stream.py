"""What the drivers of all IMUs that stream over a serial line share."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import ClassVar, Generic, TypeVar

from reflexarc.firmware_bridge.driver import WAKING_NS, Driver, DriverContext, Link
from reflexarc.firmware_bridge.imu_requests import ImuRequests
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Problem, Traffic

LEAST_SHARE_OF_RATE = 0.7
_REVIEW_NS = NS_PER_S // 2
_KEPT_S = 0.06  # of samples, to choose from under a held delay: over the longest bus period
_TIME_EVERY_NS = NS_PER_S
_USUAL_DELAY_NS = 10 * NS_PER_MS  # of USB and the unit, which may also wait for its next sample
_UNTIMED = (
    "It answers no request, so a constant delay would go unseen. Check the wire to its RX, and "
    "update its firmware."
)
Sample = TypeVar("Sample")


class ImuStream(Driver, Generic[Sample]):
    """Keeps the last few samples, gives the one that is wanted, and watches rate and delay."""

    bus_kind = "serial"
    asks = False
    harmless_request: ClassVar[bytes]  # whose answer is timed
    answer_bytes: ClassVar[int]

    def __init__(self, context: DriverContext, rate_hz: float, sample_bytes: int) -> None:
        super().__init__(context)
        self._name, self._rate_hz = context.names[0], rate_hz
        self._period_ns = round(NS_PER_S / rate_hz)
        self._baud = baud = context.robot.buses[context.bus].baud or 0
        self._wire_ns = byte_time_ns(sample_bytes, baud)
        if self._wire_ns > self._period_ns:
            raise InputError(
                f"sensors.{self._name}.rate_hz: {baud} baud carries at most "
                f"{NS_PER_S // self._wire_ns} samples a second, not {rate_hz:g}. "
                "Raise the baud rate, on the unit and here."
            )
        self._state, self._clock, self._tally = context.state, context.clock, context.tally
        self._recent: deque[Sample] = deque(maxlen=math.ceil(rate_hz * _KEPT_S) + 1)
        self._taken: Sample | None = None
        self._reviewed_ns: int | None = None
        self._samples_since_review = 0
        self._judges_rate = True  # cleared by a driver that holds samples back, for one review
        self._requests = ImuRequests(self._clock, lambda data: self._link.write(data))
        self._needs_set_up, self._steps = True, self._supervise()

    # What a family fills in

    def _parse(self, data: bytes, now_ns: int) -> tuple[Sequence[Sample], int]:
        """The samples that these bytes complete, and the number of corrupt frames among them."""
        raise NotImplementedError

    def _time_ns(self, sample: Sample) -> int:
        """When it was taken, on the host's clock."""
        raise NotImplementedError

    def _decode(self, sample: Sample) -> tuple[Sequence[float], bool]:
        """An IMU's ten values, and whether they came from an emulator."""
        raise NotImplementedError

    def _set_up(self) -> Iterator[None]:
        """At the start, and whenever its stream has been slow, as after a restart."""
        raise NotImplementedError

    # Reading

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        self._link = link

    def traffic(self) -> Traffic:
        return Traffic(self._bus, sensor=self._name, oldest_ns=self._wire_ns + self._period_ns)

    def collect(self) -> bool:
        data, now_ns = self._link.read(), self._clock.now_ns()
        samples, corrupt = self._parse(data, now_ns)
        self._recent += samples
        next(self._steps)
        self._state.facts.samples[self._name] += len(samples)
        if self._reviewed_ns is None:  # until the first tick nobody reads, and the port overflows
            self._reviewed_ns = now_ns
        else:
            self._samples_since_review += len(samples)
            if corrupt:
                self._tally.add("corrupt_frames", self._name, corrupt)
        if self._recent and (sample := self._choose()) is not self._taken:
            self._take(sample)
        if now_ns - self._reviewed_ns >= _REVIEW_NS:
            expected = (now_ns - self._reviewed_ns) / self._period_ns
            is_slow = self._samples_since_review < LEAST_SHARE_OF_RATE * expected - 1
            if is_slow and self._judges_rate:
                self._tally.add("slow_sensor", self._name)
                self._needs_set_up = True
            self._reviewed_ns, self._samples_since_review, self._judges_rate = now_ns, 0, True
        return True

    def is_settled(self) -> bool:
        newest_ns = self._time_ns(self._recent[-1]) if self._recent else 0
        return newest_ns + self._period_ns / 2 >= self.sample_ns

    def _choose(self) -> Sample:
        if self.sample_ns == math.inf:
            return self._recent[-1]
        return min(self._recent, key=lambda sample: abs(self._time_ns(sample) - self.sample_ns))

    def _take(self, sample: Sample) -> None:
        self._taken = sample
        self._state.sensors[self._name][:], emulated = self._decode(sample)
        self._state.sensor_time_ns[self._name] = self._time_ns(sample)
        self.origins[self._name] = "emulated" if emulated else "real"

    # Setting up and timing

    def use_spare_time(self, until_ns: int) -> None:
        """Read only at ticks, an answer would seem as late as the next of those."""
        until_ns -= WAKING_NS
        while self._requests.is_timing and self._clock.now_ns() < until_ns and self._is_idle():
            self._clock.wait_readable([self._link.fileno()], until_ns)
            self.collect()

    def _is_idle(self) -> bool:
        return not self._state.enabled.any()

    def _supervise(self) -> Iterator[None]:
        """For ever. Motors that were found holding must not keep it from being timed once."""
        delays_ns, misses = self._state.sensor_delay_ns, 0
        delays_ns[self._name] = math.nan
        while True:
            if self._needs_set_up:
                yield from self._set_up()
                self._needs_set_up = False
            if not self._requests.has_answered:
                delays_ns.pop(self._name, None)
                self._state.facts.assumed(self._name, "delay", _UNTIMED)
                while not (self._requests.has_answered or self._needs_set_up):
                    yield
                continue
            if math.isnan(delays_ns.setdefault(self._name, math.nan)) or self._is_idle():
                trip_ns = yield from self._requests.round_trip_ns(self.harmless_request)
                misses = misses + 1 if trip_ns is None else 0
                if trip_ns is not None:
                    self._record_delay(trip_ns)
                elif misses > 1:
                    delays_ns[self._name] = math.nan
            yield from self._requests.wait(_TIME_EVERY_NS, until=lambda: self._needs_set_up)

    def _record_delay(self, round_trip_ns: int) -> None:
        """Nothing tells which way the time was lost, so all of it is taken for the stream's."""
        on_wire_ns = byte_time_ns(len(self.harmless_request) + self.answer_bytes, self._baud)
        self._state.sensor_delay_ns[self._name] = delay_ns = max(round_trip_ns - on_wire_ns, 0)
        delay = f"{delay_ns / NS_PER_MS:.1f} ms"
        self._state.facts.proved(self._name, "delay", f"{delay}, from a request to its answer")
        if delay_ns > _USUAL_DELAY_NS + self._period_ns:
            self._warn(
                "late_sensor",
                f"answers {delay} late, so its readings may be that much older than they seem. "
                "Connect it by a faster adapter.",
            )

    def _explain(self, what: str, code: str = "stale_sensor") -> None:
        """Why it gives no samples."""
        problem = Problem(code, self._name, f"{self._name} {what}")
        self._state.sensor_problems[self._name] = problem

    def _explain_silence(self, factory_baud: int, baud_advice: str) -> None:
        what = "has not answered. Check its power, both data wires and its baud rate."
        if self._baud != factory_baud:
            what += f" A new unit is at {factory_baud} baud: {baud_advice}."
        self._explain(what, "stale_sensor" if self._recent else "no_answer")

    def _warn(self, code: str, what: str) -> None:
        self._state.warn(Problem(code, self._name, f"{self._name} {what}"))

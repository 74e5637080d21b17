"""What the drivers of all IMUs that stream over a serial line share."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from reflexarc.firmware_bridge.driver import Driver, Link, Wiring
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Traffic

LEAST_SHARE_OF_RATE = 0.7
_REVIEW_NS = NS_PER_S // 2
_KEPT_S = 0.06  # of samples, to choose from under a held delay: over the longest bus period
Sample = TypeVar("Sample")


class ImuStream(Driver, Generic[Sample]):
    """Keeps the last few samples, gives the one that is wanted, and watches their rate."""

    bus_kind = "serial"
    asks = False

    def __init__(self, wiring: Wiring, rate_hz: float, sample_bytes: int) -> None:
        super().__init__(wiring)
        self._name, self._rate_hz = wiring.names[0], rate_hz
        self._period_ns = round(NS_PER_S / rate_hz)
        baud = wiring.robot.buses[wiring.bus].baud or 0
        self._wire_ns = byte_time_ns(sample_bytes, baud)
        if self._wire_ns > self._period_ns:
            raise InputError(
                f"sensors.{self._name}.rate_hz: {baud} baud carries at most "
                f"{NS_PER_S // self._wire_ns} samples a second, not {rate_hz:g}. "
                "Raise the baud rate, on the unit and here."
            )
        self._state, self._clock, self._tally = wiring.state, wiring.clock, wiring.tally
        self._recent: deque[Sample] = deque(maxlen=math.ceil(rate_hz * _KEPT_S) + 1)
        self._taken: Sample | None = None
        self._reviewed_ns: int | None = None
        self._samples_since_review = 0
        self._judges_rate = True  # cleared by a driver that holds samples back, for one review

    def _parse(self, data: bytes, now_ns: int) -> tuple[Sequence[Sample], int]:
        """The samples that these bytes complete, and the number of corrupt frames among them."""
        raise NotImplementedError

    def _time_ns(self, sample: Sample) -> int:
        """When it was taken, on the host's clock."""
        raise NotImplementedError

    def _decode(self, sample: Sample) -> tuple[Sequence[float], bool]:
        """An IMU's ten values, and whether they came from an emulator."""
        raise NotImplementedError

    def _on_slow_stream(self) -> None:
        raise NotImplementedError

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        self._link = link

    def traffic(self) -> Traffic:
        return Traffic(self._bus, sensor=self._name, oldest_ns=self._wire_ns + self._period_ns)

    def collect(self) -> bool:
        data, now_ns = self._link.read(), self._clock.now_ns()
        samples, corrupt = self._parse(data, now_ns)
        self._recent += samples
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
            if (
                self._judges_rate
                and self._samples_since_review < LEAST_SHARE_OF_RATE * expected - 1
            ):
                self._on_slow_stream()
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

"""One full-duplex serial line, on which bytes take their time."""

import random
from collections.abc import Callable
from functools import partial

from reflexarc.firmware_bridge.transports.serial_link import byte_time_ns
from reflexarc.hil.faults.active import ActiveFaults
from reflexarc.runtime.clock import VirtualClock


class SerialWire:
    def __init__(
        self, name: str, baud: int, clock: VirtualClock, faults: ActiveFaults, rng: random.Random
    ) -> None:
        self.baud = baud  # the device's
        self.host_baud: Callable[[], int] = lambda: baud
        self.suits_any_baud = False
        self.instant = False  # behind a real port, where bytes have taken their time already
        self.sent_ns = 0  # when the host sent the bytes that the device is being given
        self.to_host: Callable[[bytes], None] = lambda data: None
        self.to_device: Callable[[bytes], None] = lambda data: None
        self._name, self._clock, self._faults, self._random = name, clock, faults, rng
        self._host_free_ns = self._device_free_ns = self._last_due_ns = 0

    @property
    def is_unplugged(self) -> bool:
        return self._faults.on_bus(self._name, "unplug")

    @property
    def device_is_sending(self) -> bool:
        return self._device_free_ns > self._clock.now_ns()

    def time_ns(self, data: bytes) -> int:
        return 0 if self.instant else byte_time_ns(len(data), self.baud)

    def _bauds_agree(self) -> bool:
        return self.suits_any_baud or self.host_baud() == self.baud

    def host_send(self, data: bytes) -> None:
        if not self._bauds_agree():
            return
        self._host_free_ns = max(self._host_free_ns, self._clock.now_ns()) + self.time_ns(data)
        arrive = partial(self._give_device, data, self._clock.now_ns())
        self._clock.call_at(self._host_free_ns, arrive)

    def _give_device(self, data: bytes, sent_ns: int) -> None:
        self.sent_ns = sent_ns
        self.to_device(data)

    def device_send(
        self, device: str, data: bytes, on_arrival: Callable[[], None] | None = None
    ) -> None:
        faults = self._faults
        self._device_free_ns = max(self._device_free_ns, self._clock.now_ns()) + self.time_ns(data)
        self._last_due_ns = due_ns = max(
            self._device_free_ns + faults.delay_ns(device), self._last_due_ns
        )
        if faults.now:
            due_ns += faults.overtaken_ns(device)
            if faults.strikes("corrupt", device):
                data, on_arrival = self._spoil(data), None
            data = b"" if self.is_unplugged else data * faults.copies(device)
        if data:
            self._clock.call_at(due_ns, partial(self._give_host, data, on_arrival))

    def _spoil(self, data: bytes) -> bytes:
        at = self._random.randrange(len(data))
        return data[:at] + bytes([data[at] ^ 1 << self._random.randrange(8)]) + data[at + 1 :]

    def _give_host(self, data: bytes, on_arrival: Callable[[], None] | None = None) -> None:
        if not self._bauds_agree():
            data, on_arrival = bytes(len(data) // 8), None  # framing errors read as zeros
        self.to_host(data)
        if on_arrival:
            on_arrival()

"""Asking and listening on a serial line, at one baud rate after another."""

from collections.abc import Callable, Iterable

from reflexarc.firmware_bridge.transports.serial_link import Port, SerialLink
from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.statistics import Tally

REPLY_S = 0.08  # with room for an adapter that holds bytes back for 16 ms
GLITCH_BYTES = 3  # that opening a port may make
_GAP_S = 0.002  # a servo's reply delay, and a USB frame or two


class SerialLine:
    def __init__(self, name: str, settings: Bus, port: Port, clock: Clock) -> None:
        self._place, self._clock, self._tally = settings.port, clock, Tally()
        self._link = SerialLink(name, settings, lambda: port, clock, self._tally)
        self.close, self.write = self._link.close, self._link.write

    @property
    def baud(self) -> int:
        return self._link.baud

    def set_baud(self, baud: int) -> bool:
        """Whether the adapter can."""
        if baud != self.baud and not self._link.set_baud(baud):
            return False
        self.listen(_GAP_S)
        return True

    def seconds(self, count: int) -> float:
        return count * 10 / self.baud

    def listen(self, seconds: float, until: Callable[[bytes], object] | None = None) -> bytes:
        heard, end_ns = b"", self._clock.now_ns() + to_ns(seconds)
        while True:
            heard += (data := self._link.read())
            if self._tally.as_dict():
                raise DeviceError(f"{self._place} was lost. Plug it in, and scan again.")
            if self._clock.now_ns() >= end_ns or (data and until and until(heard)):
                return heard
            self._clock.wait_readable([self._link.fileno()], end_ns)

    def ask(self, request: bytes, size: int, wait_s: float = REPLY_S) -> bytes:
        """A reply of that size, with whatever follows it at once, and without any echo."""
        self.listen(0)
        self.write(request)
        wait_s += self.seconds(len(request) + size)
        heard = self.listen(wait_s, lambda heard: len(heard.replace(request, b"", 1)) >= size)
        if heard:
            heard += self.listen(_GAP_S + self.seconds(size))
        return heard.replace(request, b"", 1)

    def sweep(self, requests: Iterable[bytes], size: int) -> bytes:
        """Leaves each reply its time on the wire, but waits for the adapter only at the end."""
        heard, sent = b"", list(requests)
        for request in sent:
            self.write(request)
            heard += self.listen(_GAP_S + self.seconds(len(request) + size))
        heard += self.listen(REPLY_S)
        for request in sent:
            heard = heard.replace(request, b"", 1)
        return heard

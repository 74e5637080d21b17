"""Asking and listening on a CAN bus. All frames are classic, since FD ones upset classic nodes."""

from collections.abc import Callable, Iterable

from reflexarc.firmware_bridge.transports.can_frame import packed
from reflexarc.firmware_bridge.transports.links import OpenBus, OpenPort, open_can_link
from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.statistics import Tally

Frame = tuple[int, bytes]  # the identifier with its flags, and the data
_GAP_S = 0.001  # some adapters lose frames that follow each other more closely
_GAP_BITS = 400  # a request and its reply
_REPLY_S, _SECOND_REPLY_S = 0.1, 0.005
_STUCK_S, _RETRY_S = 0.5, 0.01
_TRIES = 3


class CanLine:
    def __init__(
        self, name: str, settings: Bus, open_bus: OpenBus, open_port: OpenPort, clock: Clock
    ) -> None:
        self.heard: list[Frame] = []  # since it was opened
        self._settings, self._clock, self._tally = settings, clock, Tally()
        self.link = open_can_link(name, settings, open_bus, open_port, clock, self._tally)
        self.close = self.link.close

    def _count(self, what: str) -> int:
        return sum(self._tally.as_dict().get(what, {}).values())

    def bus_errors(self) -> int:
        return self._count("bus_errors") + self._count("bus_off")

    def listen(self, seconds: float, until: Callable[[Frame], object] | None = None) -> list[Frame]:
        start, end_ns = len(self.heard), self._clock.now_ns() + to_ns(seconds)
        while True:
            self.heard += (frames := list(self.link.read()))
            if self._clock.now_ns() >= end_ns or (until and any(map(until, frames))):
                return self.heard[start:]
            self._clock.wait_readable([self.link.fileno()], end_ns)

    def send(self, frame: Frame) -> None:
        """A bus that acknowledges nothing ends the scan, while its queue has only first probes."""
        for _ in range(round(_STUCK_S / _RETRY_S)):
            unsent = self._count("unsent_frames")
            self.link.send(packed(*frame))
            if self._count("unsent_frames") == unsent:
                return
            self.listen(_RETRY_S)
        raise DeviceError(
            f"nothing acknowledges frames on {self._settings.place} at {self._settings.bitrate} "
            "bit/s. Check the motors' power, the wiring, the two 120 ohm terminators and the bit "
            "rate: most motors leave the factory at 1000000, and an ODrive v3 at 250000."
        )

    def sweep(self, frames: Iterable[Frame], rounds: int = 2) -> list[Frame]:
        """Sends them without waiting for replies. Returns all that was heard meanwhile."""
        start, gap_s = len(self.heard), max(_GAP_S, _GAP_BITS / self._settings.bitrate)
        for frame in [*frames] * rounds:
            self.send(frame)
            self.listen(gap_s)
        self.listen(_REPLY_S)
        return self.heard[start:]

    def ask(
        self, frame: Frame, is_answer: Callable[[Frame], object], tries: int = _TRIES
    ) -> list[Frame]:
        """The answers to one sending of it. There are several if an id is shared."""
        for _ in range(tries):
            self.listen(0)
            start = len(self.heard)
            self.send(frame)
            self.listen(_REPLY_S, is_answer)
            self.listen(_SECOND_REPLY_S)
            if answers := list(filter(is_answer, self.heard[start:])):
                return answers
        return []

    def is_id_shared(self, request: Frame, is_answer: Callable[[Frame], object]) -> bool:
        """The replies of devices with one id follow each other, or collide. They should differ
        between devices, since equal frames can merge into one.
        """
        for _ in range(_TRIES):
            errors = self.bus_errors()
            if len(self.ask(request, is_answer)) <= 1 and self.bus_errors() == errors:
                return False
        return True

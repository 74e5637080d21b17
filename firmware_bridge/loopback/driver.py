"""Sends a count every tick and expects it back. A cut wire or a lost adapter reads as pressed."""

from collections import deque

from reflexarc.firmware_bridge.driver import Driver, DriverContext, Link, only_sensor
from reflexarc.firmware_bridge.transports.serial_link import SerialLink
from reflexarc.runtime.clock import NS_PER_MS

_PATIENCE_NS = 30 * NS_PER_MS  # an FTDI adapter alone can hold a byte for 16 ms
_LEAST_GAP_NS = 2 * NS_PER_MS  # so that a fast bus rate does not outrun a slow line
_RECENT = 64


class LoopbackDriver(Driver):
    bus_kind = "serial"
    asks = False

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._name = only_sensor(context, "estop")
        self._state, self._clock = context.state, context.clock
        self._count = self._due_ns = 0
        self._unanswered: deque[tuple[int, int]] = deque(maxlen=_RECENT)  # each count, and when
        self._was_closed = False
        self._state.facts.assumed(
            self._name,
            "model",
            "An echo does not show that the switch is in the loop. Press it, and see that "
            "`reflexarc status` names it.",
        )

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        self._link = link

    def request(self, poll: bool) -> None:
        if self._clock.now_ns() < self._due_ns:
            return
        self._due_ns = self._clock.now_ns() + _LEAST_GAP_NS
        self._count = self._count % 250 + 1  # never 0 or 255, which a floating line reads as
        self._unanswered.append((self._count, self._clock.now_ns()))
        self._link.write(bytes([self._count]))

    def collect(self) -> bool:
        echoes, now_ns = self._link.read(), self._clock.now_ns()
        newest = max(
            (i for i, (count, _) in enumerate(self._unanswered) if count in echoes), default=-1
        )
        for _ in range(newest + 1):
            self._unanswered.popleft()
        pressed = bool(self._unanswered) and now_ns - self._unanswered[0][1] > _PATIENCE_NS
        if pressed and self._was_closed:
            self._state.facts.proved(self._name, "model", "a loop that was closed, and has opened")
        self._was_closed |= newest >= 0
        if pressed or newest >= 0:
            self._state.sensors[self._name][0] = pressed
            self._state.sensor_time_ns[self._name] = now_ns
        return True

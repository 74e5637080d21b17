"""The emulated wires behind a real serial port or CAN channel, with another computer beyond."""

import contextlib
from collections import deque
from functools import partial

import can

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_link import open_python_can
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, open_serial
from reflexarc.hil.wire.can_wire import CanWire
from reflexarc.hil.wire.real_ports import Handlers
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.statistics import Tally

_POLL_NS = 250_000
_MAX_FRAMES_PER_READ = 64
_MAX_WAITING_FRAMES = 64  # real devices each have a mailbox; here they share one adapter's queue


def _descriptor_of(bus: can.BusABC) -> int:
    try:
        return bus.fileno()
    except (NotImplementedError, can.CanError):
        return -1


class CanChannel:
    def __init__(self, name: str, wire: CanWire, settings: Bus, clock: VirtualClock) -> None:
        self.settings = {"interface": settings.interface, "channel": settings.channel or ""}
        self._name, self._wire, self._clock = name, wire, clock
        # Without the lock on the channel, since a runtime may be on it too.
        self._bus = open_python_can(name, settings, settings.channel or "")
        self._descriptor = _descriptor_of(self._bus)
        # Some adapters hand back our own frames. SocketCAN marks another program's the same way.
        self._hears_itself = settings.interface != "socketcan"
        self._waiting: deque[can.Message] = deque(maxlen=_MAX_WAITING_FRAMES)
        self._retry_is_due = False
        wire.instant, wire.to_host = True, self._give
        if self._descriptor < 0:
            clock.call_every(_POLL_NS, self._take)

    def handlers(self) -> Handlers:
        return {self._descriptor: self._take} if self._descriptor >= 0 else {}

    def _take(self) -> None:
        """While the emulated devices are deaf, frames are lost: the adapter has accepted them."""
        is_deaf = not self._wire.has_room
        for _ in range(_MAX_FRAMES_PER_READ):
            if not (is_deaf or self._wire.has_room) or (message := self._receive()) is None:
                return
            if not message.is_error_frame and (message.is_rx or not self._hears_itself):
                with contextlib.suppress(OSError):
                    self._wire.host_send(can_frame.pack(message))

    def _receive(self) -> can.Message | None:
        try:
            return self._bus.recv(0)
        except (can.CanError, OSError) as error:
            raise DeviceError(
                f"lost CAN bus '{self._name}' on {self.settings['channel']}: {error}. "
                "Bring it up, and start again."
            ) from None

    def _give(self, frame: bytes) -> None:
        if not (message := can_frame.unpack(frame)).is_error_frame:  # only a controller makes those
            self._waiting.append(message)
            if not self._retry_is_due:
                self._send_waiting()

    def _send_waiting(self) -> None:
        self._retry_is_due = False
        try:
            while self._waiting:
                self._bus.send(self._waiting[0], timeout=0)
                self._waiting.popleft()
        except (can.CanError, OSError):  # the adapter's queue is full
            self._retry_is_due = True
            self._clock.call_at(self._clock.now_ns() + _POLL_NS, self._send_waiting)

    def close(self) -> None:
        self._bus.shutdown()


class SerialPort:
    """An adapter that is pulled out is opened again when it returns."""

    def __init__(self, name: str, wire: SerialWire, settings: Bus, clock: VirtualClock) -> None:
        self.settings = {"port": settings.port or ""}
        self._wire = wire
        self._link = SerialLink(
            name, settings, partial(open_serial, name, settings), clock, Tally()
        )
        wire.instant, wire.to_host = True, self._link.write

    def handlers(self) -> Handlers:
        if self._link.fileno() < 0:
            self._take()  # a read is what tries to open it
        return {self._link.fileno(): self._take} if self._link.fileno() >= 0 else {}

    def _take(self) -> None:
        if (data := self._link.read()) and not self._wire.is_unplugged:
            self._wire.host_send(data)

    def close(self) -> None:
        self._link.close()

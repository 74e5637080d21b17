"""A CAN bus behind an slcan adapter. python-can's client is not used: it blocks in every call,
takes no lock, and has no frames that the guardian could write.
"""

import errno
import math
from collections import deque
from collections.abc import Callable, Sequence

from reflexarc.firmware_bridge.transports import can_frame, slcan
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, REMOTE, Packed
from reflexarc.firmware_bridge.transports.can_link import CanLink, CanPort
from reflexarc.firmware_bridge.transports.serial_link import Port, SerialLink, byte_time_ns
from reflexarc.runtime.clock import NS_PER_MS, Clock, to_ns
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.safety.guardian import PAUSE, PAUSE_S
from reflexarc.runtime.statistics import Tally

_SETTLE_NS = 50 * NS_PER_MS  # with its channel closed, an adapter drops the frames it still has
_ASK_EVERY_NS = 250 * NS_PER_MS
_BOOT_NS = 2500 * NS_PER_MS  # opening the port restarts an Arduino
_DRAIN_NS = 10 * NS_PER_MS
_LONGEST_LINE = 256
_ACCEPTED = b"", b"z", b"Z"
_BUS_ERROR = can_frame.packed(can_frame.ERROR | can_frame.BUS_ERROR, b"")


class _Adapter:
    """Gives the adapter the manners of a frame socket, and sets it up whenever its port opens."""

    def __init__(
        self,
        name: str,
        settings: slcan.Settings,
        open_port: Callable[[str, Bus], Port],
        clock: Clock,
        tally: Tally,
    ) -> None:
        def opened() -> Port:
            port = open_port(name, line)
            self.is_ready = self._has_answered = False
            self._opened_ns, self._asked_ns = clock.now_ns(), -math.inf
            return port

        self._settings, self._clock = settings, clock
        self._frames: deque[bytes] = deque()
        self._unfinished = b""
        self._free_ns = 0  # when the adapter will have sent all that it was given
        line = Bus(port=settings.port, baud=settings.baud)
        self.serial = SerialLink(name, line, opened, clock, tally)
        self.fileno = self.serial.fileno

    def set_up(self, heard: bytes) -> None:
        """One step of it. A CANable acknowledges no command, but every adapter tells its version.
        What is silent for long may be another computer that plays the robot, so it is used too.
        """
        now_ns = self._clock.now_ns()
        self._has_answered |= slcan.END in heard and self._asked_ns > -math.inf
        if self._has_answered or now_ns - self._opened_ns > _BOOT_NS:
            if now_ns > max(self._asked_ns, self._free_ns) + _SETTLE_NS:
                self.write(self._settings.opening)
                self._unfinished, self.is_ready = b"", True
        elif now_ns - self._asked_ns > _ASK_EVERY_NS and now_ns >= self._free_ns:
            self._asked_ns = now_ns
            self.write(slcan.VOID + slcan.CLOSE + slcan.ASK_VERSION)

    def occupies_ns(self, frame: Packed) -> int:
        """For how long a frame holds up those behind it. Its reply may win the bus before them."""
        can_id, data, fd = can_frame.split(frame)
        size, extended, settings = (
            0 if can_id & REMOTE else len(data),
            can_id >= EXTENDED,
            self._settings,
        )
        data_bitrate = settings.data_bitrate if fd else None
        on_bus_ns = can_frame.frame_time_ns(size, extended, settings.bitrate, data_bitrate)
        return max(2 * on_bus_ns, settings.line_ns(size, extended))

    def send(self, frame: Packed) -> None:
        """Nothing tells when the adapter's queue is full, so that is worked out."""
        if not (self.is_ready and self.serial.is_open):
            raise OSError(errno.ENETDOWN, "the adapter is not set up")
        now_ns, takes_ns = self._clock.now_ns(), self.occupies_ns(frame)
        if self._free_ns - now_ns > (self._settings.queue_frames - 1) * takes_ns:
            raise OSError(errno.ENOBUFS, "the adapter's queue is full")
        self._free_ns = max(self._free_ns, now_ns) + takes_ns
        self.serial.write(slcan.encode(frame))

    def write(self, data: Packed) -> None:
        takes_ns = byte_time_ns(len(data), self._settings.line_baud)
        self._free_ns = max(self._free_ns, self._clock.now_ns()) + takes_ns
        self.serial.write(bytes(data))

    def recv(self, size: int) -> bytes:
        if not self._frames:
            heard = self.serial.read()
            if not self.is_ready:
                self.set_up(heard)
            elif heard:
                self._parse(heard)
        if not self._frames:
            raise BlockingIOError
        return self._frames.popleft()

    def _parse(self, heard: bytes) -> None:
        text = (self._unfinished + heard).replace(slcan.REFUSED, slcan.REFUSED + slcan.END)
        *lines, unfinished = text.split(slcan.END)
        self._unfinished = unfinished[:_LONGEST_LINE]
        for line in lines:
            if (line := line.strip(b"\n")) not in _ACCEPTED:
                self._frames.append(slcan.decode(line) or _BUS_ERROR)

    def shutdown(self) -> None:
        """Closing the channel drops what the adapter holds, and closing the port what the kernel
        holds. So each waits until the last frames, which switch motors off, have gone.
        """
        if self.is_ready and self.serial.is_open:
            self._drain()
            self.write(slcan.CLOSE)
            self._drain()
        self.serial.close()

    def _drain(self) -> None:
        self._clock.sleep_until(max(self._free_ns, self._clock.now_ns()) + _DRAIN_NS)


class SlcanLink(CanLink):
    def __init__(
        self,
        name: str,
        bus: Bus,
        open_port: Callable[[str, Bus], Port],
        clock: Clock,
        tally: Tally,
    ) -> None:
        self.settings = slcan.settings_of(name, bus)
        self._adapter = adapter = _Adapter(name, self.settings, open_port, clock, tally)
        super().__init__(name, bus, CanPort(adapter, adapter), clock, tally)
        self.serial, self.write = adapter.serial, adapter.write
        while not adapter.is_ready:
            adapter.set_up(self.serial.read())
            clock.sleep_until(clock.now_ns() + 5 * NS_PER_MS)

    def _frame_ns(self, data_bytes: int, extended: bool, data_bitrate: int | None) -> int:
        on_bus_ns = super()._frame_ns(data_bytes, extended, data_bitrate)
        return max(on_bus_ns, self.settings.line_ns(data_bytes, extended))

    def as_written(self, frames: Sequence[bytes]) -> list[bytes]:
        """Those beyond the adapter's queue are spaced out, since a write never says it is full."""
        written = [self.settings.takeover] if frames else []
        for place, frame in enumerate(frames):
            if place >= self.settings.queue_frames:
                written += [PAUSE] * math.ceil(self._adapter.occupies_ns(frame) / to_ns(PAUSE_S))
            written.append(slcan.encode(frame))
        return written

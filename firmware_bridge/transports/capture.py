"""The raw traffic of all buses in one file, in candump's log format. See docs/buses.md.

That format has no comments, and python-can's reader takes no line but a frame. So a serial line's
bytes, and our own notes, are written as the data of frames on channels of their own.
"""

import contextlib
import errno
import io
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Self, TypeVar

import can

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import CAN_FRAME, FD_FRAME, Packed
from reflexarc.firmware_bridge.transports.can_link import CanPort, FrameSocket, Opened
from reflexarc.firmware_bridge.transports.links import OpenBus, OpenPort
from reflexarc.firmware_bridge.transports.serial_link import Port
from reflexarc.runtime.clock import NS_PER_S, Clock
from reflexarc.runtime.errors import DeviceError, ReflexarcError
from reflexarc.runtime.files.outputs import CAPTURE, check_output, remember_output, write_output
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.files.toml_file import writing

MAX_BYTES = 64_000_000
NOTES = "reflexarc"  # the channel of our notes, with which every capture begins
SERIAL_SUFFIX = ".tty"
_LONGEST_NAME = 15 - len(SERIAL_SUFFIX)  # can-utils takes no more than Linux does
_CHUNK_BYTES = 64, 48, 32, 24, 20, 16, 12, 8, 7, 6, 5, 4, 3, 2, 1  # the lengths that a frame has
_T = TypeVar("_T")


class Capture:
    """Each line is written at once, so that the file is whole however the command ends.

    Trouble with the file never disturbs the buses: it is raised at the end.
    """

    def __init__(self, path: Path | None, notes: Iterable[str] = ()) -> None:
        self._path, self._file = path, _create(path) if path else None
        self._line = io.StringIO()
        self._writer = can.CanutilsLogWriter(self._line)
        self._start_s = time.time()  # as candump's, since can-utils takes second 0 for no time
        self._elapsed_s: Callable[[], float] = lambda: 0.0
        self._channels: dict[str, str] = {}
        self._is_timed = self._is_full = False
        self._size = 0
        self._failure: OSError | None = None
        if path:
            self.note(f"reflexarc {metadata.version('reflexarc')} on {platform.platform()}")
        for text in notes:
            self.note(text)

    def wrap(
        self, clock: Clock, open_bus: OpenBus, open_port: OpenPort
    ) -> tuple[OpenBus, OpenPort]:
        """From the first call on, the file's time passes as this clock's does."""

        def open_captured_bus(name: str, settings: Bus) -> CanPort:
            def tapped_again(open_again: Callable[[], Opened]) -> Opened:
                bus, frames = self._opened(name, settings, open_again)
                return bus, _TappedSocket(frames, self, name)

            port = self._opened(name, settings, partial(open_bus, name, settings))
            port.frames = _TappedSocket(port.frames, self, name)
            if port.open_again:
                port.open_again = partial(tapped_again, port.open_again)
            return port

        def open_captured_port(name: str, settings: Bus) -> Port:
            port = self._opened(name, settings, partial(open_port, name, settings))
            return _TappedPort(port, self, name)

        if not self._path:
            return open_bus, open_port
        if not self._is_timed:
            start_ns, self._is_timed = clock.now_ns(), True
            self._elapsed_s = lambda: (clock.now_ns() - start_ns) / NS_PER_S
        return open_captured_bus, open_captured_port

    def _opened(self, name: str, settings: Bus, open_it: Callable[[], _T]) -> _T:
        keys = settings.model_dump_json(exclude_defaults=True)
        self.note(f"{name}: opening {keys}, as the channel {self._channel_of(name)}")
        try:
            return open_it()
        except DeviceError as error:
            self.note(f"{name}: {error}")
            raise

    def note(self, text: str) -> None:
        self._keep_chunks(NOTES, f"{text}\n".encode(errors="backslashreplace"), True)

    def keep_bytes(self, bus: str, data: bytes, is_received: bool) -> None:
        self._keep_chunks(self._channel_of(bus) + SERIAL_SUFFIX, data, is_received)

    def keep_frame(self, bus: str, frame: Packed, is_received: bool) -> None:
        message = can_frame.unpack(frame)
        if message.is_error_frame:
            # python-can would write neither its class nor its data, and knows it by one class only.
            message.arbitration_id |= can_frame.ERROR | can_frame.BUS_ERROR
            message.is_error_frame, message.is_extended_id = False, True
        self._ensure(message, self._channel_of(bus), is_received)

    def _channel_of(self, bus: str) -> str:
        if bus not in self._channels:
            is_fit = re.fullmatch(rf"[A-Za-z][\w-]{{0,{_LONGEST_NAME - 1}}}", bus, re.ASCII)
            self._channels[bus] = bus if is_fit and bus != NOTES else f"_bus{len(self._channels)}"
        return self._channels[bus]

    def _keep_chunks(self, channel: str, data: bytes, is_received: bool) -> None:
        at = 0
        while self._file and at < len(data):
            size = next(size for size in _CHUNK_BYTES if size <= len(data) - at)
            message = can.Message(is_extended_id=False, is_fd=size > 8, data=data[at : at + size])
            self._ensure(message, channel, is_received)
            at += size

    def _ensure(self, message: can.Message, channel: str, is_received: bool) -> None:
        if not self._file or self._failure or self._is_full:
            return
        message.timestamp = self._start_s + self._elapsed_s()
        message.channel, message.is_rx = channel, is_received
        self._line.seek(0)
        self._line.truncate()
        self._writer.on_message_received(message)
        line = self._line.getvalue().encode()
        if self._size + len(line) > MAX_BYTES:
            self._is_full = True
            return
        try:
            if self._file.write(line) != len(line):
                raise OSError(errno.ENOSPC, "No space left on device")
            self._size += len(line)
        except OSError as error:
            self._failure = error
            with contextlib.suppress(OSError):  # half a line would spoil the file for its readers
                self._file.truncate(self._size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: object) -> None:
        if not (self._file and self._path):
            return
        if error is not None:
            self.note(f"ended by {type(error).__name__}: {error}")
        self._file.close()
        remember_output(self._path, CAPTURE)
        if error is None and self._failure:
            raise ReflexarcError(
                f"the capture in {self._path} ends early: {self._failure.strerror}. Make room, or "
                "choose another place."
            )
        if error is None and self._is_full:
            raise ReflexarcError(
                f"the capture in {self._path} has only the first {MAX_BYTES // 10**6} MB, which is "
                "the limit. To have it all, capture one bus at a time."
            )


def _create(path: Path) -> io.FileIO:
    check_output(path, CAPTURE)
    write_output(path, CAPTURE, b"")
    with writing(path):
        return io.FileIO(path, "w")


class _Tap:
    def __init__(self, capture: Capture, bus: str) -> None:
        self._capture, self._bus = capture, bus
        self._last_errno: int | None = None

    def keep_frame(self, frame: Packed, is_received: bool) -> None:
        self._capture.keep_frame(self._bus, frame, is_received)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EAGAIN, self._last_errno):
                self._last_errno = error.errno
                self._capture.note(f"{self._bus}: {error}")
            raise


class _TappedSocket(_Tap):
    def __init__(self, frames: FrameSocket, capture: Capture, bus: str) -> None:
        super().__init__(capture, bus)
        self._frames = frames

    def send(self, frame: Packed) -> None:
        with self._noting_failure():
            self._frames.send(frame)
        self.keep_frame(frame, False)

    def recv(self, size: int) -> bytes:
        with self._noting_failure():
            frame = self._frames.recv(size)
        if len(frame) in (CAN_FRAME.size, FD_FRAME.size):
            self.keep_frame(frame, True)
        return frame

    def fileno(self) -> int:
        return self._frames.fileno()


class _TappedPort(_Tap):
    def __init__(self, port: Port, capture: Capture, bus: str) -> None:
        super().__init__(capture, bus)
        self._port = port

    @property
    def baudrate(self) -> int:
        return self._port.baudrate

    @baudrate.setter
    def baudrate(self, baud: int) -> None:
        self._port.baudrate = baud
        self._capture.note(f"{self._bus}: {baud} baud")

    def read(self, size: int) -> bytes:
        with self._noting_failure():
            data = self._port.read(size)
        self._capture.keep_bytes(self._bus, data, True)
        return data

    def write(self, data: bytes) -> int | None:
        with self._noting_failure():
            written = self._port.write(data)
        self._capture.keep_bytes(self._bus, bytes(data), False)
        return written

    def fileno(self) -> int:
        return self._port.fileno()

    def close(self) -> None:
        self._port.close()

"""A CAN bus through python-can: paced, timed, and opened again after an unplug."""

import contextlib
import errno
import hashlib
import logging
import os
import shlex
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import can

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import (
    CAN_FRAME,
    ERROR,
    FD_FRAME,
    REMOTE,
    Packed,
)
from reflexarc.firmware_bridge.transports.serial_link import REOPEN_NS
from reflexarc.runtime.clock import Clock
from reflexarc.runtime.errors import DeviceError, InputError
from reflexarc.runtime.files.robot import Bus
from reflexarc.runtime.files.toml_file import expand
from reflexarc.runtime.statistics import Tally

_PATIENCE_FRAMES = 14  # how long a full queue may stand still: replies can win the bus for a while
_MAX_FRAMES_PER_READ = 512  # a flooded bus must not hold up the tick
_HEAD = struct.Struct("=IB").unpack_from
FRAME_SOCKETS = ("socketcan", "reflexarc_unix")
NETWORK_INTERFACES = Path("/sys/class/net")
# SocketCAN reports the first once, and then the second for every frame. The last is an emulator's.
_UNPLUGGED = errno.ENODEV, errno.ENXIO, errno.EPIPE
_TAKE_ANY_FRAME = "virtual", "reflexarc_unix"

logging.getLogger("can").addHandler(logging.NullHandler())  # it warns on stderr otherwise


class FrameSocket(Protocol):
    """What a non-blocking SocketCAN socket does: one `struct can_frame` a call, or an OSError."""

    def send(self, frame: Packed, /) -> object: ...

    def recv(self, size: int, /) -> bytes: ...

    def fileno(self) -> int:
        """Negative where there is no descriptor that takes frames."""


class Owner(Protocol):
    def shutdown(self) -> None: ...


Opened = tuple[Owner, FrameSocket]


class CanPort:
    """An open bus. Where python-can has a frame socket, that is used directly: it is several
    times faster than messages, and the guardian can write to it.

    `open_again` raises `DeviceError` until the adapter is back. The claim is held meanwhile.
    """

    def __init__(
        self,
        bus: Owner,
        frames: FrameSocket,
        claim: socket.socket | None = None,
        open_again: Callable[[], Opened] | None = None,
    ) -> None:
        self.bus, self.frames, self.claim, self.open_again = bus, frames, claim, open_again

    def close(self) -> None:
        self.bus.shutdown()
        if self.claim:
            self.claim.close()


class _Unplugged:
    """In the place of a bus and its socket."""

    def send(self, frame: Packed) -> None:
        raise OSError(errno.ENETDOWN, "the adapter is unplugged")

    def recv(self, size: int) -> bytes:
        raise BlockingIOError

    def fileno(self) -> int:
        return -1

    def shutdown(self) -> None:
        pass


class _AnyInterface:
    """Gives any python-can interface the manners of a frame socket, for work without torque."""

    def __init__(self, bus: can.BusABC) -> None:
        self._bus = bus

    def send(self, frame: Packed) -> None:
        try:
            self._bus.send(can_frame.unpack(frame), timeout=0)
        except can.CanError as error:
            raise OSError(error.error_code or errno.ENOBUFS, str(error)) from None

    def recv(self, size: int) -> bytes:
        try:
            while message := self._bus.recv(0):
                if message.is_rx:  # some adapters hand back our own frames
                    return can_frame.pack(message)
        except can.CanError as error:
            raise OSError(errno.EIO, str(error)) from None
        raise BlockingIOError

    def fileno(self) -> int:
        return -1


def open_python_can(name: str, settings: Bus, channel: str) -> can.BusABC:
    interface, bitrate, data_bitrate = settings.interface, settings.bitrate, settings.data_bitrate
    rates: dict[str, Any] = {"bitrate": bitrate}
    if data_bitrate:
        rates |= {"fd": True, "data_bitrate": data_bitrate}
    place = _index_of(name, channel) if interface == "gs_usb" else channel
    with contextlib.ExitStack() as on_failure:
        try:
            bus = on_failure.enter_context(can.Bus(place, interface, ignore_config=True, **rates))
            if data_bitrate and interface == "slcan":  # whose constructor ignores it
                bus.set_bitrate(bitrate, data_bitrate)  # type: ignore[attr-defined]
        except Exception as error:  # each of python-can's interfaces raises its own kind
            raise DeviceError(
                f"cannot open CAN bus '{name}' on {channel}: {str(error).rstrip('.')}. "
                f"{_how_to_open(settings, channel)}"
            ) from None
        has_fd = bus.protocol is not can.CanProtocol.CAN_20
        if data_bitrate and not (has_fd or interface in ("slcan", *_TAKE_ANY_FRAME)):
            raise InputError(
                f"buses.{name}.data_bitrate: python-can's '{interface}' has no CAN FD. Use the "
                "adapter's SocketCAN driver, or an slcan adapter."
            )
        on_failure.pop_all()
    return bus


def _index_of(name: str, channel: str) -> int:
    if not (channel.isdecimal() and len(channel) < 4):
        raise InputError(
            f"buses.{name}.channel: gs_usb counts its adapters, so write 0 for the first. If "
            f"`ip link` shows '{channel}', it is a SocketCAN interface: leave `interface` out."
        )
    return int(channel)


def _how_to_open(settings: Bus, channel: str) -> str:
    if settings.interface != "socketcan":
        return "Check its `channel`, its `interface` and its rates."
    if settings.data_bitrate:  # which may need sample points too
        return "Check its `channel` and `interface`. `reflexarc doctor ROBOT` says how to set it."
    link_up = f"ip link set {shlex.quote(channel)} up type can bitrate {settings.bitrate}"
    return f"Check its `channel` and `interface`. To bring it up: sudo {link_up}"


def open_can(name: str, settings: Bus) -> CanPort:
    def open_frames() -> Opened:
        if _hardware_of(settings, channel) != hardware:
            raise DeviceError(f"{channel} is not the adapter that CAN bus '{name}' had.")
        bus = open_python_can(name, settings, channel)
        if settings.interface not in FRAME_SOCKETS:
            return bus, _AnyInterface(bus)
        frames: socket.socket = bus.socket  # type: ignore[attr-defined]
        frames.setblocking(False)
        return bus, frames

    channel = expand(settings.channel or "", f"buses.{name}.channel")
    hardware = _hardware_of(settings, channel)
    with contextlib.ExitStack() as on_failure:
        if claim := _claim(name, f"{settings.interface}/{channel}"):
            on_failure.enter_context(claim)
        port = CanPort(*open_frames(), claim, open_frames)
        on_failure.pop_all()
    return port


def _hardware_of(settings: Bus, channel: str) -> str | None:
    """Where the adapter is plugged in. Two that come back together may exchange their names, and
    one leg's stop must not reach another's motors.
    """
    if settings.interface == "socketcan":
        with contextlib.suppress(OSError, ValueError):
            return os.path.realpath(NETWORK_INTERFACES / channel / "device", strict=True)
    return None


def _claim(name: str, channel: str) -> socket.socket | None:
    """SocketCAN lets anyone in. An abstract socket's name is a lock that holds across users, and
    ends with the last process that has it open.
    """
    if sys.platform != "linux":
        return None
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0reflexarc/{hashlib.sha256(channel.encode()).hexdigest()}")
    except OSError:
        claim.close()
        raise DeviceError(
            f"another runtime, or its guardian, is using CAN bus '{name}' ({channel}). "
            "End that one first; a guardian ends by itself within seconds."
        ) from None
    return claim


class CanLink:
    """Failures are counted and show as missing replies. Nothing here raises in a tick."""

    def __init__(self, name: str, settings: Bus, port: CanPort, clock: Clock, tally: Tally) -> None:
        self.name, self.port = name, port
        self._clock, self._tally, self._bitrate = clock, tally, settings.bitrate
        # By a frame's size, whether it is extended, and the length of its data.
        self._wire_ns = {
            size: [
                [self._frame_ns(n, extended, rate) for n in range(65)] for extended in (False, True)
            ]
            for size, rate in ((CAN_FRAME.size, None), (FD_FRAME.size, settings.data_bitrate))
        }
        self._long_frame_ns = self._wire_ns[CAN_FRAME.size][True][8]
        self.close = port.close
        self._changes = self._reopen_ns = 0
        self._use(port.frames)

    def _use(self, frames: FrameSocket) -> None:
        self.port.frames = frames
        self._send, self._receive = frames.send, frames.recv
        self._is_unplugged = isinstance(frames, _Unplugged)
        self._busy_until_ns = 0
        self._stuck = False

    @property
    def changes(self) -> int:
        """How often the adapter has been lost, or opened again."""
        return self._changes

    def fileno(self) -> int:
        return self.port.frames.fileno()

    def write(self, data: Packed) -> None:
        """Takes what `as_written` gives."""
        self._send(data)

    def _frame_ns(self, data_bytes: int, extended: bool, data_bitrate: int | None) -> int:
        return can_frame.frame_time_ns(data_bytes, extended, self._bitrate, data_bitrate)

    def as_written(self, frames: Sequence[bytes]) -> list[bytes]:
        """What another process must write to the descriptor, to send these."""
        return list(frames)

    def descriptors(self) -> list[int]:
        return [self.fileno(), *([self.port.claim.fileno()] if self.port.claim else [])]

    def send(self, frame: Packed) -> int:
        """Returns the earliest time at which the frame can have arrived."""
        now_ns, wire_ns = self._clock.now_ns(), self._wire_ns[len(frame)][frame[3] >> 7][frame[4]]
        try:
            self._send(frame)
        except OSError as error:
            if error.errno in _UNPLUGGED:
                self._lose_adapter()
            self._stuck = self._stuck or not self._queue_later(frame, error)
            now_ns = self._clock.now_ns()
            if self._stuck:
                self._tally.add("unsent_frames", self.name)
                return now_ns
        self._stuck = False
        self._busy_until_ns = max(self._busy_until_ns, now_ns) + wire_ns
        return self._busy_until_ns

    def _queue_later(self, frame: Packed, refusal: OSError) -> bool:
        # A burst is paced. A queue that does not move means that nothing acknowledges: then
        # frames are dropped at once, so that the tick keeps its time and no backlog grows.
        for _ in range(_PATIENCE_FRAMES):
            if refusal.errno not in (errno.ENOBUFS, errno.EAGAIN):
                break
            self._clock.sleep_until(self._clock.now_ns() + self._long_frame_ns)
            try:
                self._send(frame)
            except OSError as error:
                refusal.errno = error.errno
            else:
                return True
        return False

    def read(self) -> Iterator[tuple[int, bytes]]:
        """The data frames that have arrived: the identifier, with its `EXTENDED` flag, and data."""
        if self._is_unplugged:
            self._reopen()
        for _ in range(_MAX_FRAMES_PER_READ):
            try:
                frame = self._receive(FD_FRAME.size)
                is_gone = not frame
            except BlockingIOError:
                return
            except OSError as error:
                frame, is_gone = b"", error.errno in _UNPLUGGED
            if len(frame) not in self._wire_ns:
                if is_gone:
                    self._lose_adapter()
                self._tally.add("bus_errors", self.name)
                # A dead socket is always readable: do not let the wait for replies spin on it.
                self._clock.sleep_until(self._clock.now_ns() + self._long_frame_ns)
                return
            can_id, length = _HEAD(frame)
            if can_id & ERROR:  # its class bits would pass for a motor's id
                self._tally.add(
                    "bus_off" if can_id & can_frame.BUS_OFF else "bus_errors", self.name
                )
            elif not can_id & REMOTE:
                yield can_id, frame[8 : 8 + length]

    def _lose_adapter(self) -> None:
        """It comes back as a new interface, which the old socket never reaches."""
        if self.port.open_again:
            self.port.bus.shutdown()
            self.port.bus = nothing = _Unplugged()
            self._use(nothing)
            self._changes += 1

    def _reopen(self) -> None:
        if self.port.open_again and self._clock.now_ns() >= self._reopen_ns:
            self._reopen_ns = self._clock.now_ns() + REOPEN_NS
            with contextlib.suppress(DeviceError):
                self.port.bus, frames = self.port.open_again()
                self._use(frames)
                self._changes += 1

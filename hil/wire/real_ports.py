"""The emulated wires behind unix sockets and ptys, where any program can reach them."""

import contextlib
import fcntl
import os
import socket
import struct
import termios
import tty
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reflexarc.firmware_bridge.transports.can_frame import CAN_FRAME, FD_FRAME
from reflexarc.hil.wire.adapter import SerialAdapter
from reflexarc.hil.wire.can_wire import CanWire
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.hil.wire.slcan_adapter import SlcanAdapter

Handlers = dict[int, Callable[[], None]]  # what to do when a descriptor is readable
_TCGETS2, _TERMIOS2 = 0x802C542A, struct.Struct("40xI")  # its last field has any rate, in baud


class CanSocket:
    """As on SocketCAN, each client also hears what the other clients send, and has to connect
    again after an unplug.
    """

    def __init__(
        self, wire: CanWire, path: Path, is_unplugged: Callable[[], bool] = lambda: False
    ) -> None:
        self.settings = {"interface": "reflexarc_unix", "channel": str(path)}
        self.clients: list[socket.socket] = []
        self._wire, self._path, self._is_unplugged = wire, path, is_unplugged
        self._plug()
        wire.to_host = self._broadcast

    def _plug(self) -> None:
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self._path))
        self._listener.listen()

    def handlers(self) -> Handlers:
        if self._is_unplugged():
            self.close()
            return {}
        if self._listener.fileno() < 0:
            self._plug()
        handlers: Handlers = {self._listener.fileno(): self._accept}
        if self._wire.has_room:  # otherwise frames wait in the socket, and its sender is refused
            handlers |= {client.fileno(): partial(self._take, client) for client in self.clients}
        return handlers

    def _accept(self) -> None:
        self.clients.append(client := self._listener.accept()[0])
        client.setblocking(False)

    def _take(self, client: socket.socket) -> None:
        while self._wire.has_room:
            try:
                frame = client.recv(FD_FRAME.size + 1)
            except (BlockingIOError, ConnectionResetError):  # a reset still leaves frames to read
                return
            if len(frame) not in (CAN_FRAME.size, FD_FRAME.size):
                self.clients.remove(client)
                client.close()
                return
            with contextlib.suppress(OSError):  # the bus is down, or has no FD
                self._wire.host_send(frame)
                if len(self.clients) > 1:
                    self._broadcast(frame, sender=client)

    def _broadcast(self, frame: bytes, sender: socket.socket | None = None) -> None:
        for client in self.clients:
            if client is not sender:
                with contextlib.suppress(OSError):  # a full buffer loses frames, as in the kernel
                    client.send(frame)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.close()
        while self.clients:
            self.clients.pop().close()


class SerialPty:
    """Unplugging closes the pty, which hangs its client up as a USB adapter would."""

    def __init__(self, wire: SerialWire, path: Path) -> None:
        self.settings = {"port": str(path)}
        self._wire, self._path = wire, path
        self._ends: list[int] = []
        self._plug()
        wire.to_host, wire.host_baud = self._give, self._client_baud

    def _plug(self) -> None:
        # The client's end stays open here too, or reads would fail until a client came.
        master, slave = self._ends = list(os.openpty())
        tty.setraw(slave)
        os.set_blocking(master, False)
        self._path.symlink_to(os.ttyname(slave))

    def handlers(self) -> Handlers:
        if self._ends and self._wire.is_unplugged:
            self.close()
        elif not self._ends and not self._wire.is_unplugged:
            self._plug()
        if not self._ends:
            return {}
        # A real port forgets a killed client's exclusive hold. This one, kept open here, would not.
        fcntl.ioctl(self._ends[1], termios.TIOCNXCL)
        return {self._ends[0]: self._take}

    def _client_baud(self) -> int:
        if not self._ends:
            return self._wire.baud
        settings = fcntl.ioctl(self._ends[0], _TCGETS2, bytes(_TERMIOS2.size))
        return int(_TERMIOS2.unpack(settings)[0]) or self._wire.baud

    def _take(self) -> None:
        with contextlib.suppress(OSError):
            self._wire.host_send(os.read(self._ends[0], 4096))

    def _give(self, data: bytes) -> None:
        if self._ends:
            with contextlib.suppress(OSError):
                os.write(self._ends[0], data)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        while self._ends:
            os.close(self._ends.pop())


class AdapterPty(SerialPty):
    """Its name tells the runtime whether the baud rate counts, as a real port's does."""

    def __init__(self, adapter: SerialAdapter, folder: Path, number: int) -> None:
        path = folder / f"tty{'USB' if adapter.framing.is_uart else 'ACM'}{number}"
        super().__init__(adapter.line, path)
        adapter.knows_write_times = False
        if isinstance(adapter, SlcanAdapter):
            self.settings = {"interface": "slcan", "channel": f"{path}@{adapter.framing.baud}"}

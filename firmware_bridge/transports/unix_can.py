"""A python-can interface, "reflexarc_unix", over a unix socket that carries SocketCAN's frames.

It behaves as a SocketCAN socket does, on a kernel that has none or against an emulator.
"""

import errno
import select
import socket
import time
from typing import Any

import can

from reflexarc.firmware_bridge.transports.can_frame import CAN_FRAME, FD_FRAME, pack, unpack


class UnixCanBus(can.BusABC):
    def __init__(self, channel: str, can_filters: Any = None, **ignored: Any) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self.socket.connect(channel)
        except OSError as error:
            self.socket.close()
            raise can.CanInitializationError(error.strerror or str(error), error.errno) from None
        self.socket.setblocking(False)
        # Room for about as many frames as a CAN device's queue, where the default holds hundreds.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        self.channel_info = f"unix socket {channel}"
        super().__init__(channel, can_filters)

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        if len(msg.data) > (64 if msg.is_fd else 8):
            raise can.CanOperationError("the frame is too long", errno.EINVAL)
        try:
            self.socket.send(pack(msg))
        except BlockingIOError:
            raise can.CanOperationError("No buffer space available", errno.ENOBUFS) from None
        except OSError as error:
            raise can.CanOperationError(str(error), errno.ENETDOWN) from None

    def _recv_internal(self, timeout: float | None) -> tuple[can.Message | None, bool]:
        if timeout != 0:
            select.select([self.socket], [], [], timeout)
        try:
            frame = self.socket.recv(FD_FRAME.size)
        except BlockingIOError:
            return None, False
        except OSError:
            frame = b""
        if len(frame) not in (CAN_FRAME.size, FD_FRAME.size):
            raise can.CanOperationError("Network is down", errno.ENETDOWN)
        return unpack(frame, time.time()), False

    def fileno(self) -> int:
        return self.socket.fileno()

    def shutdown(self) -> None:
        super().shutdown()
        self.socket.close()

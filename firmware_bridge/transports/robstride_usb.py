"""RobStride's USB-CAN module: a CH340 serial port with each frame between `AT` and CR LF.

The identifier is one big-endian word, with the frame's kind in its lowest bits.
"""

import struct

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK, REMOTE, Packed
from reflexarc.firmware_bridge.transports.framing import UNREADABLE, Framing
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import MAKERS_ADAPTER_BAUD, Bus

PROBE, _OK = b"AT+AT\r\n", b"OK\r\n"  # asks for the mode that it is sold in
_START, _END = b"AT", b"\r\n"
_HEAD = struct.Struct(">2sIB")
_IS_EXTENDED, _IS_REMOTE = 0b100, 0b010
_VOID = b"?" * 16 + _END  # leaves a frame that was half written without its ending
_BITRATE = 1_000_000


def answers_probe(heard: bytes) -> bool:
    return _OK in heard


class RobstrideUsb(Framing):
    title = "RobStride's USB-CAN adapter"
    # The maker gives no figures. These two were published for one motor behind this adapter.
    gap_ns = 500_000
    latency_ns = 2_000_000

    @property
    def greeting(self) -> list[bytes]:
        return [_VOID, PROBE]

    def is_greeted(self, heard: bytes) -> bool:
        return answers_probe(heard)

    @property
    def takeover(self) -> bytes:
        return _VOID

    def encode(self, frame: Packed) -> bytes:
        can_id, data, _ = can_frame.split(frame)
        number = can_id & ID_MASK
        word = number << 3 | _IS_EXTENDED if can_id & EXTENDED else number << 21
        if can_id & REMOTE:
            word, data = word | _IS_REMOTE, b""
        return _HEAD.pack(_START, word, len(data)) + data + _END

    def parse(self, stream: bytes) -> tuple[list[bytes], bytes]:
        """By the length, since the data may hold a CR LF too."""
        frames: list[bytes] = []
        at = 0
        while at < len(stream):
            if stream.startswith(_OK, at):
                at += len(_OK)
                continue
            head = stream[at : at + _HEAD.size]
            if len(head) < _HEAD.size:
                break
            start, word, length = _HEAD.unpack(head)
            data_at = at + _HEAD.size
            end = data_at + length + len(_END)
            if start == _START and length <= 8:
                if end > len(stream):
                    break
                if stream.endswith(_END, at, end):
                    frames.append(_frame(word, stream[data_at : data_at + length]))
                    at = end
                    continue
            if frames[-1:] != [UNREADABLE]:
                frames.append(UNREADABLE)
            at += 1
        return frames, stream[at:]

    def sent_bytes(self, data_bytes: int, extended: bool) -> int:
        return _HEAD.size + data_bytes + len(_END)


def _frame(word: int, data: bytes) -> bytes:
    can_id = word >> 3 | EXTENDED if word & _IS_EXTENDED else word >> 21
    return can_frame.packed(can_id | REMOTE if word & _IS_REMOTE else can_id, data)


def framing_of(name: str, bus: Bus) -> RobstrideUsb:
    if bus.bitrate != _BITRATE:
        raise InputError(
            f"buses.{name}.bitrate: RobStride's adapter runs at {_BITRATE}, as its motors do when "
            "they are new. Set the motors to that, or use a SocketCAN or slcan adapter."
        )
    return RobstrideUsb(bus.port or "", MAKERS_ADAPTER_BAUD, is_uart=True, bitrate=bus.bitrate)

"""Damiao's USB2CAN: a USB serial port that takes packets of 30 bytes, and gives packets of 16.

It passes all else on to its UART, which may lead to a motor's console, where `m` switches the
motor on. So it is written nothing but whole packets, one at a time. USB never delivers part of one.
"""

import struct

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK, REMOTE, Packed
from reflexarc.firmware_bridge.transports.framing import BUS_IS_OFF, UNREADABLE, Framing
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import MAKERS_ADAPTER_BAUD, Bus

PROBE = b"\x55\x04\xaa\x55"  # its heartbeat
# Send without a report, once, and with the interval that the maker's SDK gives.
_SEND_HEAD = struct.pack("<2sBBII", b"\x55\xaa", 30, 0x03, 1, 10)
_SEND = struct.Struct("<12s?I?B2x8sx")  # is extended, identifier, is remote, length, data
_REPORT = struct.Struct("<BBBI8sB")  # start, kind, format, identifier, data, end
_START, _END = 0xAA, 0x55
_HEARTBEAT, _RECEIVED, _SENT, _RATE_IS_SET, _ERROR = 0x00, 0x11, 0x12, 0x13, 0xEE
_FAILURES = 0x01, 0x02, 0x03  # to receive, to send, and to set the rate
_KINDS = _HEARTBEAT, _RECEIVED, _SENT, _RATE_IS_SET, _ERROR, *_FAILURES
_LENGTH, _IS_EXTENDED, _IS_REMOTE = 0x3F, 0x40, 0x80  # of the format
_BUS_OFF = 0x01  # in an error's format
_KBITS = 1000, 800, 666, 500, 400, 250, 200, 125, 100, 80, 50, 40, 20, 10  # by their codes
_RATE_CODES = {kbits * 1000: code for code, kbits in enumerate(_KBITS)}


def _has_report(heard: bytes, kind: int) -> bool:
    starts = range(len(heard) - _REPORT.size + 1)
    return any(_is_report(heard, at) and heard[at + 1] == kind for at in starts)


def _is_report(stream: bytes, at: int) -> bool:
    return stream[at] == _START and stream[at + 1] in _KINDS and stream[at + 15] == _END


def answers_probe(heard: bytes) -> bool:
    return _has_report(heard, _HEARTBEAT)


class DamiaoUsb(Framing):
    title = "Damiao's USB2CAN adapter"

    @property
    def greeting(self) -> list[bytes]:
        return [self.restart]

    def is_greeted(self, heard: bytes) -> bool:
        return _has_report(heard, _RATE_IS_SET)

    @property
    def restart(self) -> bytes:
        """Setting the rate is the only command that reaches its CAN controller's set-up."""
        return bytes([0x55, 0x05, _RATE_CODES[self.bitrate], 0xAA, 0x55])

    def encode(self, frame: Packed) -> bytes:
        can_id, data, _ = can_frame.split(frame)
        return _SEND.pack(
            _SEND_HEAD, can_id & EXTENDED, can_id & ID_MASK, can_id & REMOTE, len(data), data
        )

    def parse(self, stream: bytes) -> tuple[list[bytes], bytes]:
        frames: list[bytes] = []
        at = 0
        while at + _REPORT.size <= len(stream):
            if _is_report(stream, at):
                _, kind, form, number, data, _ = _REPORT.unpack_from(stream, at)
                if frame := _frame(kind, form, number, data):
                    frames.append(frame)
                at += _REPORT.size
            else:
                if frames[-1:] != [UNREADABLE]:
                    frames.append(UNREADABLE)
                at += 1
        return frames, stream[at:]

    def sent_bytes(self, data_bytes: int, extended: bool) -> int:
        return _SEND.size

    def received_bytes(self, data_bytes: int, extended: bool) -> int:
        return _REPORT.size


def _frame(kind: int, form: int, number: int, data: bytes) -> bytes | None:
    if kind == _ERROR and form:
        return BUS_IS_OFF if form == _BUS_OFF else UNREADABLE
    if kind != _RECEIVED:
        return UNREADABLE if kind in _FAILURES else None
    if form & _LENGTH > 8 or number > (ID_MASK if form & _IS_EXTENDED else 0x7FF):
        return UNREADABLE
    flags = (EXTENDED if form & _IS_EXTENDED else 0) | (REMOTE if form & _IS_REMOTE else 0)
    return can_frame.packed(number | flags, data[: form & _LENGTH])


def framing_of(name: str, bus: Bus) -> DamiaoUsb:
    if bus.bitrate not in _RATE_CODES:
        raise InputError(
            f"buses.{name}.bitrate: Damiao's adapter has no command for {bus.bitrate}. Choose from "
            f"{', '.join(map(str, _RATE_CODES))}, or use a SocketCAN adapter."
        )
    return DamiaoUsb(bus.port or "", MAKERS_ADAPTER_BAUD, is_uart=False, bitrate=bus.bitrate)

"""Dynamixel Protocol 2.0's packets, in both directions. No I/O.

FF FF FD 00, id, length, an instruction, parameters, and a CRC. Everything is little-endian.
"""

import enum
import struct

from fastcrc.crc16 import umts as crc

MAX_ID, BROADCAST = 252, 254
ALERT = 0x80  # in a reply's error byte. The other bits are a number
WATCHDOG_UNIT_S, WATCHDOG_TRIPPED = 0.02, 0xFF
VELOCITY_UNIT_RPM = 0.229
POSITION_MODE, EXTENDED_POSITION_MODE = 3, 4
BAUDS = 9600, 57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 4_500_000  # by code
EMULATOR_MARK = int.from_bytes(b"RFXE", "little")  # an emulated servo's model information
HEADER = b"\xff\xff\xfd\x00"
_PATTERN, _STUFFED = HEADER[:3], HEADER[:3] + b"\xfd"
_START = struct.Struct("<4sBH")
_MOST_LENGTH = 1024
Packet = tuple[int, int, bytes]  # id, a request's instruction or a reply's error, parameters


class Instruction(enum.IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    REG_WRITE = 0x04
    ACTION = 0x05
    FACTORY_RESET = 0x06
    REBOOT = 0x08
    CLEAR = 0x10
    STATUS = 0x55
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83
    FAST_SYNC_READ = 0x8A
    BULK_READ = 0x92
    BULK_WRITE = 0x93


class Error(enum.IntEnum):
    INSTRUCTION = 2
    RANGE = 4
    LENGTH = 5
    LIMIT = 6
    ACCESS = 7


class Register(enum.IntEnum):
    """Those below 64 are stored for good, and can be written only while the torque is off."""

    MODEL = 0
    MODEL_INFORMATION = 2
    FIRMWARE = 6
    ID = 7
    BAUD = 8
    RETURN_DELAY = 9
    DRIVE_MODE = 10
    MODE = 11
    SECONDARY_ID = 12
    HOMING_OFFSET = 20
    MAX_TEMPERATURE = 31
    MAX_VOLTAGE = 32
    MIN_VOLTAGE = 34
    PWM_LIMIT = 36
    MAX_POSITION = 48
    MIN_POSITION = 52
    STARTUP = 60
    SHUTDOWN = 63
    TORQUE_ENABLE = 64
    LED = 65
    REPLY_LEVEL = 68
    HARDWARE_ERROR = 70
    D_GAIN = 80
    I_GAIN = 82
    P_GAIN = 84
    ACCELERATION_GAIN = 88
    VELOCITY_GAIN = 90  # these two are feedforward
    WATCHDOG = 98
    GOAL_PWM = 100
    GOAL_CURRENT = 102
    GOAL_VELOCITY = 104
    PROFILE_ACCELERATION = 108
    PROFILE_VELOCITY = 112
    GOAL_POSITION = 116
    PWM = 124
    CURRENT = 126
    VELOCITY = 128
    POSITION = 132
    VOLTAGE = 144
    TEMPERATURE = 146


_SYNC_WRITE = int(Instruction.SYNC_WRITE)  # looking a member up is slow
_WIDE = {
    **dict.fromkeys((0, 32, 34, 36, 80, 82, 84, 88, 90, 100, 102, 124, 126, 144), 2),
    **dict.fromkeys((2, 20, 48, 52, 104, 108, 112, 116, 128, 132), 4),
}
SIZES: dict[int, int] = {register: _WIDE.get(register, 1) for register in Register}
SUPPLY_ERROR = 0x01
HARDWARE_ERRORS = {  # also the bits of Register.SHUTDOWN
    SUPPLY_ERROR: "a supply out of range",
    0x04: "overtemperature",
    0x08: "an encoder fault",
    0x10: "an electrical shock, or too little power",
    0x20: "overload",
}


def signed(raw: int) -> int:
    """Of a register of four bytes."""
    return raw - (1 << 32) if raw >> 31 else raw


def _sealed(data: bytes) -> bytes:
    return data + crc(data).to_bytes(2, "little")


def packet(servo: int, instruction: int, parameters: bytes = b"") -> bytes:
    body = (bytes((instruction,)) + parameters).replace(_PATTERN, _STUFFED)
    return _sealed(_START.pack(HEADER, servo, len(body) + 2) + body)


def reply(servo: int, error: int, data: bytes = b"") -> bytes:
    return packet(servo, Instruction.STATUS, bytes((error,)) + data)


def fast_reply(said: bytes, count: int, servo: int, error: int, data: bytes) -> bytes:
    """One servo's part of a joint reply, after what the others have `said`. It is not stuffed."""
    start = _START.pack(HEADER, BROADCAST, 1 + count * (len(data) + 4)) + b"\x55"
    return _sealed((said or start) + bytes((error, servo)) + data)[len(said) :]


def span(address: int, size: int) -> bytes:
    return struct.pack("<HH", address, size)


def sync_read(ids: bytes, address: int, size: int, fast: bool = False) -> bytes:
    instruction = Instruction.FAST_SYNC_READ if fast else Instruction.SYNC_READ
    return packet(BROADCAST, instruction, span(address, size) + ids)


def sync_write(address: int, size: int, rows: bytes) -> bytes:
    """Each row is an id and its data."""
    return packet(BROADCAST, _SYNC_WRITE, span(address, size) + rows)


class ReplyLayout:
    """The replies to a group read, as they lie in the stream when nothing is amiss or stuffed."""

    def __init__(self, ids: bytes, size: int, fast: bool = False) -> None:
        self.start, self.stride = (10, 4 + size) if fast else (9, 11 + size)
        self.length = (8 if fast else 0) + len(ids) * self.stride
        clean, ends = b"", range(self.stride, self.length + 1, self.stride)
        for servo in ids:
            data = bytes(size)
            clean += fast_reply(clean, len(ids), servo, 0, data) if fast else reply(servo, 0, data)
        self._packets = [(0, self.length)] if fast else [(end - self.stride, end) for end in ends]
        mask = bytearray(b"\xff" * self.length)
        for at in range(self.start, self.length, self.stride):  # data and CRCs vary
            mask[at : at + size + 2] = bytes(size + 2)
        self._mask = int.from_bytes(mask)
        self._expected = int.from_bytes(clean) & self._mask

    def fits(self, stream: bytes) -> bool:
        if len(stream) != self.length or int.from_bytes(stream) & self._mask != self._expected:
            return False
        return all(_is_sealed(stream, start, end) for start, end in self._packets)


class Parser:
    """Finds requests or, once it is told what to `expect`, replies. So echoes are passed over."""

    def __init__(self) -> None:
        self.buffer = bytearray()  # never more than one packet is kept between calls
        self.corrupt = 0
        self._size: int | None = None
        self._given = 0  # parts of a joint reply that is not whole yet

    def expect(self, size: int) -> None:
        self.buffer.clear()
        self._size, self._given = size, 0

    def feed(self, data: bytes) -> list[Packet]:
        data, at, wants_replies = bytes(self.buffer) + data, 0, self._size is not None
        packets: list[Packet] = []
        while 0 <= (start := data.find(HEADER, at)) <= len(data) - 8:
            servo, is_reply, at = data[start + 4], data[start + 7] == 0x55, start + 1
            end = start + 7 + data[start + 5] + (data[start + 6] << 8)
            if not 3 + is_reply <= end - start - 7 <= _MOST_LENGTH:
                self.corrupt += 1
            elif is_reply and wants_replies and servo == BROADCAST:
                if (at := self._take_joint_reply(data, start, end, packets)) == start:
                    break
            elif end > len(data):
                if data.find(HEADER, at) < 0:  # stuffing keeps a header out of a packet
                    break
                self.corrupt += 1
            elif not _is_sealed(data, start, end):
                self.corrupt += 1
            else:
                body, at = data[start + 7 : end - 2].replace(_STUFFED, _PATTERN), end
                if is_reply == wants_replies:
                    packets.append((servo, body[is_reply], body[1 + is_reply :]))
        self.buffer[:] = data[start if start >= 0 else max(at, len(data) - 3) :]
        return packets

    def _take_joint_reply(self, data: bytes, start: int, end: int, packets: list[Packet]) -> int:
        """Each part has a CRC of all before it, so those before a silent servo still count.
        Returns where to go on, which is `start` while more may come.
        """
        step, given, self._given = (self._size or 0) + 4, self._given, 0
        if (end - start - 8) % step:
            return start + 1
        parts = range(start + 8 + given * step, min(end, len(data)) - step + 1, step)
        is_sound = end <= len(data) and _is_sealed(data, start, end)
        for at in parts:
            if not (is_sound or _is_sealed(data, start, at + step)):
                self.corrupt += 1
                return start + 1
            packets.append((data[at + 1], data[at], data[at + 2 : at + step - 2]))
        if end <= len(data):
            return end
        self._given = given + len(parts)
        return start


def _is_sealed(data: bytes, start: int, end: int) -> bool:
    return crc(data[start : end - 2]) == data[end - 2] | data[end - 1] << 8


reply_parser, reply_layout = Parser, ReplyLayout

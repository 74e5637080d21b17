"""Feetech's packets, in both directions. No I/O.

FF FF, id, length, an instruction or a status, parameters, and a checksum. Words are little-endian.
"""

import enum

import numpy as np

MAX_ID, BROADCAST = 253, 254
BAUDS = 1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400  # by code
EMULATOR_MARK = 0xEE  # an emulated servo's byte order, where a real one has 0
_HEADER = b"\xff\xff"
Packet = tuple[int, int, bytes]  # id, instruction or status, parameters


class Instruction(enum.IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    REG_WRITE = 0x04
    ACTION = 0x05
    RESTORE = 0x06
    RESTART = 0x08
    BACK_UP = 0x09
    RESET_TURNS = 0x0A
    RELABEL = 0x0B
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83


class Register(enum.IntEnum):
    """Those below 40 and from 80 are stored for good if they are written while `LOCK` is 0."""

    FIRMWARE = 0
    FIRMWARE_MINOR = 1
    BYTE_ORDER = 2
    MODEL = 3
    ID = 5
    BAUD = 6
    REPLY_LEVEL = 8
    MIN_POSITION = 9
    MAX_POSITION = 11
    MAX_TEMPERATURE = 13
    MAX_VOLTAGE = 14
    MIN_VOLTAGE = 15
    MAX_TORQUE = 16
    PHASE = 18
    PROTECTIONS = 19  # the status flags that make it let go
    P_GAIN = 21
    D_GAIN = 22
    I_GAIN = 23
    RESOLUTION = 30
    OFFSET = 31
    MODE = 33
    TORQUE_AFTER_OVERLOAD = 34
    OVERLOAD_TIME = 35
    OVERLOAD_TORQUE = 36
    TORQUE_ENABLE = 40
    ACCELERATION = 41
    GOAL_POSITION = 42
    GOAL_SPEED = 46
    TORQUE_LIMIT = 48
    LOCK = 55
    POSITION = 56
    SPEED = 58
    LOAD = 60
    VOLTAGE = 62
    TEMPERATURE = 63
    STATUS = 65
    MAX_ACCELERATION = 85
    ACCELERATION_MULTIPLIER = 86


_SYNC_WRITE = int(Instruction.SYNC_WRITE)  # looking a member up is slow
_WORDS = {3, 9, 11, 16, 31, 42, 46, 48, 56, 58, 60}
SIZES: dict[int, int] = {register: 2 if register in _WORDS else 1 for register in Register}
FINE_SPEED, ZERO_IS_FULL_SPEED, COUNTS_TURNS = 0x04, 0x08, 0x10  # of Register.PHASE
SUPPLY_FLAG, OVERCURRENT_FLAG, OVERLOAD_FLAG = 0x01, 0x08, 0x20
STATUS_FLAGS = {
    SUPPLY_FLAG: "a supply out of range",
    0x02: "an encoder fault",
    0x04: "overtemperature",
    OVERCURRENT_FLAG: "overcurrent",
    OVERLOAD_FLAG: "overload",
}


def signed(raw: int, sign_bit: int) -> int:
    """Negative numbers are a sign and a magnitude."""
    magnitude = raw & (1 << sign_bit) - 1
    return -magnitude if raw >> sign_bit & 1 else magnitude


def unsigned(value: int, sign_bit: int) -> int:
    return min(abs(value), (1 << sign_bit) - 1) | (value < 0) << sign_bit


def flag_names(status: int) -> list[str]:
    bits = (1 << place for place in range(8))
    return [STATUS_FLAGS.get(bit, f"status {bit:#x}") for bit in bits if status & bit]


def packet(servo: int, instruction_or_status: int, parameters: bytes = b"") -> bytes:
    body = bytes((servo, len(parameters) + 2, instruction_or_status)) + parameters
    return _HEADER + body + bytes((~sum(body) & 0xFF,))


def sync_read(ids: bytes, address: int, size: int, fast: bool = False) -> bytes:
    return packet(BROADCAST, Instruction.SYNC_READ, bytes((address, size)) + ids)


def sync_write(address: int, size: int, rows: bytes) -> bytes:
    """Each row is an id and its data."""
    return packet(BROADCAST, _SYNC_WRITE, bytes((address, size)) + rows)


class ReplyLayout:
    """The replies to a group read, as they lie in the stream when nothing is amiss."""

    def __init__(self, ids: bytes, size: int, fast: bool = False) -> None:
        self.start, self.stride, self.length = 5, 6 + size, len(ids) * (6 + size)
        self._stream = bytearray(self.length)
        self._packets = np.ndarray((len(ids), self.stride), np.uint8, self._stream)
        # One product picks out each packet's first five bytes, and adds up those that are summed.
        self._weights = np.eye(self.stride, 6, dtype=np.uint8)
        self._weights[2:, 5] = 1
        self._expected = b"".join(_HEADER + bytes((servo, size + 2, 0, 0xFF)) for servo in ids)

    def fits(self, stream: bytes) -> bool:
        if len(stream) != self.length:
            return False
        self._stream[:] = stream
        return bool(self._packets.dot(self._weights).tobytes() == self._expected)


class Parser:
    """Requests and replies look alike, nothing is escaped, and the checksum is weak. So a host
    says what size it expects, and takes nothing else.
    """

    def __init__(self) -> None:
        self.buffer = bytearray()  # never more than one packet is kept between calls
        self.corrupt = 0
        self._length: int | None = None

    def expect(self, size: int) -> None:
        self.buffer.clear()
        self._length = size + 2

    def feed(self, data: bytes) -> list[Packet]:
        data, packets, at, expected = bytes(self.buffer) + data, [], 0, self._length
        most_id = BROADCAST if expected is None else MAX_ID
        while 0 <= (start := data.find(_HEADER, at)) <= len(data) - 4:
            servo, length, at = data[start + 2], data[start + 3], start + 1
            if servo > most_id or length != (expected or max(length, 2)):
                continue
            if (end := start + 4 + length) > len(data):
                break
            if sum(data[start + 2 : end]) & 0xFF == 0xFF:
                packets.append((servo, data[start + 4], data[start + 5 : end - 1]))
                at = end
            else:
                self.corrupt += 1
        self.buffer[:] = data[start if start >= 0 else max(at, len(data) - 1) :]
        return packets


reply_parser, reply_layout = Parser, ReplyLayout

"""moteus's register protocol, in both directions. No I/O. Values are in its own units: turns."""

import enum
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MAX_MOTOR_ID = 126
BROADCAST = 0x7F
SAMPLE_POINT = 0.666  # in both phases of a frame
ID_SETTING = "id.id"
STOP_TELEMETRY = "\ntel stop"  # tview leaves it streaming, and may leave half a line
EMULATOR_MARK = int.from_bytes(b"RFXE", "little")  # the first word of an emulated UUID
_FORMATS, _SIZES = "bhif", (1, 2, 4, 4)
_MOST = 0x7F, 0x7FFF, 0x7FFFFFFF
_FD_LENGTHS = (*range(9), 12, 16, 20, 24, 32, 48, 64)
_TEXT_CHANNEL = 1


class Type(enum.IntEnum):
    INT8 = 0
    INT16 = 1
    INT32 = 2
    FLOAT = 3


class Kind(enum.IntEnum):
    WRITE = 0x00
    READ = 0x10
    REPLY = 0x20
    WRITE_ERROR = 0x30
    READ_ERROR = 0x31
    TEXT_TO_MOTOR = 0x40
    TEXT_FROM_MOTOR = 0x41
    POLL_TEXT = 0x42
    PADDING = 0x50


class Mode(enum.IntEnum):
    STOPPED = 0
    FAULT = 1
    STARTING = 2  # to 4
    POSITION = 10
    TIMEOUT = 11
    ZERO_VELOCITY = 12
    BRAKE = 15


class Register(enum.IntEnum):
    MODE = 0x000
    POSITION = 0x001
    VELOCITY = 0x002
    TORQUE = 0x003
    REFERENCE = 0x00C
    VOLTAGE = 0x00D
    TEMPERATURE = 0x00E
    FAULT = 0x00F
    TARGET = 0x020
    TARGET_VELOCITY = 0x021
    FEED_FORWARD = 0x022
    KP_SCALE = 0x023
    KD_SCALE = 0x024
    MAX_TORQUE = 0x025
    WATCHDOG = 0x027
    VELOCITY_LIMIT = 0x028
    ACCELERATION_LIMIT = 0x029
    INTEGRATOR_SCALE = 0x02B
    FIRMWARE = 0x101
    MAP_VERSION = 0x102
    SET_NEAREST = 0x130
    SET_EXACT = 0x131
    UUID = 0x150


_POSITION, _VELOCITY, _TORQUE = (0.01, 1e-4, 1e-5), (0.1, 0.00025, 1e-5), (0.5, 0.01, 0.001)
_SCALE = tuple(1 / most for most in _MOST)
_UNITS: dict[int, tuple[float, ...]] = {  # of each integer type; other registers are plain numbers
    **dict.fromkeys((0x001, 0x020, 0x130, 0x131), _POSITION),
    **dict.fromkeys((0x002, 0x021, 0x028), _VELOCITY),
    **dict.fromkeys((0x003, 0x022, 0x025), _TORQUE),
    **dict.fromkeys((0x004, 0x005, 0x00A, 0x00E), (1, 0.1, 0.001)),
    **dict.fromkeys((0x023, 0x024, 0x02B), _SCALE),
    0x00D: (0.5, 0.1, 0.001),
    0x027: (0.01, 0.001, 1e-6),
    0x029: (0.05, 0.001, 1e-5),
}
FAULTS: dict[float, str] = {  # a code may come as a float
    32: "a calibration fault",
    33: "a gate driver fault, often from a dip in the supply",
    34: "overvoltage",
    35: "an encoder fault",
    36: "that it is not calibrated. Run `moteus_tool --calibrate`",
    37: "a PWM overrun",
    38: "overtemperature",
    39: "a start outside its position limits, servopos.position_min and _max",
    40: "undervoltage",
    41: "a setting changed while it ran",
    42: "no commutation angle",
    43: "no output position",
    44: "a driver that would not enable",
    45: "a stop position together with limits",
    46: "a timing violation",
    47: "back-EMF feed-forward without an acceleration limit",
    48: "invalid position limits",
    49: "too large a position error",
    50: "too large a velocity error",
}


class Subframe(NamedTuple):
    kind: Kind
    register: int = 0  # the first
    values: Sequence[float] = ()
    type: int = 0
    size: int = 0  # of the registers to read, or of the bytes of text that are wanted
    text: bytes = b""


def can_id(destination: int, prefix: int = 0, source: int = 0, reply: bool = False) -> int:
    """A controller sends it extended only above 0x7FF, and takes it in either form."""
    return prefix << 16 | reply << 15 | source << 8 | destination


def split_id(identifier: int) -> tuple[int, bool, int, int]:
    """Prefix, whether a reply is asked for, source and destination."""
    prefix, source = identifier >> 16 & 0x1FFF, identifier >> 8 & 0x7F
    return prefix, bool(identifier & 0x8000), source, identifier & 0xFF


def padded(data: bytes) -> bytes:
    """A zero would start a write."""
    return data.ljust(next(n for n in _FD_LENGTHS if n >= len(data)), bytes([Kind.PADDING]))


def _varuint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varuint(number >> 7)
    )


def _head(kind: Kind, value_type: int, register: int, count: int) -> bytes:
    first = kind + 4 * value_type
    start = bytes([first + count]) if 0 < count <= 3 else bytes([first, count])
    return start + _varuint(register)


def _raw(value: float, register: int, value_type: int) -> float:
    if value_type == Type.FLOAT:
        return value
    most = _MOST[value_type]
    if math.isnan(value):
        return -most - 1
    return int(min(max(value / _UNITS.get(register, (1, 1, 1))[value_type], -most), most))


def _scaled(raw: float, register: int, value_type: int) -> float:
    if value_type == Type.FLOAT or register not in _UNITS:
        return raw
    return math.nan if raw < -_MOST[value_type] else raw * _UNITS[register][value_type]


def write(value_type: int, register: int, *values: float, kind: Kind = Kind.WRITE) -> bytes:
    raws = (_raw(value, register + i, value_type) for i, value in enumerate(values))
    layout = f"<{len(values)}{_FORMATS[value_type]}"
    return _head(kind, value_type, register, len(values)) + struct.pack(layout, *raws)


def read(value_type: int, register: int, count: int = 1) -> bytes:
    return _head(Kind.READ, value_type, register, count)


def error(kind: Kind, register: int, code: int) -> bytes:
    return bytes([kind]) + _varuint(register) + _varuint(code)


def text(line: bytes, kind: Kind = Kind.TEXT_TO_MOTOR) -> bytes:
    return bytes([kind, _TEXT_CHANNEL, len(line)]) + line


def poll_text(most: int = 48) -> bytes:
    return bytes([Kind.POLL_TEXT, _TEXT_CHANNEL, most])


QUERY = (
    read(Type.INT8, Register.MODE)
    + read(Type.FLOAT, Register.POSITION, 3)
    + read(Type.INT8, Register.VOLTAGE, 3)
)
STOP = write(Type.INT8, Register.MODE, Mode.STOPPED)


def parse(data: bytes) -> list[Subframe]:
    """As far as it makes sense."""
    subframes: list[Subframe] = []
    rest = iter(data)
    try:
        for first in rest:
            if first != Kind.PADDING:
                subframes.append(_subframe(first, rest))
    except (ValueError, StopIteration):
        pass
    return subframes


def _subframe(first: int, rest: Iterator[int]) -> Subframe:
    kind = Kind(first & 0xF0 if first < Kind.WRITE_ERROR else first)
    if kind >= Kind.WRITE_ERROR:
        number, size = _take_varuint(rest), _take_varuint(rest)
        has_text = kind in (Kind.TEXT_TO_MOTOR, Kind.TEXT_FROM_MOTOR)
        return Subframe(kind, number, size=size, text=_take(rest, size if has_text else 0))
    value_type, count = first >> 2 & 3, first & 3 or _take_varuint(rest)
    register = _take_varuint(rest)
    if kind is Kind.READ:
        return Subframe(kind, register, (), value_type, count)
    packed = _take(rest, count * _SIZES[value_type])
    raws = struct.unpack(f"<{count}{_FORMATS[value_type]}", packed)
    values = [_scaled(raw, register + i, value_type) for i, raw in enumerate(raws)]
    return Subframe(kind, register, values, value_type, count)


def _take(rest: Iterator[int], size: int) -> bytes:
    return bytes([next(rest) for _ in range(size)])


def _take_varuint(rest: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 35, 7):
        number |= ((byte := next(rest)) & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("the number is too long")


def registers(subframes: Sequence[Subframe]) -> dict[int, float]:
    """Every value that they write or report."""
    return {s.register + i: value for s in subframes for i, value in enumerate(s.values)}

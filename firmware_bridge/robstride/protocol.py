"""RobStride's frames, in both directions. No I/O.

The 29-bit identifier is type (5 bits), extra (16) and destination (8). Data is always 8 bytes.
"""

import enum
import math
import struct
from functools import partial
from typing import NamedTuple

from reflexarc.firmware_bridge.motors import mit
from reflexarc.firmware_bridge.motors.mit import Ranges

Frame = tuple[int, bytes]

HOST_ID = 0xFD
MAX_MOTOR_ID = FACTORY_ID = 127
TIMEOUT_UNIT_S = 50e-6
WRAP_RAD = 8 * math.pi  # feedback leaves at +4 pi and comes back at -4 pi
EMULATOR_MARK = b"RFXEMU"  # how an emulated motor's unique id begins
_ZEROS = bytes(8)
_KEY = bytes(range(1, 7))  # guards the commands that change stored settings
_VERSION_REPLY = b"\x00\xc4\x56"
_FOUR_CODES = struct.Struct(">HHHH")
TOP_CODE = 65535


class Type(enum.IntEnum):
    PING = 0
    IMPEDANCE = 1
    FEEDBACK = 2
    ENABLE = 3
    DISABLE = 4
    SET_ZERO = 6
    SET_ID = 7
    WRITE_CONFIG = 8
    READ = 17
    WRITE = 18
    FAULT = 21
    SAVE = 22
    REPORT = 24


class Parameter(enum.IntEnum):
    RUN_MODE = 0x7005
    TORQUE_CAP = 0x700B
    POSITION = 0x7019
    VELOCITY = 0x701B
    VOLTAGE = 0x701C
    TIMEOUT = 0x7028


IMPEDANCE_MODE = 0  # of Parameter.RUN_MODE
RUNNING = 2  # of Feedback.mode
_INTEGER_FORMATS = {0x7005: "<B3x", 0x7026: "<H2x", 0x7028: "<I", 0x7029: "<B3x"}

STATUS_FLAGS = {  # by bit of the identifier
    16: "undervoltage",
    17: "overcurrent",
    18: "overtemperature",
    19: "encoder fault",
    20: "stall",
    21: "not calibrated",
}
FAULT_FLAGS = {
    0: "overtemperature",
    1: "driver chip",
    2: "undervoltage",
    3: "overvoltage",
    4: "overcurrent in phase B",
    5: "overcurrent in phase C",
    7: "not calibrated",
    8: "hardware identification",
    9: "position initialisation",
    14: "stall",
    16: "overcurrent in phase A",
}
CYBERGEAR_STATUS_FLAGS = STATUS_FLAGS | {20: "Hall encoder fault"}
CYBERGEAR_FAULT_FLAGS = FAULT_FLAGS | dict.fromkeys(range(8, 16), "overload")
CYBERGEAR_TIMEOUT = 0x200C  # for `write_config`
WARNING_FLAGS = {0: "overtemperature"}


# From the maker's manuals. Its SDK disagrees for RS00, RS03, RS05 and RS06.
RANGES = {
    "RS00": Ranges(12.57, 33, 14, 500, 5),
    "RS01": Ranges(12.57, 44, 17, 500, 5),
    "RS02": Ranges(12.57, 44, 17, 500, 5),
    "RS03": Ranges(12.57, 20, 60, 5000, 100),
    "RS04": Ranges(12.57, 15, 120, 5000, 100),
    "RS05": Ranges(12.57, 50, 5.5, 500, 5),
    "RS06": Ranges(12.57, 50, 36, 5000, 100),
    "EL05": Ranges(12.57, 50, 6, 500, 5),
    "CyberGear": Ranges(12.5, 30, 12, 500, 5),
}
# A firmware version begins with its model's two numbers.
MODELS_BY_SERIES = {(0, number): f"RS0{number}" for number in range(7)} | {(10, 5): "EL05"}


class Feedback(NamedTuple):
    position: float
    velocity: float
    torque: float
    temperature: float
    mode: int
    flags: int  # the identifier's STATUS_FLAGS bits, in place


def split_id(can_id: int) -> tuple[int, int, int]:
    """Type, source and destination. An impedance command has torque where the source would be."""
    return can_id >> 24 & 0x1F, can_id >> 8 & 0xFF, can_id & 0xFF


def flag_names(bits: int, names: dict[int, str]) -> list[str]:
    return [names.get(bit, f"bit {bit}") for bit in range(32) if bits >> bit & 1]


def timeout_steps(timeout_s: float) -> int:
    return round(timeout_s / TIMEOUT_UNIT_S)


def _id(kind: Type, extra: int, destination: int) -> int:
    return kind << 24 | extra << 8 | destination


_code = partial(mit.code, top=TOP_CODE)
_signed = partial(mit.signed, top=TOP_CODE)


def _pack_value(index: int, value: float) -> bytes:
    packed = _INTEGER_FORMATS.get(index)
    return struct.pack(packed, int(value)) if packed else struct.pack("<f", value)


# Host to motor


def ping(motor: int, host: int = HOST_ID) -> Frame:
    return _id(Type.PING, host, motor), _ZEROS


def enable(motor: int, host: int = HOST_ID) -> Frame:
    return _id(Type.ENABLE, host, motor), _ZEROS


def disable(motor: int, host: int = HOST_ID, clear_faults: bool = False) -> Frame:
    return _id(Type.DISABLE, host, motor), bytes([clear_faults]) + _ZEROS[1:]


def ask_version(motor: int, host: int = HOST_ID) -> Frame:
    """Only for a disabled motor: old firmware takes it for a disable."""
    return _id(Type.DISABLE, host, motor), _VERSION_REPLY[:2] + _ZEROS[2:]


def set_zero(motor: int, host: int = HOST_ID) -> Frame:
    return _id(Type.SET_ZERO, host, motor), b"\x01" + _ZEROS[1:]


def set_id(motor: int, new_id: int, host: int = HOST_ID, is_cybergear: bool = False) -> Frame:
    return _id(Type.SET_ID, new_id << 8 | host, motor), bytes([is_cybergear]) + _ZEROS[1:]


def read(motor: int, index: int, host: int = HOST_ID) -> Frame:
    return _id(Type.READ, host, motor), struct.pack("<H6x", index)


def write(motor: int, index: int, value: float, host: int = HOST_ID) -> Frame:
    return _id(Type.WRITE, host, motor), struct.pack("<H2x", index) + _pack_value(index, value)


def write_config(motor: int, index: int, value: int, host: int = HOST_ID) -> Frame:
    """A CyberGear's stored 32-bit setting. In no manual; the 4 is the value's type."""
    return _id(Type.WRITE_CONFIG, host, motor), struct.pack("<HBxI", index, 4, value)


def save(motor: int, host: int = HOST_ID) -> Frame:
    """Never for a CyberGear, on which this type sets the bit rate."""
    return _id(Type.SAVE, host, motor), _KEY + b"\x07\x08"


def set_reporting(motor: int, on: bool, host: int = HOST_ID) -> Frame:
    return _id(Type.REPORT, host, motor), _KEY + bytes([on, 0])


def impedance(motor: int, ranges: Ranges, *values: float) -> Frame:
    position, velocity, kp, kd, torque = values
    max_position, max_velocity, max_torque, max_kp, max_kd = ranges
    data = _FOUR_CODES.pack(
        _code(position, -max_position, max_position),
        _code(velocity, -max_velocity, max_velocity),
        _code(kp, 0, max_kp),
        _code(kd, 0, max_kd),
    )
    return _id(Type.IMPEDANCE, _code(torque, -max_torque, max_torque), motor), data


def parse_impedance(can_id: int, data: bytes, ranges: Ranges) -> mit.Command:
    position, velocity, kp, kd = _FOUR_CODES.unpack(data)
    return (
        _signed(position, ranges.position_rad),
        _signed(velocity, ranges.velocity_rad_s),
        kp * ranges.kp / TOP_CODE,
        kd * ranges.kd / TOP_CODE,
        _signed(can_id >> 8 & 0xFFFF, ranges.torque_nm),
    )


def parse_parameter(data: bytes) -> tuple[int, float]:
    """The index and value in a write, or in the reply to a read."""
    index = int.from_bytes(data[:2], "little")
    return index, struct.unpack(_INTEGER_FORMATS.get(index, "<f"), data[4:])[0]


# Motor to host


def ping_reply(motor: int, unique_id: bytes) -> Frame:
    """Also sent unasked at power-up."""
    return _id(Type.PING, motor, 0xFE), unique_id


def feedback(motor: int, host: int, ranges: Ranges, state: Feedback) -> Frame:
    data = _FOUR_CODES.pack(
        _code(state.position, -ranges.position_rad, ranges.position_rad),
        _code(state.velocity, -ranges.velocity_rad_s, ranges.velocity_rad_s),
        _code(state.torque, -ranges.torque_nm, ranges.torque_nm),
        round(state.temperature * 10) & 0xFFFF,
    )
    return _id(Type.FEEDBACK, motor, host) | state.mode << 22 | state.flags, data


def parse_feedback(can_id: int, data: bytes, ranges: Ranges) -> Feedback:
    position, velocity, torque, temperature = _FOUR_CODES.unpack(data)
    return Feedback(
        _signed(position, ranges.position_rad),
        _signed(velocity, ranges.velocity_rad_s),
        _signed(torque, ranges.torque_nm),
        (temperature - (temperature >> 15 << 16)) / 10,  # taken as signed: 3,276 C is no reading
        *parse_status(can_id),
    )


def parse_status(can_id: int) -> tuple[int, int]:
    """A feedback frame's mode and flags."""
    return can_id >> 22 & 3, can_id & 0x3F0000


def version_reply(motor: int, host: int, version: tuple[int, ...]) -> Frame:
    return _id(Type.FEEDBACK, motor, host), _VERSION_REPLY + bytes(version) + b"\x07"


def parse_version(data: bytes) -> tuple[int, ...] | None:
    """The version, if this feedback frame is really the reply to `ask_version`."""
    return tuple(data[3:7]) if data.startswith(_VERSION_REPLY) else None


def read_reply(motor: int, host: int, index: int, value: float | None) -> Frame:
    packed = bytes(4) if value is None else _pack_value(index, value)
    return _id(Type.READ, (value is None) << 8 | motor, host), struct.pack("<H2x", index) + packed


def parse_read_reply(can_id: int, data: bytes) -> tuple[int, float | None]:
    index, value = parse_parameter(data)
    return index, None if can_id >> 16 & 0xFF else value


def fault_report(motor: int, host: int, faults: int, warnings: int) -> Frame:
    return _id(Type.FAULT, motor, host), struct.pack("<II", faults, warnings)


def parse_fault_report(
    data: bytes, names: dict[int, str] = FAULT_FLAGS
) -> tuple[list[str], list[str]]:
    faults, warnings = struct.unpack("<II", data)
    return flag_names(faults, names), flag_names(warnings, WARNING_FLAGS)

"""HiPNUC's HI91 frames and text commands. No I/O.

A frame is 5A A5, the payload's length, a CRC, then the payload. Everything is little-endian.
"""

import binascii
import math
import re
import struct
from typing import NamedTuple

FRAME_BYTES = 82
FACTORY_BAUD, FACTORY_RATE_HZ = 115_200, 100.0
GRAVITY_M_S2 = 9.80665  # the maker's Python; its C uses 9.8
EMULATOR_PRESSURE_PA = struct.unpack("<f", b"RFXE")[0]  # 3.4 kPa: how an emulator is known
OK = b"OK\r\n"
_SYNC = b"\x5a\xa5"
_HEADER = struct.Struct("<2sHH")
_MAX_PAYLOAD = 506
_MOST_TEXT_BYTES = 512
_ANSWER_END = re.compile(rb"OK[\r\n]")
_FIELD = re.compile(rb"([A-Z_]+)=([ -~]+)")
_HI91_TAG = 0x91
_HI91 = struct.Struct("<BHbfI3f3f3f3f4f")


class Sample(NamedTuple):
    """In SI units and the sensor's own axes. Only `euler_deg` is left as it comes."""

    time_ms: int
    orientation: tuple[float, ...]  # wxyz
    angular_velocity: tuple[float, ...]
    acceleration: tuple[float, ...]
    # Older firmware has other things in the first three of these: never validate them.
    status: int = 0
    temperature: int = 25
    pressure_pa: float = 0.0
    magnetic_ut: tuple[float, ...] = (0.0, 0.0, 0.0)
    euler_deg: tuple[float, ...] = (0.0, 0.0, 0.0)  # the convention differs between units


def command(text: str) -> bytes:
    return text.encode("ascii") + b"\r\n"


def set_rate(rate_hz: float) -> bytes:
    return command(f"LOG HI91 ONTIME {1 / rate_hz:g}")


def baud_advice(baud: int) -> str:
    return f"send it `SERIALCONFIG {baud}`, `SAVECONFIG` and `REBOOT` with HiPNUC's tool"


def fields(answer: bytes) -> dict[str, str]:
    """Of the answer to `LOG VERSION`, which has lines such as `APP_VER=156`."""
    return {name.decode(): value.decode() for name, value in _FIELD.findall(answer)}


def _crc(start: bytes | bytearray, payload: bytes | bytearray) -> int:
    return binascii.crc_hqx(payload, binascii.crc_hqx(start, 0))


def encode(sample: Sample) -> bytes:
    payload = _HI91.pack(
        _HI91_TAG,
        sample.status,
        sample.temperature,
        sample.pressure_pa,
        sample.time_ms & 0xFFFFFFFF,
        *(value / GRAVITY_M_S2 for value in sample.acceleration),
        *map(math.degrees, sample.angular_velocity),
        *sample.magnetic_ut,
        *sample.euler_deg,
        *sample.orientation,
    )
    start = _SYNC + len(payload).to_bytes(2, "little")
    return start + _crc(start, payload).to_bytes(2, "little") + payload


def time_ms(payload: bytes) -> int:
    return int.from_bytes(payload[8:12], "little")


def decode(payload: bytes) -> Sample:
    _, status, temperature, pressure, time_ms, ax, ay, az, *rest = _HI91.unpack_from(payload)
    return Sample(
        time_ms,
        tuple(rest[9:13]),
        tuple(map(math.radians, rest[:3])),
        (ax * GRAVITY_M_S2, ay * GRAVITY_M_S2, az * GRAVITY_M_S2),
        status,
        temperature,
        pressure,
        tuple(rest[3:6]),
        tuple(rest[6:9]),
    )


class Parser:
    """Finds the HI91 payloads in a stream that may be cut anywhere, noisy or mixed with text."""

    def __init__(self) -> None:
        self.buffer = bytearray()  # never more than one frame is kept between calls
        self.corrupt = 0
        self.text = b""  # the latest of what came between frames

    def feed(self, data: bytes) -> list[bytes]:
        buffer, payloads, at = self.buffer, [], 0
        buffer += data
        while (start := buffer.find(_SYNC, at)) >= 0 and len(buffer) - start >= _HEADER.size:
            if start > at:
                self._keep_text(buffer[at:start])
                at = start
            _, length, crc = _HEADER.unpack_from(buffer, start)
            end = start + _HEADER.size + length
            if length <= _MAX_PAYLOAD and end > len(buffer):
                break
            payload = bytes(buffer[end - length : end]) if length <= _MAX_PAYLOAD else b""
            if not payload or _crc(buffer[start : start + 4], payload) != crc:
                self.corrupt += 1
                at = start + 1  # a truncated frame must not take the next one with it
                continue
            if payload[0] == _HI91_TAG and length >= _HI91.size:
                payloads.append(payload)
            at = end
        if start < 0:
            start = max(at, len(buffer) - 1) if buffer.endswith(_SYNC[:1]) else len(buffer)
        if start > at:
            self._keep_text(buffer[at:start])
        del buffer[:start]
        return payloads

    def _keep_text(self, data: bytearray) -> None:
        self.text = (self.text + data)[-_MOST_TEXT_BYTES:]

    def take_answers(self) -> list[bytes]:
        """The text before each `OK` that has come since the last call."""
        *answers, self.text = _ANSWER_END.split(self.text)
        return answers

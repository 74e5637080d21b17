"""WitMotion's standard serial protocol. No I/O.

The unit sends 55, a kind, four little-endian 16-bit words and a sum. The host sends FF AA, a
register and a value, which nothing acknowledges.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

FRAME_BYTES, COMMAND_BYTES = 11, 5
COMMAND_START = b"\xff\xaa"
GRAVITY_M_S2 = 9.80665  # the data sheets use 9.8
# In the gyro frame's spare word, where real units put a temperature: this is -300 degrees.
EMULATOR_MARK = -30_000
_SYNC = 0x55
_FRAME = struct.Struct("<BB4h")
_QUATERNION_LENGTH_TOLERANCE = 0.02


class Kind(IntEnum):
    TIME = 0x50
    ACCELERATION = 0x51
    GYRO = 0x52
    EULER = 0x53
    MAGNETIC = 0x54
    QUATERNION = 0x59
    REGISTERS = 0x5F  # the answer to a read. It does not say which registers these are.


class Register(IntEnum):
    SAVE = 0x00
    CALIBRATE = 0x01
    CONTENT = 0x02
    RATE = 0x03
    BAUD = 0x04
    BANDWIDTH = 0x1F
    SIX_AXIS = 0x24
    READ = 0x27
    VERSION = 0x2E
    KEY = 0x69


KEY = 0xB588
FACTORY_BAUD = 9600
BAUDS = 4800, 9600, 19_200, 38_400, 57_600, 115_200, 230_400, 460_800, 921_600  # by code, from 1
RATE_CODES = {0.2: 1, 0.5: 2, 1: 3, 2: 4, 5: 5, 10: 6, 20: 7, 50: 8, 100: 9, 125: 10, 200: 11}
BANDWIDTH_CODES = {256: 0, 184: 1, 94: 2, 44: 3, 21: 4, 10: 5, 5: 6}
_SI_PER_COUNT: dict[int, float] = {
    Kind.ACCELERATION: 16 * GRAVITY_M_S2 / 32768,
    Kind.GYRO: math.radians(2000) / 32768,
    Kind.EULER: math.pi / 32768,
    Kind.QUATERNION: 1 / 32768,
}


class Frame(NamedTuple):
    kind: int
    words: tuple[int, ...]
    after_noise: bool = False  # bytes were thrown away just before it

    @property
    def values(self) -> list[float]:
        """A quaternion's wxyz, or another measurement's xyz in SI units."""
        scale, count = _SI_PER_COUNT[self.kind], 4 if self.kind == Kind.QUATERNION else 3
        return [word * scale for word in self.words[:count]]


def write(register: int, value: int) -> bytes:
    """Only a read, or the key itself, is obeyed without the key first."""
    return COMMAND_START + struct.pack("<BH", register, value & 0xFFFF)


def read(register: int) -> bytes:
    return write(Register.READ, register)


UNLOCK = write(Register.KEY, KEY)


def baud_advice(baud: int) -> str:
    return f"set its baud rate to {baud} with WitMotion's tool, and save that"


def content(kinds: Iterable[int]) -> int:
    """The value of `Register.CONTENT` that streams these."""
    return sum(1 << kind - Kind.TIME for kind in kinds)


def counts(kind: int, values: Iterable[float]) -> list[int]:
    """Clamped to 16 bits, so even a quaternion's +1 falls just short."""
    return [round(max(-32768, min(value / _SI_PER_COUNT[kind], 32767))) for value in values]


def encode(kind: int, words: Sequence[int]) -> bytes:
    body = _FRAME.pack(_SYNC, kind, *words)
    return body + bytes([sum(body) & 0xFF])


class Parser:
    """Finds the frames in a stream that may be cut anywhere, or noisy."""

    def __init__(self) -> None:
        self.buffer = b""  # less than one frame is kept between calls
        self._skipped = False

    def feed(self, data: bytes) -> list[Frame]:
        buffer, frames, at = self.buffer + data, [], 0
        while (end := at + FRAME_BYTES) <= len(buffer):
            sync, kind, *words = _FRAME.unpack_from(buffer, at)
            starts_well = sync == _SYNC and Kind.TIME <= kind <= Kind.REGISTERS
            if starts_well and sum(buffer[at : end - 1]) & 0xFF == buffer[end - 1]:
                frames.append(Frame(kind, tuple(words), self._skipped))
                at, self._skipped = end, False
            else:  # nothing is escaped, so the next frame may start anywhere within this one
                next_sync = buffer.find(_SYNC, at + 1)
                at, self._skipped = next_sync if next_sync >= 0 else len(buffer), True
        self.buffer = buffer[at:]
        return frames


class Sample(NamedTuple):
    """In SI units and the sensor's own axes."""

    number: int  # counted by the host, with those that it had to drop
    orientation: Sequence[float]  # wxyz, of length 1; empty where the unit sends none
    angular_velocity: Sequence[float]
    acceleration: Sequence[float]
    is_emulated: bool


class Grouper:
    """A sample is several frames with no counter. All that binds them is their rising order, so
    one that lost a frame is dropped, and never completed from its neighbour.
    """

    def __init__(self, with_quaternion: bool) -> None:
        self.kinds = [Kind.ACCELERATION, Kind.GYRO] + ([Kind.QUATERNION] if with_quaternion else [])
        self._group: list[Frame] = []
        self._last: Frame | None = None
        self._number = 0

    def add(self, frame: Frame) -> Sample | None:
        if frame.after_noise:  # of unknown length: it may have held the next sample's start
            self._group = []
        if frame.kind not in self.kinds or frame == self._last:
            return None
        if self._last is None or frame.kind <= self._last.kind:
            self._group = []
            self._number += 1
        self._last = frame
        self._group.append(frame)
        return self._sample() if len(self._group) == len(self.kinds) else None

    def _sample(self) -> Sample | None:
        acceleration, gyro, *quaternion = self._group
        orientation = []
        if quaternion:  # its length catches most of the noise that a one-byte sum lets through
            length = math.hypot(*(parts := quaternion[0].values))
            if abs(length - 1) > _QUATERNION_LENGTH_TOLERANCE:
                return None
            orientation = [part / length for part in parts]
        is_emulated = gyro.words[3] == EMULATOR_MARK
        return Sample(self._number, orientation, gyro.values, acceleration.values, is_emulated)

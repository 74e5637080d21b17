"""slcan, Lawicel's protocol: each CAN frame is a line of ASCII on a serial port. No I/O here.

The FD lines and the `Y` command are the CANable 2's additions.
"""

import os
import re
from binascii import hexlify, unhexlify

from can.util import dlc2len, len2dlc

from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK, REMOTE, Packed
from reflexarc.firmware_bridge.transports.framing import UNREADABLE, Framing
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Bus

END, REFUSED = b"\r", b"\a"
CLOSE, ASK_VERSION = b"C\r", b"V\r"
# Voids a line that was left half written. A bare CR will not do: a CANable checks no lengths, so it
# fills the line up from the one before, and sends that. These characters make any line too long for
# other firmware, and wrap a CANable's buffer of up to 155, so that they become its unknown command.
VOID = b"?" * 160 + END
_VOID_CLASSIC = b"?" * 32 + END
PROBE = VOID + ASK_VERSION

_BITRATES = {
    10_000: b"S0\r",
    20_000: b"S1\r",
    50_000: b"S2\r",
    83_300: b"S9\r",
    100_000: b"S3\r",
    125_000: b"S4\r",
    250_000: b"S5\r",
    500_000: b"S6\r",
    750_000: b"S7\r",  # on a CANable
    800_000: b"S7\r",  # on Lawicel's
    1_000_000: b"S8\r",
}
_DATA_BITRATES = {None: b"", 2_000_000: b"Y2\r", 5_000_000: b"Y5\r"}
DEFAULT_BAUD = 115_200  # as in python-can
_UART = re.compile(r"(/tty(?!ACM)[A-Za-z]+\d+|-port\d+|/serial\d)$")
# A CANdapter writes x for T.
_FRAME = re.compile(rb"(?:([trdb])([0-7][0-9A-F]{2})|([TRDBx])([01][0-9A-F]{7}))([0-9A-F]+)")
_TIMESTAMP_DIGITS = 0, 4, 8  # an adapter may have been left with them switched on
_VERSION = re.compile(rb"(?:^|[\r\a])V[0-9A-F]{4}\r|canable|cantact|slcan", re.IGNORECASE)
_ACCEPTED = b"", b"z", b"Z"
_LONGEST_LINE = 256


def is_slcan(bus: Bus) -> bool:
    """On a port of this computer. A pyserial URL, such as socket://, is left to python-can."""
    return bus.interface == "slcan" and "://" not in os.path.expandvars(bus.channel or "")


def answers_probe(heard: bytes) -> bool:
    """Lawicel's version, or a firmware's name. Any other line could be a printer's or a shell's."""
    return bool(_VERSION.search(heard))


class Slcan(Framing):
    title = "an slcan adapter"
    boot_ns = 2500 * NS_PER_MS  # opening the port restarts an Arduino
    closing = CLOSE

    @property
    def queue_frames(self) -> int:
        """Lawicel's holds 8 frames, and a CANable 27."""
        return 8 if self.is_uart else 24

    @property
    def greeting(self) -> list[bytes]:
        """A CANable acknowledges no command, but every adapter tells its version."""
        return [VOID + CLOSE + ASK_VERSION]

    def is_greeted(self, heard: bytes) -> bool:
        return END in heard

    @property
    def opening(self) -> bytes:
        """An adapter whose channel is open ignores these."""
        return _BITRATES[self.bitrate] + _DATA_BITRATES[self.data_bitrate] + b"O\r"

    @property
    def takeover(self) -> bytes:
        is_slow_and_classic = self.is_uart and not self.data_bitrate
        return (_VOID_CLASSIC if is_slow_and_classic else VOID) + self.opening

    def encode(self, frame: Packed) -> bytes:
        return encode(frame)

    def parse(self, stream: bytes) -> tuple[list[bytes], bytes]:
        *lines, unfinished = stream.replace(REFUSED, REFUSED + END).split(END)
        lines = [line.strip(b"\n") for line in lines]
        frames = [decode(line) or UNREADABLE for line in lines if line not in _ACCEPTED]
        return frames, unfinished[:_LONGEST_LINE]

    def sent_bytes(self, data_bytes: int, extended: bool) -> int:
        return (11 if extended else 6) + 2 * data_bytes

    def received_bytes(self, data_bytes: int, extended: bool) -> int:
        return self.sent_bytes(data_bytes, extended) + 2  # the "z" and CR for the command


def split_channel(channel: str) -> tuple[str, str]:
    """The port, and any "@baud" after it."""
    port, at, baud = channel.partition("@")
    return port, at + baud


def framing_of(name: str, bus: Bus) -> Slcan:
    """A variable that is not set stays in the port's name, since only opening it needs that."""
    port, suffix = split_channel(os.path.expandvars(bus.channel or ""))
    digits = re.fullmatch(r"@([0-9]{1,8})", suffix or f"@{DEFAULT_BAUD}")
    if not (port and digits and 1200 <= int(digits[1]) <= 12_000_000):
        raise InputError(
            f"buses.{name}.channel: write an slcan adapter's as its port, or as its port and a "
            "baud rate of 1200 to 12000000: /dev/ttyACM0 or /dev/ttyUSB0@2000000"
        )
    for key, rates in ("bitrate", _BITRATES), ("data_bitrate", _DATA_BITRATES):
        if getattr(bus, key) not in rates:
            raise InputError(
                f"buses.{name}.{key}: slcan has no command for {getattr(bus, key)}. Choose from "
                f"{', '.join(str(rate) for rate in rates if rate)}, or use a SocketCAN adapter."
            )
    is_uart = any(_UART.search(path) for path in (port, os.path.realpath(port)))
    return Slcan(port, int(digits[1]), is_uart, bus.bitrate, bus.data_bitrate)


def encode(frame: Packed) -> bytes:
    can_id, data, fd = can_frame.split(frame)
    code = len2dlc(len(data))
    if can_id & REMOTE:
        kind, digits = b"r", b""
    else:
        switches = fd and frame[5] & can_frame.BIT_RATE_SWITCH
        kind = b"b" if switches else b"d" if fd else b"t"
        digits = hexlify(data.ljust(dlc2len(code), b"\0")).upper()
    if can_id & EXTENDED:
        return b"%b%08X%X%b\r" % (kind.upper(), can_id & ID_MASK, code, digits)
    return b"%b%03X%X%b\r" % (kind, can_id & ID_MASK, code, digits)


def decode(line: bytes) -> bytes | None:
    """The frame in a line without its CR, or None if it is not exactly a frame."""
    if not (match := _FRAME.fullmatch(line[:1] + line[1:].upper())):
        return None
    kind, rest = line[:1].lower(), match[5]
    can_id = int(match[2], 16) if match[2] else int(match[4], 16) | EXTENDED
    length, is_fd, is_remote = dlc2len(int(rest[:1], 16)), kind in b"db", kind == b"r"
    digits = 0 if is_remote else 2 * length
    if (length > 8 and not is_fd) or len(rest) - 1 - digits not in _TIMESTAMP_DIGITS:
        return None
    if is_remote:
        return can_frame.packed(can_id | REMOTE, bytes(length))
    return can_frame.packed(can_id, unhexlify(rest[1 : 1 + digits]), is_fd)

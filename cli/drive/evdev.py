"""Linux's /dev/input/event nodes: finding a gamepad, and asking for its state."""

import contextlib
import errno
import os
import struct
from fcntl import ioctl
from pathlib import Path
from typing import NamedTuple

from reflexarc.runtime.errors import DeviceError, InputError, ReflexarcError

FOLDER = Path("/dev/input")
RECORD = struct.Struct("llHHi")  # seconds, microseconds, type, code, value
EV_SYN, EV_KEY, EV_ABS = 0, 1, 3
SYN_REPORT, SYN_DROPPED = 0, 3
BTN_JOYSTICK, BTN_GAMEPAD, BTN_TL, BTN_THUMBR = 0x120, 0x130, 0x136, 0x13E
_INPUT_PROP_ACCELEROMETER = 6
_ABSINFO = struct.Struct("6i")  # as `Axis`
# From linux/input.h, as on x86 and ARM. Each number holds the size of its answer.
_GET_NAME, _GET_HELD, _GET_AXIS = 0x81004506, 0x80604518, 0x80184540
_GET_BUTTONS, _GET_AXES, _GRAB = 0x80604521, 0x80084523, 0x40044590
_GET_SERIAL, _GET_PROPERTIES, _SET_AXIS = 0x81004508, 0x80084509, 0x401845C0
_NO_ACCESS = "Join the group `input`: sudo usermod -aG input $USER, then log in again."


class Axis(NamedTuple):
    value: int
    low: int
    high: int
    fuzz: int  # the kernel does not report a change much smaller than this
    flat: int
    resolution: int


class Buttons(NamedTuple):
    face: frozenset[int]
    left_shoulder: int


def buttons_of(codes: set[int]) -> Buttons | None:
    """A pad with no driver of its own has its buttons numbered in a row, whatever those codes are
    named: four face buttons, then the shoulders. One with so many that the row reaches
    `BTN_THUMBR` leaves gaps in it, and so keeps to the names.
    """
    for first in (BTN_GAMEPAD, BTN_JOYSTICK):
        if codes >= set(range(first, first + 6)) and BTN_THUMBR not in codes:
            return Buttons(frozenset(range(first, first + 4)), first + 4)
    if codes >= {BTN_GAMEPAD, BTN_TL}:
        return Buttons(frozenset(range(BTN_GAMEPAD, BTN_TL)), BTN_TL)
    return None


class Node:
    """Once it is open, every method raises OSError if the device has gone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            fix = _NO_ACCESS if error.errno == errno.EACCES else "Is the pad connected?"
            raise DeviceError(f"cannot open {path}: {error.strerror}. {fix}") from None

    def _ask(self, request: int) -> bytes:
        answer = bytearray(request >> 16 & 0x3FFF)
        ioctl(self.descriptor, request, answer)
        return bytes(answer)

    def _bits(self, request: int) -> set[int]:
        bits = int.from_bytes(self._ask(request), "little")
        return {code for code in range(bits.bit_length()) if bits >> code & 1}

    def _text(self, request: int) -> str:
        return self._ask(request).partition(b"\0")[0].decode(errors="replace")

    def serial(self) -> str:
        return self._text(_GET_SERIAL)

    def is_motion_sensor(self) -> bool:
        return _INPUT_PROP_ACCELEROMETER in self._bits(_GET_PROPERTIES)

    def read(self) -> bytes:
        """All that is waiting."""
        data = b""
        try:
            while more := os.read(self.descriptor, 256 * RECORD.size):
                data += more
        except BlockingIOError:
            return data
        except OSError:
            if not data:
                raise
        if not data:  # otherwise a last press comes first, and the end with the next call
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        return data

    def close(self) -> None:
        os.close(self.descriptor)


class Pad(Node):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._fuzzes: dict[int, int] = {}  # as they were found
        with contextlib.suppress(OSError):
            self.name, self.axes = self._text(_GET_NAME), self._bits(_GET_AXES)
            if (buttons := buttons_of(self._bits(_GET_BUTTONS))) and self.axes >= {0, 1}:
                self.buttons = buttons
                return
        self.close()
        raise InputError(
            f"{path} is no gamepad with a stick, face buttons and a left shoulder button. "
            f"Give one of {FOLDER}/event*, or only --pad to search."
        )

    def held(self) -> set[int]:
        return self._bits(_GET_HELD)

    def axis(self, code: int) -> Axis:
        return Axis(*_ABSINFO.unpack(self._ask(_GET_AXIS + code)))

    def grab(self) -> None:
        """One pad must not drive two robots."""
        ioctl(self.descriptor, _GRAB, 1)

    def report_tremor(self) -> None:
        """The kernel filters out the trembling of a thumb, which shows that the pad is in range."""
        with contextlib.suppress(OSError):
            for code in self.axes:
                if fuzz := self.axis(code).fuzz:
                    self._fuzzes[code] = fuzz
                    self._set_fuzz(code, 0)

    def _set_fuzz(self, code: int, fuzz: int) -> None:
        axis = self.axis(code)._replace(fuzz=fuzz)
        ioctl(self.descriptor, _SET_AXIS + code, _ABSINFO.pack(*axis))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            for code, fuzz in self._fuzzes.items():
                self._set_fuzz(code, fuzz)
        super().close()


def find_motion_sensor(pad: Pad) -> Node | None:
    """PlayStation and Nintendo pads have one, as a node of its own, and it never goes quiet."""
    for path in sorted(FOLDER.glob("event*")):
        with contextlib.suppress(ReflexarcError, OSError), contextlib.ExitStack() as unless_found:
            node = unless_found.enter_context(contextlib.closing(Node(path)))
            if node.is_motion_sensor() and node.serial() and node.serial() == pad.serial():
                unless_found.pop_all()
                return node
    return None


def find_pad() -> Pad:
    """A PlayStation pad has three nodes, and only one of them has the buttons."""
    pads, paths = [], sorted(FOLDER.glob("event*"))
    for path in paths:
        with contextlib.suppress(ReflexarcError):
            pads.append(Pad(path))
    if len(pads) == 1:
        return pads[0]
    for pad in pads:
        pad.close()
    if pads:
        names = ", ".join(f"{pad.path} ({pad.name!r})" for pad in pads)
        raise InputError(f"there are several gamepads. Choose with --pad PATH: {names}")
    if not all(os.access(path, os.R_OK) for path in paths):
        raise DeviceError(f"found no gamepad that you may read in {FOLDER}. {_NO_ACCESS}")
    raise DeviceError(f"found no gamepad in {FOLDER}. Connect one, or leave --pad out for keys.")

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
BTN_SOUTH, BTN_EAST, BTN_TL = 0x130, 0x131, 0x136
# From linux/input.h, as on x86 and ARM. Each number holds the size of its answer.
_GET_NAME, _GET_HELD, _GET_AXIS = 0x81004506, 0x80604518, 0x80184540
_GET_BUTTONS, _GET_AXES, _GRAB = 0x80604521, 0x80084523, 0x40044590
_NO_ACCESS = "Join the group `input`: sudo usermod -aG input $USER, then log in again."


class Axis(NamedTuple):
    value: int
    low: int
    high: int


class Node:
    """Once it is made, every method raises OSError if the pad has gone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            fix = _NO_ACCESS if error.errno == errno.EACCES else "Is the pad connected?"
            raise DeviceError(f"cannot open {path}: {error.strerror}. {fix}") from None
        with contextlib.suppress(OSError):
            self.name = self._ask(_GET_NAME).partition(b"\0")[0].decode(errors="replace")
            buttons, self.axes = self._bits(_GET_BUTTONS), self._bits(_GET_AXES)
            if buttons >= {BTN_SOUTH, BTN_EAST, BTN_TL} and self.axes >= {0, 1}:
                return
        self.close()
        raise InputError(
            f"{path} is no gamepad with a stick, a B and a left shoulder button. "
            f"Give one of {FOLDER}/event*, or only --pad to search."
        )

    def _ask(self, request: int) -> bytes:
        answer = bytearray(request >> 16 & 0x3FFF)
        ioctl(self.descriptor, request, answer)
        return bytes(answer)

    def _bits(self, request: int) -> set[int]:
        bits = int.from_bytes(self._ask(request), "little")
        return {code for code in range(bits.bit_length()) if bits >> code & 1}

    def held(self) -> set[int]:
        return self._bits(_GET_HELD)

    def axis(self, code: int) -> Axis:
        return Axis(*struct.unpack_from("3i", self._ask(_GET_AXIS + code)))

    def grab(self) -> None:
        """One pad must not drive two robots."""
        ioctl(self.descriptor, _GRAB, 1)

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


def find_pad() -> Node:
    """A PlayStation pad has three nodes, and only one of them has the buttons."""
    pads, paths = [], sorted(FOLDER.glob("event*"))
    for path in paths:
        with contextlib.suppress(ReflexarcError):
            pads.append(Node(path))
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

"""Stand-ins for the tests of top, drive and view: a status, a link and a gamepad."""

import errno
import os
import struct

from reflexarc.cli.drive import evdev
from reflexarc.cli.top.link import Link

LEGS = [
    f"{side}_{part}_joint"
    for side in ("left", "right")
    for part in ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
]
HUMANOID = LEGS + [f"{name}_joint" for name in ("left_elbow", "right_elbow")]
HUMANOID += [
    f"{part}_{axis}_joint"
    for part in ("waist", "left_shoulder", "right_shoulder", "left_wrist", "right_wrist")
    for axis in ("pitch", "roll", "yaw")
]


def declared(bounds, rest=0, keep=False):
    return {"range": bounds, "span": bounds or [rest - 0.5, rest + 0.5], "rest": rest, "keep": keep}


def told(**values):
    return {"position": 0.5, "velocity": 0, "kp": 40, "kd": 1, "torque": 0} | values


def joint(**values):
    measured = {"position": 0.5, "velocity": 0, "torque": 0, "temperature": 30, "voltage": 48}
    commands = {"requested": told(), "applied": told(), "limits": []}
    return {"enabled": True} | measured | commands | values


def status(names=LEGS, **changes):
    walk = {"vx": declared([-0.5, 2]), "vy": declared([0, 0]), "yaw_rate": declared(None)}
    return {
        "robot": "rex",
        "world": "wire",
        "pid": 1,
        "precision": "int8",
        "time_s": 100,
        "policy": "walk",
        "policies": ["walk", "trot", "sit"],
        "state": "running",
        "fault": None,
        "faults": [],
        "warnings": [],
        "notices": [],
        "drift": None,
        "waiting_for": None,
        "counts": {},
        "tick_age_ms": 3,
        "last_latency_ms": 2.0,
        "latency_ms": {"p50": 2, "p99": 3, "max": 4},
        "commands": {"walk": walk, "trot": walk, "sit": {}},
        "command": dict.fromkeys(walk, 0),
        "joints": {name: joint() for name in names},
        "sample_age_ms": dict.fromkeys(names, 1),
    } | changes


class NotingLink(Link):
    def __init__(self, **changes):
        self.path, self.status, self.is_up = "rex.sock", status(**changes), True
        self.asked, self.error = [], None

    def ask(self, op, **arguments):
        if self.error:
            raise self.error
        self.asked.append((op, *arguments.values()))

    _ask_afresh = ask


SIGNED, BYTE, WORD = (0, -32768, 32767), (128, 0, 255), (32768, 0, 65535)
TRIGGER = 0, 0, 1023
XBOX_BUTTONS = 0x130, 0x131, 0x133, 0x134, 0x136, 0x137, *range(0x13A, 0x13F)
LAYOUTS = {  # each axis at rest, its least and its most; then the code that turns
    "xbox_usb": ({0: SIGNED, 1: SIGNED, 2: TRIGGER, 3: SIGNED, 4: SIGNED, 5: TRIGGER}, 3),
    "playstation": ({0: BYTE, 1: BYTE, 2: (0, 0, 255), 3: BYTE, 4: BYTE, 5: (0, 0, 255)}, 3),
    "logitech_d": ({0: BYTE, 1: BYTE, 2: BYTE, 5: BYTE}, 2),
    "xbox_bluetooth": ({0: WORD, 1: WORD, 2: WORD, 5: WORD, 9: TRIGGER, 10: TRIGGER}, 2),
}


def records(*events):
    return b"".join(struct.pack("llHHi", 1, 2, *event) for event in events)


class FakePad:
    """A FIFO for the events, and answers to the ioctls. They are decoded by asm-generic/ioctl.h's
    rule, and not matched against the product's numbers.
    """

    def __init__(self, path, layout="xbox_usb", buttons=XBOX_BUTTONS, name="A pad", serial=""):
        os.mkfifo(path)
        self.path, self.buttons, self.name, self.held = path, buttons, name, set()
        self.axes = {code: list(axis) for code, axis in LAYOUTS[layout][0].items()}
        self.serial, self.fuzzes = serial, dict.fromkeys(self.axes, 16)
        self._descriptor = os.open(path, os.O_RDWR)
        self.inode, self.is_taken = os.fstat(self._descriptor).st_ino, False

    def write(self, data):
        os.write(self._descriptor, data)

    def report(self, *events):
        for kind, code, value in events:
            if kind == evdev.EV_ABS:
                self.axes[code][0] = value
            else:
                (self.held.add if value else self.held.discard)(code)
        self.write(records(*events, (0, 0, 0)))

    def unplug(self):
        if self.inode:
            os.close(self._descriptor)
            self.path.unlink()
        self.inode = None

    def ioctl(self, request, answer):
        direction, size, number = request >> 30, request >> 16 & 0x3FFF, request & 0xFF
        assert request >> 8 & 0xFF == ord("E")
        if (direction, size, number) == (1, 4, 0x90):
            if self.is_taken:
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            return
        if (direction, size) == (1, 24) and number >= 0xC0:
            *axis, self.fuzzes[number - 0xC0], _, _ = struct.unpack("6i", answer)
            assert axis == self.axes[number - 0xC0]
            return
        assert (direction, size) == (2, len(answer))
        if number in (0x06, 0x08):
            answer[:] = (self.name if number == 0x06 else self.serial).encode().ljust(size, b"\0")
        elif number >= 0x40:
            answer[:] = struct.pack(
                "6i", *self.axes[number - 0x40], self.fuzzes[number - 0x40], 0, 0
            )
        else:
            properties = () if self.buttons else (6,)  # an accelerometer
            codes = {0x09: properties, 0x18: self.held, 0x21: self.buttons, 0x23: self.axes}[number]
            answer[:] = sum(1 << code for code in codes).to_bytes(size, "little")

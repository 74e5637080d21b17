"""The bridge's C firmware, built for this computer. The structures mirror mcu/ports/host.c."""

import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_float, c_size_t, c_uint8, c_uint32, c_void_p
from pathlib import Path

from reflexarc import firmware_bridge
from reflexarc.firmware_bridge.bridge.protocol import MAX_INPUTS, MAX_JOINTS
from reflexarc.runtime.errors import DeviceError, InputError

SOURCES = Path(firmware_bridge.__file__).parent / "mcu"
OPEN, CLOSED, UNREADABLE = range(3)
OVERCURRENT, OVERTEMPERATURE, UNDERVOLTAGE = 1, 2, 4
# Fused multiply-adds would make a seed's run differ between processors.
_FLAGS = ("-std=c99", "-O2", "-ffp-contract=off", "-shared", "-fPIC")


class Reading(ctypes.Structure):
    _fields_ = [("motion", c_float * 3), ("health", c_float * 2), ("faults", c_uint8)]


class JointPins(ctypes.Structure):
    _fields_ = [
        ("reading", Reading),
        ("is_readable", c_bool),
        ("on", c_bool),
        ("torque_nm", c_float),
        ("law", c_float * 5),
        ("cap_nm", c_float),
        ("timeout_us", c_uint32),
        ("commands", c_uint32),
    ]


class Pins(ctypes.Structure):
    _fields_ = [
        ("now_us", c_uint32),
        ("joints", JointPins * MAX_JOINTS),
        ("imu", c_float * 10),
        ("imu_is_new", c_bool),
        ("levels", c_uint8 * MAX_INPUTS),
        ("sent_count", c_uint32),
        ("sent", c_uint8 * 4096),
    ]


class Firmware:
    """One board's memory, from power-up. Set `pins`, call a method, and read `pins`."""

    def __init__(
        self, max_torques_nm: Sequence[float], inputs: int, imu: int, step_us: int, seed: int = 0
    ) -> None:
        self._code = code = load()
        self._memory = (ctypes.c_uint64 * (code.host_board_size() // 8 + 1))()  # so, aligned
        self.pins = Pins.from_buffer(self._memory)
        count = len(max_torques_nm)
        torques = (c_float * count)(*max_torques_nm)
        if not code.host_boot(self._memory, count, inputs, imu, step_us, torques, seed):
            raise ValueError("the firmware refuses this board")

    def receive(self, data: bytes) -> None:
        self._code.host_receive(self._memory, data, len(data))

    def step(self) -> None:
        self._code.host_step(self._memory)

    def wants_sample(self) -> bool:
        return bool(self._code.host_wants_sample(self._memory))

    def take_sent(self) -> bytes:
        count, self.pins.sent_count = self.pins.sent_count, 0
        return ctypes.string_at(self.pins.sent, count) if count else b""


@functools.cache
def load() -> ctypes.CDLL:
    try:
        code = ctypes.CDLL(str(build(_cache_folder())))
    except (OSError, RuntimeError):  # no home folder, or one that is read-only or noexec
        with tempfile.TemporaryDirectory(prefix="reflexarc-") as folder:
            code = ctypes.CDLL(str(build(Path(folder))))
    code.host_pins_size.restype = code.host_board_size.restype = c_size_t
    code.host_boot.restype = code.host_wants_sample.restype = c_bool
    code.host_step.restype = code.host_receive.restype = None
    code.host_boot.argtypes = c_void_p, c_uint8, c_uint8, c_uint8, c_uint32, c_void_p, c_uint32
    code.host_receive.argtypes = c_void_p, c_char_p, c_size_t
    assert code.host_pins_size() == ctypes.sizeof(Pins)
    return code


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reflexarc"


def build(folder: Path, sources: Path = SOURCES) -> Path:
    """The library for these sources, compiled unless the folder has it already."""
    units = [*sorted(sources.glob("*.c")), sources / "ports/host.c"]
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for path in (*units, *sorted(sources.glob("*.h"))):
        digest.update(path.read_bytes())
    library = folder / f"bridge-{digest.hexdigest()[:16]}.so"
    if library.exists():
        return library
    if not (compiler := shutil.which("cc")):
        raise InputError(
            "emulating a bridge needs a C compiler, and there is no `cc`. "
            "Install one: sudo apt install gcc libc6-dev"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fresh = Path(scratch) / library.name
        command = [compiler, *_FLAGS, *map(str, units), "-o", str(fresh)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            lines = result.stderr.splitlines() or ["it gave no reason"]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise DeviceError(
                f"cannot compile the bridge's firmware: {reason}. Check that `cc` works; "
                "on Debian it needs: sudo apt install gcc libc6-dev"
            )
        with fresh.open("rb") as file:
            os.fsync(file.fileno())
        fresh.replace(library)  # atomic, so that no process loads half of it
    return library

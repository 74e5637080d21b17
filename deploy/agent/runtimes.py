"""Wheels unpacked into a virtual environment, which a fresh Debian has no pip or venv to do."""

import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from reflexarc.deploy.agent.machine import Machine
from reflexarc.runtime.errors import DeviceError

_NEVER_IMPORTED = r"/tests?/|onnxruntime/(transformers|tools|quantization)/|pygments/lexers/"


def build(machine: Machine, python: str, wheels: list[Path], folder: Path) -> None:
    unpack(wheels, packages := _packages(folder))
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(python)
    settings = f"home = {Path(python).parent}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_text(settings)
    # The service may not write, and would compile everything again at each start.
    command = python, "-I", "-m", "compileall", "-qq", "-j0", "-x", _NEVER_IMPORTED, packages
    machine.run(*command, check=False)


def unpack(wheels: list[Path], packages: Path) -> None:
    for archive, entry, path in _contents(wheels, packages):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(archive.read(entry))
        path.chmod(0o755 if entry.external_attr >> 16 & 0o100 else 0o644)


def is_intact(folder: Path, wheels: list[Path]) -> bool:
    expected = {path: entry.CRC for _, entry, path in _contents(wheels, _packages(folder))}
    try:
        return all(zlib.crc32(path.read_bytes()) == crc for path, crc in expected.items())
    except OSError:
        return False


def _packages(folder: Path) -> Path:
    return folder / "lib/python{}.{}/site-packages".format(*sys.version_info)


def _contents(
    wheels: list[Path], packages: Path
) -> Iterator[tuple[zipfile.ZipFile, zipfile.ZipInfo, Path]]:
    """Only what can be imported: a wheel's scripts and headers are left out."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for entry in archive.infolist():
                name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", entry.filename)
                if name.startswith("/") or ".." in name.split("/"):
                    raise DeviceError(f"a wheel would write outside the runtime, to {name}")
                if not (entry.is_dir() or re.match(r"[^/]+\.data/", name)):
                    yield archive, entry, packages / name

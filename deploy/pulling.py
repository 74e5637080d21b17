"""Copying a robot's recordings."""

from pathlib import Path
from typing import Any

from reflexarc.deploy.connection import Link
from reflexarc.models.progress import Progress
from reflexarc.runtime.errors import DeviceError, InputError
from reflexarc.runtime.files.outputs import check_place, preserve


def pull_recordings(link: Link, folder: Path, progress: Progress) -> dict[str, Any]:
    """Those that are not here yet, or that have grown since. None is removed from the robot."""
    sizes = {Path(name).name: size for name, size in link.ask("recordings")["sizes"].items()}
    try:
        new = [n for n, size in sizes.items() if not _has(folder / n, size)]
        for name in new:
            check_place(folder / name)
        progress.begin(f"copying {len(new)} of {len(sizes)}", sum(sizes[name] for name in new))
        for name in new:
            folder.mkdir(parents=True, exist_ok=True)
            with (partial := folder / f"{name}.partial").open("wb") as file:
                while file.tell() < sizes[name]:
                    data = link.ask("read_recording", name=name, offset=file.tell())["data"]
                    if not data:
                        raise DeviceError(f"{name} has been cut short on the robot. Try again.")
                    progress.advance(file.write(data))
            if not _continues(partial, folder / name):
                preserve(folder / name)
            partial.replace(folder / name)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Choose another.") from None
    return {"folder": str(folder), "copied": new, "on_robot": len(sizes)}


def _continues(new: Path, old: Path) -> bool:
    """Whether `old` is missing, or only the first part of `new`."""
    if not old.exists():
        return True
    with new.open("rb") as longer, old.open("rb") as shorter:
        blocks = iter(lambda: shorter.read(1 << 20), b"")
        return all(block == longer.read(len(block)) for block in blocks)


def _has(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size

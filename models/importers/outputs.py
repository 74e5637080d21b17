"""Writing what was made, without losing a file that someone has edited."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.toml_file import read_bytes, write_atomically


def check_output(path: Path) -> None:
    if os.path.isdir(path) or path.suffix.lower() != ".toml":  # noqa: PTH112 (Path's can raise)
        raise InputError(f"-o: {path} is not the name of a .toml file. Give one.")


def write_new(files: Mapping[Path, bytes], force: bool, inputs: Iterable[Path]) -> None:
    """In the given order, and only if all may be written."""
    inputs, changed = list(inputs), {}
    for path, data in files.items():
        if os.path.exists(path):  # noqa: PTH110
            if any(path.samefile(other) for other in inputs):
                raise InputError(f"-o: {path} is one of the files that are read. Choose another.")
            if path.stat().st_size == len(data) and read_bytes(path, len(data)) == data:
                continue
            if not force:
                raise InputError(f"{path} exists. Choose another -o, or replace it with --force.")
        changed[path] = data
    for path, data in changed.items():
        write_atomically(path, data)

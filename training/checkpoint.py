"""All that an interrupted training needs in order to go on."""

import io
from pathlib import Path
from typing import Any

import torch

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.toml_file import read_bytes, write_atomically

FORMAT = 1
_MAX_BYTES = 256 << 20


def save_checkpoint(path: Path, origin: dict[str, Any], state: dict[str, Any]) -> None:
    torch.save({"format": FORMAT, "origin": origin, **state}, buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path, origin: dict[str, Any]) -> dict[str, Any] | None:
    """`origin` is all that the training depends on. Only numbers are read, and no code."""
    if not path.exists():
        return None
    data = read_bytes(path, _MAX_BYTES)
    afresh = "Choose another folder with -o, or delete this one."
    try:
        state: dict[str, Any] = torch.load(io.BytesIO(data), weights_only=True)
        is_known, then = state["format"] <= FORMAT, dict(state["origin"])
    except Exception:  # whatever zipfile and pickle make of it
        raise InputError(f"{path} is damaged, or no checkpoint. {afresh}") from None
    if not is_known:
        raise InputError(f"{path} is from a newer reflexarc. Upgrade, or choose another folder.")
    if changed := [name for name, value in origin.items() if then.get(name) != value]:
        raise InputError(f"{path} is of a training with another {changed[0]}. {afresh}")
    return state

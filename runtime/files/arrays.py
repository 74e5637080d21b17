"""Reading and writing NumPy's .npz files. Nothing in one is ever executed."""

import io
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime.errors import InputError

MAX_ARRAYS_BYTES = 256 << 20
Arrays = dict[str, NDArray[Any]]


def parse_arrays(data: bytes, path: Path, wanted: Collection[str]) -> Arrays:
    """Those of the wanted arrays that the file has."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InputError(f"{path} is not a whole .npz file. Save it with numpy.savez.") from None
    entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
    entries = {name: entry for name, entry in entries.items() if name in wanted}
    if sum(entry.file_size for entry in entries.values()) > MAX_ARRAYS_BYTES:
        raise InputError(f"{path} holds over {MAX_ARRAYS_BYTES >> 20} MB. Save fewer steps.")
    arrays = {}
    for name, entry in entries.items():
        try:
            with archive.open(entry) as file:
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # zipfile, zlib and numpy each have their own
            raise InputError(
                f"{path}: {name}: cannot be read. Save it as a plain array of numbers or of "
                f"strings.\n  {error!s:.200}"
            ) from None
    return arrays


def rows_of(arrays: Arrays, name: str, path: Path) -> NDArray[np.float64]:
    """One row of numbers for each step. A batch of one environment is dropped."""
    if name not in arrays:
        raise InputError(f"{path} has no array named '{name}'. Add it, with a row for each step.")
    array = arrays[name]
    if array.dtype.kind not in "fiub" or array.ndim == 0 or len(array) == 0:
        raise InputError(f"{path}: {name}: should be numbers, with a row for each step")
    rows = array.astype(np.float64).reshape(len(array), array[0].size)
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise InputError(f"{path}: {name}: step {finite.argmin()} is not finite. Record it again.")
    return rows


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The same arrays give the same bytes, which numpy.savez does not promise."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            np.lib.format.write_array(data := io.BytesIO(), array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data.getvalue(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()

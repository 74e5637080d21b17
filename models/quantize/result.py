"""Writing the int8 policy's folder."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.arrays import pack_arrays
from reflexarc.runtime.files.policy import Policy, load_policy
from reflexarc.runtime.files.toml_file import write_atomically
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.network import Network
from reflexarc.runtime.policy.reference import REFERENCE_STEPS, outputs_for

_OURS = re.compile(r"policy-int8-\w+\.(onnx|npz)")


def choose_target(policy: Policy, folder: Path) -> Path:
    """Only an earlier result is ever replaced."""
    target = folder / "policy.toml"
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder with -o.")
    if target.resolve() == policy.path.resolve():
        raise InputError(f"{target} is the policy being quantized. Choose another folder with -o.")
    if target.exists() and not _files_of(target):
        raise InputError(
            f"{target} exists, and this command did not write it. Choose another folder with -o."
        )
    if target.exists() and (other := load_policy(target).name) != policy.name:
        raise InputError(f"{target} is the policy '{other}'. Give '{policy.name}' another folder.")
    if not os.access(next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}. Choose another folder with -o.")
    return target


def write_result(
    policy: Policy,
    model: bytes,
    observations: Floats,
    tolerances: Floats,
    target: Path,
    is_proved: bool,
) -> None:
    """The policy file goes last, so an earlier result stays whole until that rename."""
    observations = observations[:REFERENCE_STEPS]
    outputs = outputs_for(Network(model, policy.network), observations)
    reference = pack_arrays({"obs": observations.astype("f4"), "action": outputs.astype("f4")})
    rounded = [float(f"{tolerance:.2g}") for tolerance in tolerances]

    document: Any = tomlkit.parse(policy.text)  # keeps the owner's comments and layout
    earlier = _files_of(target)
    document["name"] = policy.name  # or it would take the folder's
    document["network"].update(_store(model, ".onnx", target))
    document["reference"] = _store(reference, ".npz", target)
    document["reference"]["tolerance"] = rounded if np.ptp(rounded) else rounded[0]
    if not is_proved:
        document["reference"]["unproven"] = True
    write_atomically(target, tomlkit.dumps(document).encode())
    for name in earlier - _files_of(target):
        target.with_name(name).unlink(missing_ok=True)


def _store(data: bytes, suffix: str, beside: Path) -> dict[str, str]:
    digest = hashlib.sha256(data).hexdigest()
    write_atomically(path := beside.with_name(f"policy-int8-{digest[:8]}{suffix}"), data)
    return {"file": path.name, "sha256": digest}


def _files_of(target: Path) -> set[str]:
    """The model and the reference of the result at `target`, if there is one."""
    with contextlib.suppress(InputError):
        policy = load_policy(target)
        if _OURS.fullmatch(policy.network.file):
            tables = policy.network, policy.reference
            return {table.file for table in tables if table and _OURS.fullmatch(table.file)}
    return set()

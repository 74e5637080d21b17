"""From recordings to what a verdict rests on."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reflexarc.analysis import origins
from reflexarc.analysis.blocks import Reader
from reflexarc.analysis.sampling import Sampler
from reflexarc.runtime.errors import InputError, require_extra
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.telemetry.recording import read_recording

if TYPE_CHECKING:
    from reflexarc.hil.evidence.replaying import Window

SIMULATION_ONLY, CHECKED = "simulation only", "checked against real recordings"
MAX_RECORDINGS = 100
NO_WINDOW = "no joint is armed and answering for long enough (0.6 s)"


def weigh(robot: Robot, recordings: Sequence[Path]) -> dict[str, Any]:
    """See docs/reports.md. A joint is either in `twin_error` or, with a reason, `not_measured`."""
    if len(recordings) > MAX_RECORDINGS:
        raise InputError(
            f"{len(recordings)} recordings are more than the limit of {MAX_RECORDINGS}. Drop some."
        )
    if not recordings:
        return {"verdict": SIMULATION_ONLY, "recordings": [], "twin_error": {}, "not_measured": {}}
    require_extra("sim", "mujoco")
    from reflexarc.hil.evidence.replaying import Replayer, by_joint

    readers = [Reader(read_recording(path)) for path in recordings]  # a bad one fails at once
    fitted, replayer = origins.fitted_digests(robot), cache(lambda: Replayer(robot))
    entries: list[dict[str, Any]] = []
    windows: list[Window] = []
    were_real: set[str] = set()
    for reader in readers:
        sha256, sampler = digest(reader.path), Sampler()
        for block in reader.blocks():
            sampler.offer(block)
        reason = origins.why_not(reader, robot, sha256, fitted)
        if not reason and (same := [e["file"] for e in entries if e["sha256"] == sha256]):
            reason = f"it is a copy of {same[0]}"
        if not reason:
            real = origins.real_joints(reader)
            found = replayer().replay(sampler.stretches(), reader.robot)
            for window in found:
                window.measured[:, [name not in real for name in robot.joints]] = np.nan
            reason = None if by_joint(list(robot.joints), found) else NO_WINDOW
            windows += found
            were_real |= set(real)
        about = {"file": str(reader.path), "sha256": sha256, "origin": origins.origin_of(reader)}
        damage = [asdict(part) for part in reader.recording.damage]
        entries.append(about | {"counts": reason is None, "why_not": reason, "damage": damage})
    errors = by_joint(list(robot.joints), windows)
    return {
        "verdict": CHECKED if errors else SIMULATION_ONLY,
        "recordings": entries,
        "twin_error": errors,
        "not_measured": {
            name: "it was off or silent" if name in were_real else "its motor was not real"
            for name in robot.joints
            if errors and name not in errors
        },
    }


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""From recordings to what a verdict rests on."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.analysis import origins
from reflexarc.analysis.blocks import Reader
from reflexarc.analysis.sampling import Sampler
from reflexarc.analysis.twin_error import NO_WINDOW, Window, by_joint
from reflexarc.hil.evidence.replaying import Replayer, fitted_digests
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.telemetry.recording import read_recording

SIMULATION_ONLY, CHECKED = "simulation only", "checked against real recordings"
MAX_RECORDINGS = 100


def weigh(robot: Robot, recordings: Sequence[Path]) -> dict[str, Any]:
    """See docs/reports.md. A joint is either in `twin_error` or, with a reason, `not_measured`."""
    if len(recordings) > MAX_RECORDINGS:
        raise InputError(
            f"{len(recordings)} recordings are more than the limit of {MAX_RECORDINGS}. Drop some."
        )
    if not recordings:
        return {"verdict": SIMULATION_ONLY, "recordings": [], "twin_error": {}, "not_measured": {}}
    readers = [Reader(read_recording(path)) for path in recordings]  # a bad one fails at once
    fitted, replayer = fitted_digests(robot), cache(lambda: Replayer(robot))
    entries: list[dict[str, Any]] = []
    windows: list[Window] = []
    were_real: set[str] = set()
    for reader in readers:
        sampler = Sampler()
        for block in reader.blocks():
            sampler.offer(block)
        reason = origins.why_not(reader, robot, fitted)
        if not reason and (same := [e["file"] for e in entries if e["sha256"] == reader.sha256]):
            reason = f"it is a copy of {same[0]}"
        if not reason:
            real = origins.real_joints(reader)
            found = replayer().replay(sampler.segments(), reader.robot)
            for window in found:
                window.measured[:, [name not in real for name in robot.joints]] = np.nan
            reason = None if by_joint(list(robot.joints), found) else NO_WINDOW
            windows += found
            were_real |= set(real)
        origin, damage = origins.origin_of(reader), [asdict(d) for d in reader.recording.damage]
        about = {"file": str(reader.path), "sha256": reader.sha256, "origin": origin}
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

"""A calibration that grows on disk as it is measured, and the report of what has changed."""

import fcntl
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reflexarc.robot.calibration.prompts import Measured
from reflexarc.robot.calibration.solving import wrap_problem
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.calibration import (
    Entry,
    JointCalibration,
    apply_calibration,
    calibration_of,
    save_calibration,
)
from reflexarc.runtime.files.calibration_place import load_calibration, measurable
from reflexarc.runtime.files.outputs import check_place, keep_a_copy
from reflexarc.runtime.files.robot import Robot


class CalibrationStore:
    """Entries that are not measured again stay, stale ones too: those must go on being refused."""

    def __init__(self, robot: Robot, path: Path) -> None:
        self._robot, self.path = robot, path
        if not os.access(path.resolve().parent, os.W_OK):  # before anybody has done any work
            raise InputError(f"cannot write {path}. Run this as its folder's owner, or with sudo.")
        check_place(path)
        self._previous = self._load()
        self.entries = dict(self._previous)
        self._kept: Path | None = None
        self._has_saved = False
        self.results: dict[str, dict[str, Any]] = {}

    def add(self, measured: Mapping[str, Measured]) -> None:
        """All of them, or none: a coupled pair is of no use by halves."""
        entries = {name: each.entry for name, each in measured.items()}
        motors = apply_calibration(
            self._robot, calibration_of(self._robot.name, entries), self.path
        ).at_motors()
        for name in entries.keys() & motors.joints.keys():
            motor = motors.joints[name]
            if problem := wrap_problem(motor, motor.offset_rad, motor.travel):
                self.leave_out(entries, "failed", problem)
                return
        self._save(entries)
        for name, (entry, warnings) in measured.items():
            values = entry.model_dump(include={"sign", "offset_rad", "range_rad", "mounting"})
            if isinstance(entry, JointCalibration):
                warnings = [*warnings, *self._changes(name, entry)]
                values["method"] = entry.method
            status = "warning" if warnings else "ok"
            self.results[name] = {"status": status, **values, "remarks": warnings}

    def _changes(self, name: str, entry: JointCalibration) -> list[str]:
        before, joint = self._previous.get(name), self._robot.joints[name]
        if not isinstance(before, JointCalibration):
            is_contradicted = "sign" in joint.model_fields_set and joint.sign != entry.sign
            return ["its direction is the opposite of the robot file's"] if is_contradicted else []
        if before.sign != entry.sign:
            return ["its direction is the opposite of the last calibration's"]
        shift = math.remainder(entry.offset_rad - before.offset_rad, math.tau / joint.gear)
        return (
            [f"its zero has moved by {shift:.3f} rad since last time"] if abs(shift) > 0.03 else []
        )

    def leave_out(self, names: Iterable[str], status: str, why: str = "") -> None:
        for name in names:
            self.results[name] = {"status": status, "remarks": [why] if why else []}

    def forget(self, names: Iterable[str]) -> None:
        if known := [name for name in names if name in self.entries]:
            self._save(dict.fromkeys(known))
            self.leave_out(known, "removed", "it has the robot file's values again")

    def _load(self) -> dict[str, Entry]:
        saved = load_calibration(self.path, self._robot)
        return saved.only(measurable(self._robot)).entries() if saved else {}

    def _save(self, changes: Mapping[str, Entry | None]) -> None:
        """Into the file as it is now, since another calibration may be running. None removes."""
        folder = os.open(self.path.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # not the file, which each save replaces
            merged = {**self._load(), **changes}
            entries = {name: e for name in measurable(self._robot) if (e := merged.get(name))}
            if not self._has_saved:
                self._kept = keep_a_copy(self.path)
            save_calibration(calibration_of(self._robot.name, entries), self.path)
            self.entries, self._has_saved = entries, True
        finally:
            os.close(folder)

    def report(self) -> dict[str, Any]:
        statuses = {result["status"] for result in self.results.values()}
        return {
            "ok": not statuses & {"failed", "not done"},
            "robot": self._robot.name,
            "file": str(self.path) if self._has_saved else None,
            "previous": self._kept and str(self._kept),
            "results": self.results,
            "uncalibrated": [name for name in measurable(self._robot) if name not in self.entries],
        }


def describe(result: Mapping[str, Any]) -> str:
    parts = []
    if "sign" in result:
        parts.append(f"sign {result['sign']:+d}, offset {result['offset_rad']:+.3f} rad")
    if travel := result.get("range_rad"):
        parts.append(f"travel narrowed to {travel[0]:.2f} to {travel[1]:.2f}")
    if axes := result.get("mounting"):
        parts.append(f"mounting {', '.join(map(str, axes))}")
    return "; ".join([*parts, *result["remarks"]]) or "left as it was"

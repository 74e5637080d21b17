"""The calibration file: what was measured on one machine. See docs/calibrating.md."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.mounting import parse_mounting
from reflexarc.runtime.files.robot import Calibrated, Joint, Robot
from reflexarc.runtime.files.toml_file import (
    Number,
    Positive,
    Range,
    Table,
    in_file,
    parse_toml,
    write_atomically,
)

FORMAT = 1


def _is_a_mounting(value: list[Any]) -> list[Any]:
    parse_mounting(value)
    return value


class JointCalibration(Table):
    device: str
    bus: str
    id: int
    gear: Positive = 1.0
    coupling: list[Number] | None = None  # its motor's row of the matrix
    sign: Literal[1, -1]
    offset_rad: Annotated[float, Field(ge=-1e4, le=1e4)]
    range_rad: Range | None = None
    homing_offset: int | None = None  # that a servo must have stored, for this zero to hold
    method: str = ""  # for people


class ImuCalibration(Table):
    device: str
    bus: str
    site: str | None = None
    mounting: Annotated[list[Any], AfterValidator(_is_a_mounting)]


Entry = JointCalibration | ImuCalibration


class Calibration(Table):
    robot: str
    joints: dict[str, JointCalibration] = {}
    sensors: dict[str, ImuCalibration] = {}

    def entries(self) -> dict[str, Entry]:
        return {**self.joints, **self.sensors}

    def only(self, names: Collection[str]) -> "Calibration":
        return calibration_of(self.robot, {n: e for n, e in self.entries().items() if n in names})


def calibration_of(robot_name: str, entries: dict[str, Entry]) -> Calibration:
    return Calibration(
        robot=robot_name,
        joints={n: entry for n, entry in entries.items() if isinstance(entry, JointCalibration)},
        sensors={n: entry for n, entry in entries.items() if isinstance(entry, ImuCalibration)},
    )


def binding(robot: Robot, name: str) -> dict[str, Any]:
    """What a measurement depends on. If the robot file changes any of it, that is stale."""
    device = robot.devices()[name]
    place = {"device": device.device, "bus": device.bus}
    if not isinstance(device, Joint):
        return place | {"site": robot.sensors[name].site}
    rows = (c.matrix[c.joints.index(name)] for c in robot.couplings.values() if name in c.joints)
    return place | {"id": device.id, "gear": device.gear, "coupling": next(rows, None)}


def parse_calibration(text: str, path: Path, robot: Robot) -> Calibration:
    with in_file(path):
        calibration = Calibration.parse(parse_toml(text, FORMAT))
        if calibration.robot != robot.name:
            raise InputError(
                f"robot: this is the calibration of '{calibration.robot}', not of '{robot.name}'. "
                "Move it away, and run `reflexarc calibrate`."
            )
        return calibration


def apply_calibration(robot: Robot, calibration: Calibration, path: Path) -> Robot:
    joints, sensors = dict(robot.joints), dict(robot.sensors)
    with in_file(path):
        for name, measured in calibration.joints.items():
            _refuse_stale(robot, name, measured, joints, f"joints.{name}")
            joints[name] = _calibrated_joint(name, joints[name], measured)
        for name, imu in calibration.sensors.items():
            _refuse_stale(robot, name, imu, robot.sensors_of("imu"), f"sensors.{name}")
            mounting = parse_mounting(imu.mounting)
            sensors[name] = sensors[name].model_copy(update={"mounting": mounting})
    applied = Calibrated(path, calibration_text(calibration), tuple(calibration.entries()))
    return replace(robot, joints=joints, sensors=sensors, calibration=applied)


def _refuse_stale(robot: Robot, name: str, entry: Entry, known: Collection[str], key: str) -> None:
    if name not in known:
        raise InputError(f"{key}: {robot.path} has no such entry. Take this one out.")
    for field, now in binding(robot, name).items():
        if (then := getattr(entry, field)) != now:
            raise InputError(
                f"{key}: is stale. It was measured with {field} = {then!r}, and the robot file now "
                f"has {now!r}. Run `reflexarc calibrate` with --only {name}. If the part has not "
                f"been touched, change `{field}` here instead."
            )


def _calibrated_joint(name: str, joint: Joint, measured: JointCalibration) -> Joint:
    changes: dict[str, Any] = {"sign": measured.sign, "offset_rad": measured.offset_rad}
    if measured.homing_offset is not None:
        changes["options"] = joint.options | {"homing_offset": measured.homing_offset}
    if measured.range_rad and not joint.continuous:
        low = max(joint.travel[0], measured.range_rad[0])
        high = min(joint.travel[1], measured.range_rad[1])
        if low >= high:
            raise InputError(
                f"joints.{name}.range_rad: leaves nothing of the robot file's {joint.range_rad}. "
                f"Run `reflexarc calibrate` with --only {name}."
            )
        changes["range_rad"] = [low, high]
        if joint.rest_rad is not None:
            changes["rest_rad"] = min(max(joint.rest_rad, low), high)
    return joint.model_copy(update=changes)


def toml_value(value: object) -> str:
    """Names, numbers and lists of them are written as in JSON. The robot has no TOML writer."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def calibration_text(calibration: Calibration) -> str:
    lines = ["# Written by `reflexarc calibrate`. It holds for one machine only."]
    lines += [f"format = {FORMAT}", f"robot = {toml_value(calibration.robot)}"]
    for kind, entries in (("joints", calibration.joints), ("sensors", calibration.sensors)):
        for name, entry in entries.items():
            values = entry.model_dump(exclude_defaults=True)
            lines += ["", f"[{kind}.{toml_value(name)}]"]
            lines += [f"{key} = {toml_value(value)}" for key, value in values.items()]
    return "\n".join(lines) + "\n"


def save_calibration(calibration: Calibration, path: Path) -> None:
    write_atomically(path, calibration_text(calibration).encode())
    path.chmod(0o644)  # root writes it, and the service reads it

"""CSV with named columns, and the folders of CSV that NVIDIA's SAGE writes."""

import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reflexarc.models.actuators.logs.cells import read_cells
from reflexarc.models.actuators.logs.log import MAX_LOG_BYTES, Log, Notify, Signals
from reflexarc.models.actuators.setup import Role, Setup
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.toml_file import read_text
from reflexarc.runtime.hal import Floats

SAGE_FILES = "state_motor.csv", "control.csv", "joint_list.txt"
_USUAL_NAMES: dict[Role, str] = {
    "time": "time timestamp t time_since_start elapsed",
    "position": "position pos_meas measured_position present_position actual_position pos angle q",
    "target": "target goal goal_position target_position position_target commanded_position "
    "command_position position_command position_cmd pos_cmd pos_des q_des q_target q_cmd "
    "setpoint command cmd",
    "target_velocity": "target_velocity velocity_target goal_velocity commanded_velocity "
    "velocity_command vel_cmd vel_des dq_des",
    "torque": "torque_command commanded_torque command_torque target_torque torque_cmd tau_cmd "
    "tau_con tau_ff torque_ff feedforward",
    "kp": "kp stiffness",
    "kd": "kd damping",
    "enabled": "enabled torque_enable torque_enabled",
}
_COMMANDS: tuple[Role, ...] = ("target", "target_velocity", "torque")
_DEGREE = math.pi / 180
_UNITS: dict[Role, dict[str, float]] = {
    "time": {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3}
    | {"us": 1e-6, "\u00b5s": 1e-6, "microseconds": 1e-6, "ns": 1e-9},
    "position": {"rad": 1, "radians": 1, "mrad": 1e-3, "rev": math.tau, "turns": math.tau}
    | dict.fromkeys(("deg", "degrees", "\u00b0"), _DEGREE),
    "target_velocity": {"rad_s": 1, "deg_s": _DEGREE, "\u00b0_s": _DEGREE, "rpm": math.tau / 60},
    "torque": {"nm": 1, "n_m": 1, "mnm": 1e-3},
}
_UNITS["target"] = _UNITS["position"]
_ANY_UNIT = "|".join(sorted({unit for units in _UNITS.values() for unit in units}, key=len)[::-1])
_MOST_RAD = 4 * math.pi  # of a position target whose unit is not declared


class _Name(NamedTuple):
    word: str
    unit: str


def read_csv(text: str, setup: Setup, notify: Notify) -> Log:
    cells = read_cells(text, lambda header: bool(_find_joints(header, setup)))
    joints = _find_joints(cells.header, setup)
    if not joints:
        raise InputError(_what_is_missing(cells.header, setup))
    if "position" not in setup.columns:
        measured = _columns_for("position", [_split(name) for name in cells.header], setup).values()
        taken = {column for columns in joints.values() for column in columns.values()}
        if spare := [cells.header[column] for column in measured if column not in taken]:
            notify(f"no command is found for {', '.join(spare):.80}, so that is left out")
    used = sorted({column for columns in joints.values() for column in columns.values()})
    table = np.array(cells.numbers(used)).reshape(len(used), -1)
    for column, values in zip(used, table, strict=True):
        if len(values) and np.isnan(values).all():
            raise InputError(f"'{cells.header[column]}' is empty. Fill it, or remove that column.")
    is_whole = ~np.isnan(table).any(0)
    lines = np.array(cells.lines, int)
    if not is_whole.all():
        first = lines[~is_whole][0]
        notify(f"rows that lack a value are left out: {(~is_whole).sum()}, from line {first}")
    by_column, lines = dict(zip(used, table[:, is_whole], strict=True)), lines[is_whole]

    def signals(columns: dict[Role, int]) -> Signals:
        data = {
            role: _in_si(by_column[column], role, cells.header[column], setup)
            for role, column in columns.items()
        }
        time_s, position = data.pop("time"), data.pop("position")
        return Signals(time_s, position, {str(role): row for role, row in data.items()})

    found = {label: signals(columns) for label, columns in joints.items()}
    return Log(found, lambda row: f"line {lines[row]}")


def _plain(text: str) -> str:
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", text.replace("\u03bc", "\u00b5"))
    return re.sub(r"[^\w\u00b0{}]+", "_", text.lower()).strip("_")


def _split(heading: str) -> _Name:
    if bracketed := re.fullmatch(r"(.+?)[(\[](.*)[)\]]", heading.strip()):
        return _Name(_plain(bracketed[1]), _plain(bracketed[2]))
    suffixed = re.fullmatch(rf"(.+?)_(?:in_)?({_ANY_UNIT})", _plain(heading))
    return _Name(suffixed[1], suffixed[2]) if suffixed else _Name(_plain(heading), "")


def _columns_for(role: Role, names: list[_Name], setup: Setup) -> dict[str, int]:
    """By the joint's label, which is empty where a name has none."""
    if role in setup.columns:
        wanted = _split(setup.columns[role]).word
        patterns = [re.escape(wanted).replace(r"\{\}", "(.+)") + "()"]
    elif role in _COMMANDS and setup.columns.keys() & _COMMANDS == {"torque"}:
        return {}  # its targets are a controller's, and never reached the motor
    else:
        words = _USUAL_NAMES[role].split()
        patterns = [f"{word}()" for word in words]
        for word in words * (role != "time"):
            patterns += [rf"{word}(\d+)", f"{word}_(.+)", f"(.+)_{word}"]
    found: dict[str, int] = {}
    for pattern in patterns:
        for column, name in enumerate(names):
            if match := re.fullmatch(pattern, name.word):
                found.setdefault(match[1], column)
    return found


def _find_joints(header: list[str], setup: Setup) -> dict[str, dict[Role, int]]:
    """Those that have a time, a position and a command."""
    names = [_split(heading) for heading in header]
    found = {role: _columns_for(role, names, setup) for role in _USUAL_NAMES}
    spelt = {_plain(label): label for label in setup.names_by_label()}
    joints = {}
    for label in found["position"]:
        columns = {}
        for role, by_label in found.items():
            shared = None if role in _COMMANDS else by_label.get("")
            if (column := by_label.get(label, shared)) is not None:
                columns[role] = column
        named = setup.columns.keys() <= columns.keys()
        if named and "time" in columns and columns.keys() & _COMMANDS:
            joints[spelt.get(label, label)] = columns
    return joints


def _what_is_missing(header: list[str], setup: Setup) -> str:
    names = [_split(heading) for heading in header]
    for role, wanted in setup.columns.items():
        if not _columns_for(role, names, setup):
            return f"has no column '{wanted}' for the {role}. {suggest(wanted, header[:30])}"
    has = f"Its columns are: {', '.join(header):.300}."
    for role in ("time", "position"):
        if not _columns_for(role, names, setup):
            return f"has no column for the {role}. {has} Name it with --column {role}=NAME."
    return (
        f"has no column for what the motor was told. {has} Name it with --column target=NAME "
        "for a position, or --column torque=NAME for a commanded torque."
    )


def _in_si(values: Floats, role: Role, heading: str, setup: Setup) -> Floats:
    if role not in _UNITS:
        return values
    angle = setup.angle_unit or ""
    declared = {"time": setup.time_unit, "torque": "", "target_velocity": angle and f"{angle}_s"}
    unit = _split(heading).unit or declared.get(role, angle) or ""
    if unit and unit not in _UNITS[role]:
        raise InputError(f"'{heading}' is in '{unit}'. {suggest(unit, _UNITS[role])}")
    if role == "target" and not unit and np.abs(values).max(initial=0) > _MOST_RAD:
        raise InputError(
            f"'{heading}' reaches {np.abs(values).max():.4g}, which is many turns in radians. "
            "If it is in degrees, say so with --degrees; if not, add [rad] to its name."
        )
    return values * _UNITS[role].get(unit, 1)


def read_sage(folder: Path) -> Log:
    labels = read_text(folder / SAGE_FILES[2]).split()
    (time_s, measured, lines), (command_s, targets, _) = (
        _sage_table(folder / name, len(labels)) for name in SAGE_FILES[:2]
    )
    joints = {
        label: Signals(time_s, measured[i], {"target": targets[i]}, command_s)
        for i, label in enumerate(labels)
    }
    return Log(joints, lambda row: f"line {lines[min(row, len(lines) - 1)]}")


def _sage_table(path: Path, count: int) -> tuple[Floats, Floats, list[int]]:
    cells = read_cells(read_text(path, MAX_LOG_BYTES), lambda header: "positions" in header)
    try:
        time, positions = map(cells.header.index, ("timestamp", "positions"))
        values = np.array([json.loads(row[positions]) for row in cells.rows], float)
        return cells.numbers([time])[0] / 1e6, values.reshape(len(values), count).T, cells.lines
    except (ValueError, IndexError, TypeError):
        raise InputError(
            f"{path.name} needs a `timestamp` and {count} `positions` in every row"
        ) from None

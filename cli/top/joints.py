"""Each joint's requested, applied and measured values, and why they differ."""

from typing import Any, NamedTuple

from reflexarc.cli.top.link import Status
from reflexarc.cli.top.text import BAD, DIM, PLAIN, WARN, Line, number, pad, short_names
from reflexarc.runtime.control.targets import FIELDS

_CLOSE_RAD, _CLOSE_RAD_S, _MOVING_RAD_S = 0.05, 1.0, 0.3
_SILENT_MS = 100
_LIMITS = {"position": "travel", "velocity": "speed", "torque": "torque"}
_NOTHING = dict.fromkeys(FIELDS, 0.0)
BRIEF_WIDTH, FULL_WIDTH = 40, 72
Triple = tuple[float | None, float | None, float | None]  # requested, applied, measured


class Cause(NamedTuple):
    word: str = ""
    phrase: str = ""
    style: str = PLAIN


class Row(NamedTuple):
    name: str
    motion: Triple
    is_speed: bool  # the motion is in rad/s, as for a wheel
    torque: Triple
    temperature: float | None
    voltage: float | None
    why: Cause


def rows_of(status: Status) -> list[Row]:
    return [_row(name, joint, status) for name, joint in status.get("joints", {}).items()]


def _row(name: str, joint: dict[str, Any], status: Status) -> Row:
    requested, applied = (_whole(joint.get(key)) for key in ("requested", "applied"))
    only_damps = bool(requested["kd"]) and not (requested["kp"] or requested["torque"])
    is_speed = only_damps and _is_controlled(status)
    key = "velocity" if is_speed else "position"
    aims = is_speed or requested["kp"]
    motion = (requested[key], applied[key], joint[key]) if aims else (None, None, joint[key])
    torque = _torque(requested, joint), _torque(applied, joint), joint["torque"]
    why = _silence(name, status) or _why(joint, motion, is_speed, torque[0] is not None, status)
    return Row(name, motion, is_speed, torque, joint["temperature"], joint["voltage"], why)


def _is_controlled(status: Status) -> bool:
    """Otherwise a command without stiffness is only damping."""
    is_without_policy = status["state"] == "running" and not status["policies"]
    return is_without_policy or status.get("command") is not None


def _whole(command: dict[str, Any] | None) -> dict[str, float]:
    return command if command and None not in command.values() else _NOTHING


def _torque(command: dict[str, float], joint: dict[str, Any]) -> float | None:
    if joint["position"] is None or joint["velocity"] is None or not any(command.values()):
        return None
    spring: float = command["kp"] * (command["position"] - joint["position"])
    damper: float = command["kd"] * (command["velocity"] - joint["velocity"])
    return spring + damper + command["torque"]


def _silence(name: str, status: Status) -> Cause | None:
    if (age_ms := status["sample_age_ms"][name]) is None:
        return Cause("silent", "never heard", BAD)
    period_ms = 1000 / status.get("budget", {}).get("policy_rate_hz", 50)
    if age_ms > max(_SILENT_MS, 3 * period_ms):
        return Cause("silent", f"silent {age_ms / 1000:.1f} s", BAD)
    return None


def _why(
    joint: dict[str, Any], motion: Triple, is_speed: bool, is_commanded: bool, status: Status
) -> Cause:
    if not joint["enabled"]:
        return Cause("off", "drive off", BAD if status["state"] in ("holding", "running") else DIM)
    if limits := [_LIMITS.get(limit, limit) for limit in joint.get("limits", ())]:
        return Cause(limits[0], "+".join(limits) + (" limit" if len(limits) == 1 else ""), WARN)
    if not is_commanded:
        is_left_on = status["state"] in ("idle", "fault")
        return Cause("on", "found on", WARN) if is_left_on else Cause("limp", "limp", DIM)
    _, target, measured = motion
    if target is None or measured is None:
        return Cause() if _is_controlled(status) else Cause("damped", "damped", DIM)
    error = target - measured
    if abs(error) < (_CLOSE_RAD_S if is_speed else _CLOSE_RAD):
        return Cause()
    # A PD drive makes force only by being off its target, so a joint that stays off bears a load.
    word = "lag" if is_speed or abs(joint["velocity"]) > _MOVING_RAD_S else "load"
    return Cause(word, f"{word} {error:+.2f}")


def _triple_cells(values: Triple, width: int, digits: int, why: Cause) -> Line:
    requested, applied, measured = (number(value, width, digits) for value in values)
    return [
        (requested, PLAIN),
        (applied, DIM if applied == requested else WARN),
        (measured, BAD if why.word == "silent" else PLAIN),
    ]


def _names(rows: list[Row], width: int) -> list[str]:
    mark = " /s" if any(row.is_speed for row in rows) else ""
    names = short_names([row.name for row in rows], width - len(mark))
    marks = [mark if row.is_speed else "" for row in rows]
    return [pad(name + its_mark, width) for name, its_mark in zip(names, marks, strict=True)]


def full_table(rows: list[Row], width: int) -> list[Line]:
    """A heading, then one line for each joint."""
    has_volts = width >= 100
    room = width - (66 if has_volts else 60)
    longest = max((len(row.name) + (3 if row.is_speed else 0) for row in rows), default=0)
    name_width = max(min(longest, room), 10)
    heading = pad("joint", name_width - 1) + " rad req   appl   meas  Nm req  appl  meas   C"
    lines: list[Line] = [[(heading + ("     V  why" if has_volts else "  why"), DIM)]]
    for name, row in zip(_names(rows, name_width), rows, strict=True):
        health = number(row.temperature, 4, 0) + (number(row.voltage, 6, 1) if has_volts else "")
        lines.append(
            [
                (name, PLAIN),
                *_triple_cells(row.motion, 7, 3, row.why),
                ("  ", PLAIN),
                *_triple_cells(row.torque, 6, 2, row.why),
                (health + "  ", PLAIN),
                (row.why.phrase, row.why.style),
            ]
        )
    return lines


def brief_table(rows: list[Row], width: int, shows_torque: bool) -> list[Line]:
    """A heading, then the joints in as many columns as fit."""
    columns = max(width // BRIEF_WIDTH, 1)
    name_width = max(width // columns - 26, 6)
    heading = pad("joint, " + ("Nm" if shows_torque else "rad"), name_width)
    cells = [
        [
            (name, PLAIN),
            *_triple_cells(row.torque if shows_torque else row.motion, 6, 2, row.why),
            (" " + pad(row.why.word, 7), row.why.style),
        ]
        for name, row in zip(_names(rows, name_width), rows, strict=True)
    ]
    height = -(-len(cells) // columns)
    return [
        [((heading + "   req  appl  meas why    ") * columns, DIM)],
        *([span for cell in cells[i::height] for span in cell] for i in range(height)),
    ]

"""The unit that a column's name gives, and whether angles can be the radians they are taken for."""

import math
import re
from typing import NamedTuple

import numpy as np

from reflexarc.models.actuators.setup import Role
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats


def _aliases(factors: dict[str, float]) -> dict[str, float]:
    return {word: factor for words, factor in factors.items() for word in words.split()}


def _per(above: dict[str, float], below: dict[str, float]) -> dict[str, float]:
    joints = "_", "_per_"
    return {f"{a}{per}{b}": above[a] / below[b] for a in above for b in below for per in joints}


_DEGREE = math.pi / 180
_SECOND = _aliases({"s sec secs second seconds": 1})
_TIME = _SECOND | _aliases(
    {
        "ms msec millis millisecond milliseconds": 1e-3,
        "us \u00b5s usec micros microsecond microseconds": 1e-6,
        "ns nsec nanos nanosecond nanoseconds": 1e-9,
    }
)
_RADIAN_OR_DEGREE = _aliases(
    {"rad rads radian radians": 1, "deg degs degree degrees \u00b0 \u00ba": _DEGREE}
)
_ANGLE = _RADIAN_OR_DEGREE | _aliases(
    {
        "mrad milliradians": 1e-3,
        "mdeg millidegrees": _DEGREE / 1000,
        "rev revs revolution revolutions turns rotations": math.tau,
    }
)
_SPEED = _per(_ANGLE, _SECOND) | _aliases({"radps": 1, "dps degps": _DEGREE, "rpm": math.tau / 60})
_TORQUE = _aliases({"nm n_m": 1, "mnm nmm": 1e-3, "ncm n_cm": 0.01, "kgcm kg_cm kgf_cm": 0.0980665})
_DAMPING = _aliases({"nms nm_s n_m_s": 1})
FACTORS: dict[Role, dict[str, float]] = {
    "time": _TIME,
    "position": _ANGLE,
    "target": _ANGLE,
    "target_velocity": _SPEED,
    "torque": _TORQUE,
    "kp": _per(_TORQUE, _ANGLE),
    "kd": _per(_DAMPING, _ANGLE) | _per(_TORQUE, _per(_RADIAN_OR_DEGREE, {"s": 1})),
}
# These need a motor's constants, or have two meanings. They are known so as not to pass for joints.
_OTHERS = "tick ticks count counts cnt steps pulses raw lsb mm cm grad gon ma amps pct percent pwm"
_KNOWN = {*_OTHERS.split(), *(unit for units in FACTORS.values() for unit in units)}
_ANY_UNIT = "|".join(sorted(_KNOWN, key=lambda unit: (-len(unit), unit)))
_UNIT_IN_NAME = re.compile(rf"_(?:in_)?({_ANY_UNIT})$")
_ANGLE_BEFORE_JOINT = re.compile(
    rf"(?:^|_)(?:in_)?({'|'.join([*_RADIAN_OR_DEGREE, 'ticks', 'counts'])})(?=[_\d{{])"
)
_NOT_RADIANS = [unit for unit, factor in _ANGLE.items() if factor != 1] + [
    "ticks",
    "counts",
    "steps",
]
_STATED_ANGLE = re.compile(
    rf"\b(?:in|units?|angles?|positions?)\W+?({'|'.join(_NOT_RADIANS)})(?!\w)", re.IGNORECASE
)
_MOST_TARGET_RAD, _MOST_RAD_S = 4 * math.pi, 60.0


class Heading(NamedTuple):
    """A column's name without its unit, and that unit, both in lower case with underscores."""

    name: str
    unit: str


def plain(text: str) -> str:
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|DEG|RAD|\u00b0)", "_", text.replace("\u03bc", "\u00b5"))
    return re.sub(r"[^\w\u00b0{}]+", "_", text.lower().replace("%", " percent ")).strip("_")


def parse_heading(text: str) -> Heading:
    """As in `position [deg]`, `position_degrees` and `pos_deg_knee`. `q[2]` is an index."""
    if bracketed := re.fullmatch(r"(.+?)[(\[](?!\d+\]|\{\})(.*)[)\]](.*)", text.strip()):
        unit = plain(bracketed[2].lower()).removeprefix("in_")
        heading = parse_heading(f"{bracketed[1]} {bracketed[3]}")
        return Heading(heading.name, unit or heading.unit)
    name = plain(text)
    if unit_at := _UNIT_IN_NAME.search(name) or _ANGLE_BEFORE_JOINT.search(name):
        return Heading((name[: unit_at.start()] + name[unit_at.end() :]).strip("_"), unit_at[1])
    return Heading(name, "")


def is_unit(text: str) -> bool:
    return plain(text.lower()) in _KNOWN


def other_angle_unit(remarks: str) -> str | None:
    """One that is not radians, as in "angles in degrees" or "unit: rev"."""
    found = _STATED_ANGLE.search(remarks)
    return found[1] if found else None


def factor_to_si(role: Role, unit: str, heading: str) -> float:
    if not unit or role not in FACTORS:
        return 1.0
    if unit not in FACTORS[role]:
        si = {"time": "s", "target_velocity": "rad/s", "torque": "N m"}
        si |= {"kp": "N m/rad", "kd": "N m s/rad"}
        raise InputError(
            f"'{heading}' is in '{unit}', which is not a known unit for the "
            f"{role.replace('_', ' ')}. Convert it to {si.get(role, 'rad')}, and rename it."
        )
    return FACTORS[role][unit]


def why_not_radians(time_s: Floats, position: Floats, target: Floats | float) -> str | None:
    """For angles whose unit nobody has stated."""
    steps_s = np.diff(time_s)
    speeds = np.abs(np.diff(position))[steps_s > 0] / steps_s[steps_s > 0]
    if (most := np.abs(target).max()) > _MOST_TARGET_RAD:
        return f"its target reaches {most:.4g}, which is many turns in radians"
    if (span := np.ptp(target)) > 1.05 * math.tau:
        return f"its target spans {span:.3g}, which is more than a turn in radians"
    if (speed := np.percentile(speeds, 90)) > _MOST_RAD_S:  # not the most: an encoder may wrap
        return f"its position changes by {speed:.4g} a second, which is very fast in radians"
    return None

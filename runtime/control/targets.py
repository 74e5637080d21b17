"""Checking a client's joint targets. It runs in the server process, and needs no numpy."""

from typing import Any, NamedTuple

from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.command import UNBOUNDED

FIELDS = ("position", "velocity", "kp", "kd", "torque")  # as in a `JointCommand`
Targets = list[list[float | None]]  # by field, then by joint. A position of None is kept as it was


class Allowed(NamedTuple):
    """For one field of one joint."""

    default: float | None
    low: float = -UNBOUNDED
    high: float = UNBOUNDED
    reason: str = ""  # for the bounds


TargetRules = dict[str, dict[str, Allowed]]  # by field, then by joint


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < UNBOUNDED


def parse_targets(given: dict[str, Any], rules: TargetRules) -> Targets:
    for key in given.keys() - {"op", *FIELDS}:
        raise InputError(f"targets have no field {key!r:.40}. {suggest(key[:40], FIELDS)}")
    if all(given.get(field) is None for field in FIELDS):
        raise InputError(f"targets need at least one of {', '.join(FIELDS)}")
    return [_parse_field(field, given.get(field), rules[field]) for field in FIELDS]


def _parse_field(field: str, given: object, joints: dict[str, Allowed]) -> list[float | None]:
    if isinstance(given, list) and len(given) == len(joints):
        given = dict(zip(joints, given, strict=True))
    elif given is None:
        given = {}
    if not isinstance(given, dict):
        raise InputError(
            f"{field}: give values by joint name, or a list of {len(joints)} in the order of the "
            "robot file's joints"
        )
    values = {name: allowed.default for name, allowed in joints.items()}
    for name, value in given.items():
        if name not in joints:
            hint = suggest(name[:40], joints)
            raise InputError(f"{field}: there is no joint {name!r:.40}. {hint}")
        if value is None:
            continue
        if isinstance(value, bool) or not is_number(value):
            raise InputError(f"{field} of {name} must be a finite number, not {value!r:.40}")
        _, low, high, reason = joints[name]
        if not low <= value <= high:
            bounds = f"{low:g}" if low == high else f"from {low:g} to {high:g}"
            raise InputError(f"{field} of {name} must be {bounds}, not {value:g}: {reason}")
        values[name] = float(value)
    return list(values.values())

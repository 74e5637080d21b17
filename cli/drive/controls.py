"""What a gamepad and a keyboard have in common, and how that becomes a command."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from reflexarc.runtime.errors import InputError, suggest

_RETURNS = "If it is a speed, give it `rest = 0` in the policy file. "
Declared = Mapping[str, Mapping[str, Any]]  # a policy's commands, as `status` has them


class Sticks(NamedTuple):
    """Each from -1 to 1."""

    forward: float = 0.0
    left: float = 0.0
    turn_left: float = 0.0


class OperatorInput(NamedTuple):
    sticks: Sticks | None  # None unless somebody is driving
    note: str
    stop: bool = False
    is_lost: bool = False  # the controls themselves


class Controls(Protocol):
    legend: str

    def descriptors(self) -> Sequence[int]:
        """Those that should wake the loop."""

    def read(self, keys: Sequence[str], now_s: float) -> OperatorInput: ...

    def require_release(self) -> None:
        """Whatever is held now counts for nothing, until it has been let go."""


def past_dead_zone(deflection: float, dead_zone: float) -> float:
    """It rises from zero at the zone's edge, without a step."""
    size = max(min(abs(deflection), 1.0) - dead_zone, 0.0) / (1 - dead_zone)
    return size if deflection > 0 else -size


def reach(command: Mapping[str, Any], speed: float) -> tuple[float, float]:
    """The values at the two ends of a stick."""
    rest, (low, high) = command["rest"], command["span"]
    return max(rest + speed * (low - rest), low), min(rest + speed * (high - rest), high)


def drivable(declared: Declared, axes: Sequence[str]) -> list[str]:
    """A value that is kept does not expire, so no stick may set it."""
    return [name for name in axes if name in declared and not declared[name]["keep"]]


def shares_for(
    sticks: Sticks, axes: Sequence[str], speed: float, declared: Declared
) -> dict[str, float]:
    """Of each command's span, from -1 to 1. Together they make no more than one whole span, since
    training seldom asks for the most of everything at once.
    """
    deflections = dict(zip(axes, sticks, strict=True))
    shares = {}
    for name in drivable(declared, axes):
        low, high = declared[name]["span"]
        shares[name] = speed * deflections[name] if low < high else 0.0
    length = max(math.hypot(*shares.values()), 1.0)
    return {name: share / length for name, share in shares.items()}


def ramped(before: float, wanted: float, step: float) -> float:
    """Away from rest by no more than a step, and towards it at once."""
    start = abs(before) if before * wanted > 0 else 0.0
    return math.copysign(min(abs(wanted), start + step), wanted)


def command_for(shares: Mapping[str, float], declared: Declared) -> dict[str, float]:
    values = {}
    for name, share in shares.items():
        low, high = reach(declared[name], abs(share))
        values[name] = high if share > 0 else low
    return values


def parse_axes(given: str | None, policies: Mapping[str, Declared]) -> list[str]:
    axes = [name.strip() for name in (given or "vx,vy,yaw_rate").split(",")]
    named = [name for name in axes if name]
    if len(axes) != len(Sticks._fields) or len(set(named)) < len(named):
        raise InputError(
            "--axes takes three different commands, for forward, left and turning left, as in "
            "vx,vy,yaw_rate. Leave a place empty for none, as in vx,,yaw_rate."
        )
    known = dict.fromkeys(n for each in policies.values() for n in drivable(each, list(each)))
    for name in named if given else ():
        if name not in known:
            raise InputError(
                f"--axes: no policy has a command '{name}' that returns to rest. "
                + (_RETURNS if any(name in each for each in policies.values()) else "")
                + suggest(name, known)
            )
    if not known:
        raise InputError(
            f"no policy here takes a command that returns to rest. {_RETURNS}"
            "Or use `reflexarc top`."
        )
    if not known.keys() & axes:
        raise InputError(
            f"say with --axes which commands are forward, left and turning left: {', '.join(known)}"
        )
    return axes

"""What a gamepad and a keyboard have in common, and how that becomes a command."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from reflexarc.runtime.errors import InputError, suggest

UNDECLARED_REACH = 1.0  # either way from rest, for a command without a range
Declared = Mapping[str, Mapping[str, Any]]  # a policy's commands, as `status` has them


class Sticks(NamedTuple):
    """Each from -1 to 1."""

    forward: float = 0.0
    left: float = 0.0
    turn_left: float = 0.0


class Wish(NamedTuple):
    sticks: Sticks | None  # None unless somebody is driving
    note: str
    stop: bool = False
    is_lost: bool = False  # the controls themselves


class Controls(Protocol):
    legend: str

    def descriptors(self) -> Sequence[int]:
        """Those that should wake the loop."""

    def read(self, keys: Sequence[str], now_s: float) -> Wish: ...

    def distrust(self) -> None:
        """Whatever is held now counts for nothing, until it has been let go."""


def past_dead_zone(deflection: float, dead_zone: float) -> float:
    """It rises from zero at the zone's edge, without a step."""
    size = max(min(abs(deflection), 1.0) - dead_zone, 0.0) / (1 - dead_zone)
    return size if deflection > 0 else -size


def reach(command: Mapping[str, Any], speed: float) -> tuple[float, float]:
    """The values at the two ends of a stick."""
    rest = command["rest"]
    low, high = command["range"] or (rest - UNDECLARED_REACH, rest + UNDECLARED_REACH)
    return max(rest + speed * (low - rest), low), min(rest + speed * (high - rest), high)


def drivable(declared: Declared, axes: Sequence[str]) -> list[str]:
    """A value that is kept does not expire, so no stick may set it."""
    return [name for name in axes if name in declared and not declared[name]["keep"]]


def command_for(
    sticks: Sticks,
    axes: Sequence[str],
    speed: float,
    declared: Declared,
    present: Mapping[str, float],
) -> dict[str, float]:
    """What a command leaves out goes to rest, so the values that are kept are sent as they are."""
    values = {name: present[name] for name in present.keys() & declared if declared[name]["keep"]}
    deflections = dict(zip(axes, sticks, strict=True))
    for name in drivable(declared, axes):
        rest, (low, high) = declared[name]["rest"], reach(declared[name], speed)
        share = deflections[name]
        values[name] = min(
            max(rest + abs(share) * ((high if share > 0 else low) - rest), low), high
        )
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
                + suggest(name, known)
            )
    if not known:
        raise InputError(
            "no policy here takes a command that returns to rest. Use `reflexarc top`."
        )
    if not known.keys() & axes:
        raise InputError(
            f"say with --axes which commands are forward, left and turning left: {', '.join(known)}"
        )
    return axes

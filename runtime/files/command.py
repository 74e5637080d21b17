"""Checking an operator's command against what the policy declares."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reflexarc.runtime.errors import InputError, suggest

UNBOUNDED = 1e9  # the bound of a command that declares no range


class Bounds(NamedTuple):
    name: str
    low: float
    high: float
    rest: float
    keep: bool

    @property
    def is_bounded(self) -> bool:
        return self.high < UNBOUNDED


def whole_command(commands: Sequence[Bounds], given: object) -> list[float]:
    """From a list of all the values in order, or a dict of some by name."""
    names = [command.name for command in commands]
    if isinstance(given, dict):
        for name in given.keys() - set(names):
            raise InputError(f"the policy has no command '{name:.40}'. {suggest(name, names)}")
        given = [given.get(command.name, command.rest) for command in commands]
    if given and not names:
        raise InputError("the policy takes no command. Leave it out.")
    if not isinstance(given, list | tuple) or len(given) != len(names):
        raise InputError(
            f"the policy's command has {len(names)} values ({', '.join(names)}). "
            "Give them all in order, or some by name."
        )
    for (name, low, high, *_), value in zip(commands, given, strict=True):
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not low <= value <= high
        ):
            raise InputError(
                f"the command's {name} is {value!r:.40}, and must be a number in the policy's "
                f"range, {low:g} to {high:g}"
            )
    return [float(value) for value in given]


def whole_commands(
    policies: Mapping[str, Sequence[Bounds]], chosen: str, given: object
) -> dict[str, list[float]]:
    """One command for every policy of a service. A name means the same to all of them.

    Each value is checked by the chosen policy or, if that has no such command, by the first that
    has. The others get it clipped to their own ranges.
    """
    ranked = [policies[chosen], *policies.values()]
    if isinstance(given, dict):
        judges = {bounds.name: bounds for commands in ranked[::-1] for bounds in commands}
        commands: Sequence[Bounds] = list(judges.values())
    else:
        size = len(given) if isinstance(given, list | tuple) else None
        commands = next((commands for commands in ranked if len(commands) == size), ranked[0])
    values = zip(commands, whole_command(commands, given), strict=True)
    named = {b.name: value for b, value in values if not isinstance(given, dict) or b.name in given}
    return {
        name: [min(max(named.get(b.name, b.rest), b.low), b.high) for b in commands]
        for name, commands in policies.items()
    }


def standing_commands(
    policies: Mapping[str, Sequence[Bounds]], chosen: str, given: object
) -> dict[str, list[float]]:
    """One that is to outlast switches need suit only one of the policies."""
    for name in (chosen, *policies):
        with contextlib.suppress(InputError):
            return whole_commands(policies, name, given)
    return whole_commands(policies, chosen, given)

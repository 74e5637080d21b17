"""Checking an operator's command against what the policy declares, or what was tested."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reflexarc.runtime.errors import InputError, suggest

UNBOUNDED = 1e9  # the bound of a command that declares no range
VELOCITY_COMMANDS = "vx", "vy", "yaw_rate"
_UNDECLARED_REACH = 0.5  # either way from rest
Values = list[float | None]  # None leaves a kept value as it is


class Bounds(NamedTuple):
    name: str
    low: float
    high: float
    rest: float
    keep: bool
    is_from_gate: bool = False  # `low` and `high` are what the gate tries, for want of a range

    @property
    def is_bounded(self) -> bool:
        return self.low > -UNBOUNDED and self.high < UNBOUNDED

    @property
    def span(self) -> tuple[float, float]:
        """What the gate tries unless it is told otherwise."""
        if self.is_bounded:
            return self.low, self.high
        return self.clip(self.rest - _UNDECLARED_REACH), self.clip(self.rest + _UNDECLARED_REACH)

    def clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)


Policies = Mapping[str, Sequence[Bounds]]  # each one's commands, by its name


def named_values(commands: Sequence[Bounds], given: object) -> dict[str, float]:
    """From a list of all the values in order, or a dict of some by name."""
    by_name = {command.name: command for command in commands}
    if isinstance(given, dict):
        for name in given.keys() - by_name.keys():
            raise InputError(f"the policy has no command '{name:.40}'. {suggest(name, by_name)}")
        return {name: _checked(by_name[name], value) for name, value in given.items()}
    if given and not commands:
        raise InputError("the policy takes no command. Leave it out.")
    if not isinstance(given, list | tuple) or len(given) != len(commands):
        raise InputError(
            f"the policy's command has {len(commands)} values ({', '.join(by_name)}). "
            "Give them all in order, or some by name."
        )
    return {b.name: _checked(b, value) for b, value in zip(commands, given, strict=True)}


def _checked(bounds: Bounds, value: object) -> float:
    name, low, high = bounds[:3]
    if isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high:
        return float(value)
    wrong = f"the command's {name} is {value!r:.40}, and must be a number"
    if bounds.is_from_gate:
        raise InputError(
            f"{wrong} from {low:g} to {high:g}. It has no `range`, so real motors get only what "
            f"the gate tries. Give {name} its trained `range` in the policy file, or pass a gate "
            "with wider [commands] and give its result with --gate."
        )
    raise InputError(f"{wrong} in the policy's range, {low:g} to {high:g}")


def whole_command(
    commands: Sequence[Bounds], given: object, before: Sequence[float] | None = None
) -> list[float]:
    """What is not named is at rest or, if it is kept, as it was before."""
    named = named_values(commands, given)
    return [
        named.get(b.name, before[index] if before and b.keep else b.rest)
        for index, b in enumerate(commands)
    ]


def whole_commands(policies: Policies, chosen: str, given: object) -> dict[str, Values]:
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
    named = named_values(commands, given)
    return {name: [_value_of(b, named) for b in commands] for name, commands in policies.items()}


def _value_of(bounds: Bounds, named: Mapping[str, float]) -> float | None:
    if bounds.name in named:
        return bounds.clip(named[bounds.name])
    return None if bounds.keep else bounds.rest


def standing_commands(policies: Policies, chosen: str, given: object) -> dict[str, Values]:
    """One that is to outlast switches need suit only one of the policies."""
    for name in (chosen, *policies):
        with contextlib.suppress(InputError):
            return whole_commands(policies, name, given)
    return whole_commands(policies, chosen, given)

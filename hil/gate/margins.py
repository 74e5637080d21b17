"""How far each factor can go by itself, with all else as the twin has it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from reflexarc.hil.gate.episode import Player, Result
from reflexarc.hil.gate.factors import FACTORS, Range
from reflexarc.hil.gate.job import Job

Side = Literal["up", "down"]
_DELAY_S = 20.0  # an oscillation that a delay starts can take long to grow
_SEEDS = 2
_ENDS = {"up": "high", "down": "low"}
_LEAST_DISTANCE = 0.5  # of the undisturbed run's


def searches(job: Job) -> Iterator[tuple[str, Side]]:
    """The longest first, so that no core is left with it at the end."""
    sides: tuple[Side, ...] = "up", "down"
    for name in sorted(job.ranges, key=lambda name: name != "delay_ms"):
        yield from ((name, side) for side in sides if getattr(FACTORS[name], side))


def search(player: Player, name: str, side: Side) -> Result:
    """Up the factor's ladder to the first value that fails."""
    job, factor = player.job, FACTORS[name]
    duration_s = max(job.duration_s, _DELAY_S) if name == "delay_ms" else job.duration_s
    command, step_ms = np.array([job.steady_command]), 1000 * job.scene.opt.timestep
    plain = player.play(0, {}, command, duration_s)
    held = job.held_delay_ms if name == "delay_ms" else 0  # a margin counts the whole delay
    found = {"name": name, "side": side, "held": held, "holds": None, "fails": None}
    found["reason"] = plain["reason"]
    if not plain["passed"]:
        return found
    least_m = _LEAST_DISTANCE * plain["distance_m"] if plain["progress"] else 0
    found["holds"] = held + (job.floor_friction or 0 if factor.neutral is None else factor.neutral)
    for value in getattr(factor, side):
        # The twin would round a delay down to its step, and a margin must not flatter.
        tried = math.ceil(value / step_ms - 1e-9) * step_ms if name == "delay_ms" else value
        for seed in range(_SEEDS if factor.is_random else 1):
            run = player.play(seed, {name: Range(tried, tried, "")}, command, duration_s)
            if not run["passed"] or run["distance_m"] < least_m:
                reason = run["reason"] or "it covered under half the distance"
                return found | {"fails": held + value, "reason": reason}
        found["holds"] = held + value
    return found


def describe(found: Iterable[Result], robot_has: Mapping[str, tuple[float, str]]) -> dict[str, Any]:
    """`robot_has` gives a factor's value on this robot, and how that is known."""
    details = {}
    for each in found:
        name, holds, fails = each["name"], each["holds"], each["fails"]
        factor = FACTORS[name]
        key = name if not (factor.up and factor.down) else f"{name}_{_ENDS[each['side']]}"
        value, how = robot_has.get(name, (None, ""))
        if holds is None:
            text = f"it fails with nothing changed: {each['reason']}"
        elif fails is None:
            text = f"holds at {holds:g} {factor.unit}, as far as was tried"
        else:
            text = f"holds at {holds:g}, and fails at {fails:g} {factor.unit}".rstrip()
        text = text.replace(" ,", ",") + (f"; this robot has {value:.2g} ({how})" if how else "")
        details[key] = each | {"unit": factor.unit, "robot": value, "text": text}
    return {"margins": {key: d["holds"] for key, d in details.items()}, "margin_details": details}

"""Seeded closed-loop episodes, as scripts. Whoever has the twin is handed them to play."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from reflexarc.runtime.files.command import Bounds
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.pipeline import Pipeline

LEGS, LEG_S = 4, 2.0
MAX_PUSH_M_S = 0.5


class Leg(NamedTuple):
    """A stretch under one command, with one push in it."""

    command: list[float]
    push_at_s: float
    push_m_s: tuple[float, float]  # forward and left


@dataclass(frozen=True)
class Outcome:
    failure: str | None  # a fall, a fault or a refusal
    distance_m: float | None
    tracking_error_mps: float | None  # None for a policy that takes no velocity
    mean_pose: Floats  # of the robot's joints


class Trial(Protocol):
    def __call__(
        self, pipeline: Pipeline, episode: list[Leg], after_step: Callable[[], None] | None = None
    ) -> Outcome: ...


def draw_episode(policy: Policy, seed: int, level: float) -> list[Leg]:
    """At level 1, commands span their ranges and pushes reach `MAX_PUSH_M_S`. At 0, it rests."""
    chance = random.Random(seed)

    def leg() -> Leg:
        command = [_draw_value(bounds, level, chance) for bounds in policy.commands]
        speed, heading = level * MAX_PUSH_M_S * chance.uniform(0.5, 1), chance.uniform(0, math.tau)
        push = speed * math.cos(heading), speed * math.sin(heading)
        return Leg(command, chance.uniform(0.25, 0.75) * LEG_S, push)

    return [leg() for _ in range(LEGS)]


def _draw_value(bounds: Bounds, level: float, chance: random.Random) -> float:
    (low, high), rest = bounds.span, bounds.rest
    return min(max(rest + level * (chance.uniform(low, high) - rest), low), high)

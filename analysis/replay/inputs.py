"""All that a tick took from outside besides the state: times, slots, results and commands."""

from collections.abc import Sequence
from typing import NamedTuple

from reflexarc.analysis.replay.ticks import Tick
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.telemetry.feed import REPLAY_PACE, REPLAY_TIMES, policy_topics


class TickInputs(NamedTuple):
    ns: dict[str, int]  # "tick", "sample", and those of `REPLAY_TIMES`
    slot: int
    lag_slots: int
    polls: bool
    missed_ns: int
    results: list[int]  # of inference in this tick, for each policy
    expiries: list[int]
    commands: list[dict[str, float]]


def inputs_of(tick: Tick, policies: Sequence[Policy], started_ns: int) -> TickInputs:
    recorded = tick.topics["replay"]
    times = zip(REPLAY_TIMES, recorded["times_ns"], strict=False)
    ns = {name: started_ns + time_ns for name, time_ns in times}
    topics = policy_topics(policy.name for policy in policies).values()
    observed = (tick.topics.get(topic, {}).get("time_ns") for topic in topics)
    ns |= {"sample": next(filter(None, observed), ns["received"]), "tick": tick.loop["time_ns"]}
    slot, lag_slots, polls, missed_ns = recorded["pace"][: len(REPLAY_PACE)]
    commands = [
        dict(zip((c.name for c in policy.commands), recorded[f"command_{number}"], strict=True))
        for number, policy in enumerate(policies)
    ]
    results, expiries = recorded["results"], recorded["expiries"]
    return TickInputs(ns, slot, lag_slots, bool(polls), missed_ns, results, expiries, commands)

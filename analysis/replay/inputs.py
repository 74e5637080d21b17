"""All that a tick took from outside besides the state: times, slots, results and commands."""

from collections.abc import Sequence
from typing import NamedTuple

from reflexarc.analysis.replay.ticks import Tick
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.telemetry.feed import REPLAY_PACE, REPLAY_TIMES, policy_topics


class Cues(NamedTuple):
    ns: dict[str, int]  # "tick", "sample", and those of `REPLAY_TIMES`
    slot: int
    lag_slots: int
    polls: bool
    missed_ns: int
    results: list[int]  # of inference in this tick, for each policy
    expiries: list[int]
    commands: list[dict[str, float]]


class CueReader:
    def __init__(self, policies: Sequence[Policy], started_ns: int) -> None:
        self._names = [[command.name for command in policy.commands] for policy in policies]
        self._topics = list(policy_topics(policy.name for policy in policies).values())
        self._started_ns = started_ns

    def read(self, tick: Tick) -> Cues:
        cues = self._recorded(tick)
        observed = (tick.topics.get(topic, {}).get("time_ns") for topic in self._topics)
        cues.ns["sample"] = next(filter(None, observed), cues.ns["received"])
        cues.ns["tick"] = tick.loop["time_ns"]
        return cues

    def _recorded(self, tick: Tick) -> Cues:
        told = tick.topics["replay"]
        times = zip(REPLAY_TIMES, told["times_ns"], strict=False)
        slot, lag_slots, polls, missed_ns = told["pace"][: len(REPLAY_PACE)]
        return Cues(
            {name: self._started_ns + ns for name, ns in times},
            slot,
            lag_slots,
            bool(polls),
            missed_ns,
            told["results"],
            told["expiries"],
            [
                dict(zip(names, told[f"command_{number}"], strict=True))
                for number, names in enumerate(self._names)
            ],
        )

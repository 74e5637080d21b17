"""All that a tick took from outside besides the state: times, slots, results and commands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from reflexarc.hil.replay.ticks import Tick
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.telemetry.feed import REPLAY_PACE, REPLAY_TIMES, policy_topics


class Cues(NamedTuple):
    ns: dict[str, int]  # "tick", "sample", and those of `REPLAY_TIMES` that are known
    slot: int
    lag_slots: int
    polls: bool
    missed_ns: int
    results: list[int]  # of inference in this tick, for each policy
    expiries: list[int]
    commands: list[dict[str, float]]


class CueReader:
    """Where a recording has no `/replay`, the cues are estimated from its other topics."""

    def __init__(self, policies: Sequence[Policy], started_ns: int, slot_ns: int) -> None:
        self._names = [[command.name for command in policy.commands] for policy in policies]
        self._topics = list(policy_topics(policy.name for policy in policies).values())
        self._started_ns, self._slot_ns = started_ns, slot_ns
        self._last: Cues | None = None
        self._chunk_step = math.inf
        self._woke_ns = 0

    def read(self, tick: Tick) -> Cues:
        self._last = cues = self._recorded(tick) if "replay" in tick.topics else self._guess(tick)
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

    def _guess(self, tick: Tick) -> Cues:
        """Exact in virtual time. In real time, off by the microseconds between the stages."""
        loop, last, budget = tick.loop, self._last, tick.budget or {}
        stage_ns, now_ns = loop.get("stage_ns", {}), loop["time_ns"]
        received_ns = now_ns + stage_ns.get("bus", 0)
        acted_ns = received_ns + sum(stage_ns.get(key, 0) for key in ("guards", "policy", "hold"))
        woke_ns = now_ns - stage_ns.get("wake", 0)
        # A step may be woken most of a slot early, but never late.
        self._woke_ns = self._woke_ns if last else woke_ns
        slot = math.ceil((woke_ns - self._woke_ns) / self._slot_ns - 0.05)
        polls, lag_slots = budget.get("sensing") != "command", 0
        if budget.get("delay_is_held"):
            lag_slots = int(budget["expected_latency_ms"] * NS_PER_MS // self._slot_ns) - (
                not polls
            )
        results = [int("action" in tick.topics.get(topic, {})) for topic in self._topics]
        if (step := loop.get("chunk_step")) is not None:  # a new chunk begins further back
            results = [result * (step <= self._chunk_step) for result in results]
            self._chunk_step = step
        elif not loop["policy_is_on"]:
            self._chunk_step = math.inf
        return Cues(
            {"asked": now_ns, "received": received_ns, "acted": acted_ns, "sent": acted_ns},
            slot,
            lag_slots,
            polls,
            loop["missed_deadlines"] * self._slot_ns,
            results,
            [0] * len(results),
            [tick.topics.get(topic, {}).get("command", {}) for topic in self._topics],
        )

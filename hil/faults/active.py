"""The faults that are in force on a rig. Wires and devices ask; none keeps a copy."""

import math
import random
from collections.abc import Callable, Collection
from typing import NamedTuple

from reflexarc.hil.faults.spec import Fault
from reflexarc.runtime.clock import NS_PER_MS, VirtualClock, to_ns


class Episode(NamedTuple):
    fault: Fault
    start_ns: int
    end_ns: float


class ActiveFaults:
    def __init__(self, clock: VirtualClock, chance: random.Random) -> None:
        self.now: list[Episode] = []
        self.history: list[Episode] = []
        self.struck_ns: dict[tuple[str, str], int] = {}  # when each kind last hit each device
        self.on_change: list[Callable[[Episode, bool], None]] = []  # True at its start
        self._clock, self._random = clock, chance

    def begin(self, fault: Fault) -> Episode:
        start_ns = self._clock.now_ns()
        end_ns = start_ns + to_ns(fault.span_s) if math.isfinite(fault.span_s) else math.inf
        self.now.append(episode := Episode(fault, start_ns, end_ns))
        self.history.append(episode)
        self._announce(episode, True)
        if math.isfinite(end_ns):
            self._clock.call_at(int(end_ns), lambda: self.end(episode))
        return episode

    def end(self, episode: Episode) -> None:
        self.now.remove(episode)
        self._announce(episode, False)

    def _announce(self, episode: Episode, started: bool) -> None:
        for listener in self.on_change:
            listener(episode, started)

    def find(self, kind: str, device: str) -> Episode | None:
        for episode in self.now:
            if episode.fault.kind == kind and device in episode.fault.devices:
                return episode
        return None

    def on_bus(self, bus: str, *kinds: str) -> bool:
        return any(e.fault.kind in kinds and bus in e.fault.buses for e in self.now)

    def strikes(self, kind: str, device: str) -> Episode | None:
        """For faults with a rate: whether this frame is one of the unlucky."""
        episode = self.find(kind, device)
        if not (episode and self._random.random() < episode.fault.settings["rate"]):
            return None
        self.struck_ns[kind, device] = self._clock.now_ns()
        return episode

    def copies(self, device: str) -> int:
        """How many times a frame to or from the device arrives."""
        if self.find("silent", device) or self.strikes("lose", device):
            return 0
        return 2 if self.strikes("duplicate", device) else 1

    def delay_ns(self, device: str) -> int:
        delay_ns = 0.0
        for fault, _, end_ns in self.now:
            if device not in fault.devices:
                continue
            if fault.kind == "delay":
                delay_ns += fault.settings["ms"] * NS_PER_MS
            elif fault.kind == "jitter":
                delay_ns += self._random.random() * fault.settings["ms"] * NS_PER_MS
            elif fault.kind == "adapter_stall":
                delay_ns += end_ns - self._clock.now_ns()
        return round(delay_ns)

    def overtaken_ns(self, device: str) -> int:
        """How long a reply is held back while later ones pass it."""
        if episode := self.strikes("reorder", device):
            return round(self._random.random() * episode.fault.settings["ms"] * NS_PER_MS)
        return 0

    def since(self, time_ns: float, kinds: Collection[str]) -> list[Fault]:
        """Those of these kinds that have been in force at any time since then."""
        return [f for f, _, end_ns in self.history if end_ns >= time_ns and f.kind in kinds]

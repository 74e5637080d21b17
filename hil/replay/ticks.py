"""A recording's messages, gathered into ticks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reflexarc.runtime.core.modes import Mode
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.telemetry.recording import Recording

Message = dict[str, Any]
MODES = list(Mode)
_END = b"\x89MCAP0\r\n"


@dataclass
class Tick:
    """The events are those that led up to its end. What follows `topics` came before it."""

    topics: dict[str, Message] = field(default_factory=dict)
    events: list[Message] = field(default_factory=list)
    memory: list[float] | None = None
    bookmark: list[float] | None = None
    lost_before: int = 0
    chosen: str | None = None  # the policy last switched to, by the end of this tick
    budget: Message | None = None

    @property
    def loop(self) -> Message:
        return self.topics["loop"]

    @property
    def mode(self) -> Mode:
        return MODES[int(self.loop["mode"])]

    def rows(self, topic: str, fields: Sequence[str], joints: Sequence[str]) -> Floats:
        """What was not finite is NaN."""
        table: Mapping[str, Message] = self.topics[topic]
        return np.array([[table[name][joint] for joint in joints] for name in fields], float)


class Ticks:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.is_truncated = False  # known once all have been read

    def __iter__(self) -> Iterator[Tick]:
        tick, coming, topic = None, Tick(), ""
        for topic, message in self._recording.messages():
            match topic:
                case "/loop":
                    if tick:
                        yield tick
                    tick, coming = coming, Tick(chosen=coming.chosen, budget=coming.budget)
                    tick.topics["loop"] = message
                case "/events":
                    _note(coming, message)
                case "/pipeline":  # events before it are those of ticks that were lost
                    coming.memory, coming.bookmark, coming.events = message["memory"], None, []
                case "/bookmark":
                    coming.bookmark = message["at"]
                case _ if tick:
                    tick.topics[topic[1:]] = message
        self.is_truncated = not (topic == "/stages" and self._has_its_end())
        if tick and (not self.is_truncated or topic in ("/events", "/replay", "/stages")):
            yield tick

    def _has_its_end(self) -> bool:
        with self._recording.path.open("rb") as file:
            file.seek(-len(_END), os.SEEK_END)
            return file.read() == _END


def _note(tick: Tick, event: Message) -> None:
    match event["event"]:
        case "gap":
            tick.lost_before += event["ticks"]
        case "budget":
            tick.budget = event
        case "policy":
            tick.chosen = event["name"]
    tick.events.append(event)

"""What goes into the core besides the state and the time, and what comes out of it."""

from typing import Any, NamedTuple

from reflexarc.runtime.core.modes import Mode
from reflexarc.runtime.hal import DriveOrder, Floats, JointCommand, Problem


class LoopHealth(NamedTuple):
    """What only the loop can know."""

    polls: bool = True  # otherwise motors were sampled as the last command reached them
    missed: int = 0  # ticks, since the start
    missed_ns: int = 0
    has_lost_guardian: bool = False
    too_slow: Problem | None = None  # why the buses cannot keep the rate


class Checkpoint(NamedTuple):
    """Enough to go on from the middle of a recording, in a mode that has no motion under way."""

    mode: Mode
    requested: Floats
    applied: Floats
    sent_ns: int
    trends_due_ns: int
    wear_due_ns: int


class Event(NamedTuple):
    kind: str
    details: dict[str, Any]


class Fallback(NamedTuple):
    """The stop to send if the loop dies or hangs. Without a `first`, there is nothing to stop."""

    behaviour: str = "release"
    first: JointCommand | None = None
    lasting: JointCommand | None = None  # which the drives are left to hold


Output = JointCommand | DriveOrder | Fallback | Event

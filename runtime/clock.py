"""Time, injected: whatever reads a clock or waits does so through a `Clock`."""

import heapq
import itertools
import select
import time
from collections.abc import Callable, Sequence
from typing import Protocol

NS_PER_S = 1_000_000_000
NS_PER_MS = 1_000_000
_POLL_NS = 200_000  # how often to look at a source that has no descriptor to wait on


def to_ns(seconds: float) -> int:
    return round(seconds * NS_PER_S)


class Clock(Protocol):
    def now_ns(self) -> int: ...

    def sleep_until(self, deadline_ns: int) -> None: ...

    def wait_readable(self, descriptors: Sequence[int], deadline_ns: int) -> None:
        """Return once there may be something to read, or at the deadline. -1 means "poll"."""


class RealClock:
    """The monotonic clock, which network time never steps and all processes share.

    Waking takes tens of microseconds, and varies. So a sleep spins for its last `spin_ns`, and a
    wait for bytes for its first. No call spins for longer.
    """

    def __init__(self, spin_ns: int = 0) -> None:
        self._spin_ns = spin_ns

    now_ns = staticmethod(time.monotonic_ns)

    def sleep_until(self, deadline_ns: int) -> None:
        if (sleep_ns := deadline_ns - self._spin_ns - time.monotonic_ns()) > 0:
            time.sleep(sleep_ns / NS_PER_S)
        while time.monotonic_ns() < deadline_ns:
            pass

    def wait_readable(self, descriptors: Sequence[int], deadline_ns: int) -> None:
        if -1 in descriptors:
            descriptors = [fd for fd in descriptors if fd >= 0]
            deadline_ns = min(deadline_ns, time.monotonic_ns() + _POLL_NS)
        spin_until_ns = min(deadline_ns, time.monotonic_ns() + self._spin_ns)
        while (now_ns := time.monotonic_ns()) < spin_until_ns:
            if select.select(descriptors, (), (), 0)[0]:
                return
        select.select(descriptors, (), (), max(0, deadline_ns - now_ns) / NS_PER_S)


class Instant:
    """The time as somebody was told it. It does not pass by itself, and nothing waits for it."""

    def __init__(self) -> None:
        self.ns = 0

    def now_ns(self) -> int:
        return self.ns

    def sleep_until(self, deadline_ns: int) -> None:
        pass

    def wait_readable(self, descriptors: Sequence[int], deadline_ns: int) -> None:
        pass


class VirtualClock:
    """Time that passes only while somebody waits, running scheduled events in order."""

    def __init__(self, start_ns: int = 0) -> None:
        self._now_ns = start_ns
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()  # equal times run in the order of their scheduling
        self._woken = False

    def now_ns(self) -> int:
        return self._now_ns

    def call_at(self, time_ns: int, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (max(time_ns, self._now_ns), next(self._order), event))

    def call_every(self, period_ns: int, event: Callable[[], None]) -> None:
        def repeat() -> None:
            self.call_at(self._now_ns + period_ns, repeat)
            event()

        self.call_at(self._now_ns + period_ns, repeat)

    def next_event_ns(self) -> int | None:
        return self._events[0][0] if self._events else None

    def wake(self) -> None:
        """End the current `wait_readable`: bytes have arrived."""
        self._woken = True

    def sleep_until(self, deadline_ns: int) -> None:
        self._run(deadline_ns, wakeable=False)

    def wait_readable(self, descriptors: Sequence[int], deadline_ns: int) -> None:
        self._woken = False
        self._run(deadline_ns, wakeable=True)

    def _run(self, deadline_ns: int, wakeable: bool) -> None:
        events = self._events
        while events and events[0][0] <= deadline_ns:
            self._now_ns, _, event = heapq.heappop(events)
            event()
            if wakeable and self._woken:
                return
        self._now_ns = max(self._now_ns, deadline_ns)

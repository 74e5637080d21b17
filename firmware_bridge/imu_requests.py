"""Requests to a streaming IMU, one at a time, since an answer does not say what was asked.

Whatever takes time is a generator, which its driver steps after each read of the line.
"""

from collections.abc import Callable, Generator, Iterator

from reflexarc.runtime.clock import NS_PER_MS, Clock

PATIENCE_NS = 500 * NS_PER_MS
_TIMINGS = 3  # the shortest counts, since an answer may queue behind a sample


class ImuRequests:
    def __init__(self, clock: Clock, send: Callable[[bytes], None]) -> None:
        self._clock, self.send = clock, send
        self.has_answered = False  # ever
        self.is_timing = False  # then the line should be read as soon as anything arrives
        self._is_asking = False
        self._strays_until_ns = 0  # until then, an answer may be one to an earlier request

    def hear_answer(self) -> None:
        if not self._is_asking:
            self._expect_strays()
        self.has_answered, self._is_asking = True, False

    def ask(self, request: bytes) -> Generator[None, None, bool]:
        """Returns whether it was answered."""
        self._is_asking = True
        self.send(request)
        yield from self.wait(PATIENCE_NS, until=lambda: not self._is_asking)
        if is_unanswered := self._is_asking:
            self._is_asking = False
            self._expect_strays()
        return not is_unanswered

    def round_trip_ns(self, request: bytes) -> Generator[None, None, int | None]:
        """None if an answer has failed to come."""
        while self._clock.now_ns() < self._strays_until_ns:
            yield
        trips_ns: list[int] = []
        self.is_timing = True
        while len(trips_ns) < _TIMINGS:
            asked_ns = self._clock.now_ns()
            if not (yield from self.ask(request)):
                break
            trips_ns.append(self._clock.now_ns() - asked_ns)
        self.is_timing = False
        return min(trips_ns) if len(trips_ns) == _TIMINGS else None

    def wait(self, duration_ns: int, until: Callable[[], bool] = lambda: False) -> Iterator[None]:
        end_ns = self._clock.now_ns() + duration_ns
        while self._clock.now_ns() < end_ns and not until():
            yield

    def _expect_strays(self) -> None:
        self._strays_until_ns = self._clock.now_ns() + 2 * PATIENCE_NS

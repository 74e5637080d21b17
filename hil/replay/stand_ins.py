"""What takes the place of the clock, the scheduler, the buses and the inference process."""

import math
from collections.abc import Callable

from reflexarc.hil.replay.cues import Cues
from reflexarc.runtime.clock import Clock, Instant
from reflexarc.runtime.hal import Backend, Moment
from reflexarc.runtime.policy.network import Network
from reflexarc.runtime.timing.budget import Budget
from reflexarc.runtime.timing.pacer import Pacer
from reflexarc.runtime.timing.plan import Plan


class SetClock(Instant):
    """It shows what it is set to, and nothing waits for it."""

    def sleep_until(self, deadline_ns: int) -> None:
        pass

    def wait_readable(self, descriptors: object, deadline_ns: int) -> None:
        pass


class RecordedPacer(Pacer):
    cues: Cues
    reviews = True

    def __init__(self, clock: Clock, budget: Budget, beside: bool) -> None:
        budget.beside = beside  # it was chosen by the recorded computer's speed
        super().__init__(clock, budget)
        assert isinstance(clock, SetClock)
        self._set_clock = clock

    def aim(self, in_control: bool) -> None:
        cues = self.cues
        self.plan = Plan(1, 0, cues.polls, holds=True, lag_slots=cues.lag_slots)
        self.schedule.slot, self.schedule.missed_ns = cues.slot, cues.missed_ns

    def wait(self, steps: bool, spare: Callable[[int], None], rehearse: Callable[[], None]) -> int:
        self._set_clock.ns = self.cues.ns["tick"]
        return 0

    def sensing_plan(self, command_age_ns: int) -> Plan:
        return self.plan

    def sample_time_ns(self, asked_ns: int) -> int:
        return self.cues.ns["sample"]

    def hold(self, polled_ns: int) -> None:
        self._set_clock.ns = self.cues.ns["acted"]

    def review_patience_ns(self, near_a_step: bool, now_ns: int) -> int:
        self._set_clock.ns = self.cues.ns.get("reviewed", now_ns) if self.reviews else now_ns
        return 0 if self.reviews else 1 << 62

    def against_arming(self) -> None:
        return None


class RecordedBackend(Backend):
    """It has no motors: commands end here."""

    def __init__(self, fill_state: Callable[[], None]) -> None:
        self._fill_state = fill_state

    def receive(self, deadline_ns: int, moment: Moment | None = None) -> int:
        self._fill_state()
        return 0


class RecordedInference:
    """The network runs on the input that it was started with, in the tick when its result came."""

    def __init__(self, network: Network, after: Callable[[], None]) -> None:
        self._network, self._after, self._input = network, after, network.input.copy()
        self.due = math.inf  # how many results this tick has

    def start(self) -> None:
        self._input[...] = self._network.input

    def finish(self) -> bool:
        if self.due < 1:
            return False
        self.due -= 1
        network, newer = self._network, self._network.input.copy()
        network.input[...] = self._input
        network.run()
        network.input[...] = newer
        self._after()
        return True

    def cancel(self) -> None:
        pass

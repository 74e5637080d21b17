"""The scheduler: it learns how long each stage takes, and says when to wake and when to send."""

from collections import deque

from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.hal import Problem
from reflexarc.runtime.timing.budget import DELAY_TOLERANCE_NS, Budget
from reflexarc.runtime.timing.layout import TickLayout
from reflexarc.runtime.timing.schedule import Schedule

_REMEMBERED = 9
_REVIEW_NS = 500_000  # about the longest that a review takes
_PUT_OFF_NS, _PUT_OFF_FOR_A_STEP_NS = 5 * NS_PER_MS, 8 * NS_PER_MS


class Recent:
    """The last few durations of one stage."""

    def __init__(
        self,
    ) -> None:
        self._values = deque([0], maxlen=_REMEMBERED)
        self.add = self._values.append

    def usual_ns(self) -> int:
        return sorted(self._values)[len(self._values) // 2]


class Pacer:
    """The layout for a robot under control is fixed when control begins, so that a passing
    disturbance cannot make the delay jump between two layouts.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.schedule = Schedule(budget.rates.bus_ns)
        self.layout, self.armed_layout = budget.idle, budget.layout()
        self.round_trip, self.guards, self.sending = Recent(), Recent(), Recent()

    def _learnt(self) -> tuple[int, int]:
        # Before arming only the guards have run. Observing and limiting take about as long again.
        return self.round_trip.usual_ns(), 2 * self.guards.usual_ns()

    def against_arming(self) -> Problem | None:
        return self.budget.against_arming(*self._learnt())

    def choose_slot(self, now_ns: int, is_commanding: bool) -> None:
        """Choose the next tick's layout and slot."""
        schedule, last = self.schedule, self.layout
        slots = last.slots
        if not is_commanding:
            self.layout = self.budget.idle
        elif last is self.budget.idle:
            self.layout = self.armed_layout = self.budget.layout(*self._learnt())
            free_ns = now_ns + self.round_trip.usual_ns()
            slots = min(slots, (free_ns - schedule.start_ns) // schedule.slot_ns + 1)
        # Where ticks do not wait for replies, a step may borrow from the short tick after it.
        borrows = not self.layout.polls and self.budget.rates.slots_per_step > 1
        schedule.aim(now_ns, slots, schedule.slot_ns // 2 if borrows else 0)

    def sensing_layout(self, command_age_ns: int) -> TickLayout:
        """After a stall, the replies to the last command are too old to act on: poll anew."""
        rates = self.budget.rates
        if self.layout.polls or 2 * command_age_ns <= max(3 * rates.bus_ns, rates.safety_ns):
            return self.layout
        return self.budget.idle

    def wake_time_ns(self, steps: bool) -> int:
        return self.schedule.start_ns - (self.layout.early_ns if steps else 0)

    def sample_time_ns(self, asked_ns: int) -> int:
        """When the motors heard a request: an adapter's time is taken to be half each way."""
        return asked_ns + max(self.round_trip.usual_ns() - self.budget.exchange_ns, 0) // 2

    def send_time_ns(self, polled_ns: int) -> int:
        """Under a held delay. A poll that woke late sampled late, so it sends late."""
        layout, schedule = self.layout, self.schedule
        if not layout.polls:
            return schedule.start_ns + layout.send_after_ns
        lead_ns = self.sending.usual_ns()  # until the first frame has left
        latest_ns = schedule.start_ns + schedule.slot_ns - self.budget.exchange_ns - 2 * lead_ns
        return min(polled_ns + layout.send_after_ns - lead_ns, latest_ns)

    def review_patience_ns(self, near_a_step: bool, now_ns: int) -> int:
        """A tick that is short of time leaves the review to a later one, away from a step."""
        left_ns = self.schedule.left_ns(now_ns)
        if left_ns >= _REVIEW_NS:
            return 0
        return _PUT_OFF_FOR_A_STEP_NS if near_a_step or left_ns < 0 else _PUT_OFF_NS

    def missed_the_delay(self, latency_ns: float, dropped_steps: int) -> bool:
        """A chunk's later actions are due whole steps later."""
        due_ns = self.layout.latency_ns + dropped_steps * self.budget.rates.policy_ns
        return self.layout.holds_delay and latency_ns > due_ns + DELAY_TOLERANCE_NS

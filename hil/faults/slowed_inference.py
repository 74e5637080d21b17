"""The fault `slow_policy`: inference that takes longer, which in virtual time takes no time."""

from reflexarc.hil.faults.spec import Fault
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S
from reflexarc.runtime.loop import Loop
from reflexarc.runtime.policy.runner import PolicyRunner


class SlowedInference:
    """Inside the tick it holds the loop up. Beside the loop, only its result comes later."""

    def __init__(self, runner: PolicyRunner, loop: Loop) -> None:
        self._inner, self._clock = runner.inference, loop.clock
        self._beside, self._input = loop.budget.beside, runner.pipeline.network.input
        self._observed = self._input.copy()
        self._episodes: list[tuple[float, int]] = []  # each one's end, and the time that it adds
        self._due_ns: int | None = None

    def slow_down(self, fault: Fault) -> None:
        end_ns = self._clock.now_ns() + fault.span_s * NS_PER_S
        self._episodes.append((end_ns, round(fault.settings["ms"] * NS_PER_MS)))

    def start(self) -> None:
        now_ns = self._clock.now_ns()
        self._due_ns = now_ns + sum(added for end_ns, added in self._episodes if now_ns < end_ns)
        self._observed[...] = self._input
        if not self._beside:
            self._clock.sleep_until(self._due_ns)

    def finish(self) -> bool:
        if self._due_ns is not None and self._clock.now_ns() >= self._due_ns:
            self._due_ns, newer = None, self._input.copy()
            self._input[...] = self._observed
            self._inner.start()
            self._input[...] = newer
        return self._due_ns is None and self._inner.finish()

    def cancel(self) -> None:
        self._due_ns = None
        self._inner.cancel()

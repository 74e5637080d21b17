"""The operator's command to one policy, which goes to rest when nobody repeats it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.hal import Floats, Problem
from reflexarc.runtime.policy.pipeline import Pipeline


class OperatorInput:
    def __init__(self, pipeline: Pipeline, clock: Clock, warn: Callable[[Problem], None]) -> None:
        self._clock, self._warn = clock, warn
        self._timeout_ns = to_ns(pipeline.robot.safety.command_timeout_s)
        self.rest: Floats = pipeline.command.copy()
        self.standing = self.rest.copy()
        self.not_kept = np.array([not command.keep for command in pipeline.policy.commands], bool)
        self._asked_until_ns = [math.inf] * len(self.rest)  # of each value
        self._expires_ns = math.inf
        self.expiries = 0

    def set_command(self, values: Sequence[float | None], expires: bool, age_ns: int = 0) -> None:
        """A command from a client lasts only while the client keeps sending it. None leaves a
        kept value as it is.
        """
        timeout_at_ns = self._clock.now_ns() - age_ns + self._timeout_ns
        until_ns = timeout_at_ns if expires else math.inf
        for index, value in enumerate(values):
            if value is None:
                self._asked_until_ns[index] = min(self._asked_until_ns[index], timeout_at_ns)
            else:
                self.standing[index], self._asked_until_ns[index] = value, until_ns
        moves = expires and (self.standing != self.rest)[self.not_kept].any()
        self._expires_ns = until_ns if moves else math.inf

    def set_recorded(self, values: Sequence[float], expiries: int) -> None:
        self.set_command(values, expires=False)
        self.expiries = expiries

    def command(self) -> Floats:
        if self._clock.now_ns() > self._expires_ns:
            np.copyto(self.standing, self.rest, where=self.not_kept)
            self._expires_ns = math.inf
            self.expiries += 1
            self._warn(Problem("command_expired", "operator", "the operator's command expired"))
        return self.standing

    def forget_old_values(self) -> None:
        """For a start, where a kept value that nobody asks for any more would be a jump."""
        is_old = np.less(self._asked_until_ns, self._clock.now_ns())
        np.copyto(self.standing, self.rest, where=is_old & ~self.not_kept)

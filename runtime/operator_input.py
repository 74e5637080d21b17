"""What the operator sends while the robot runs: a command, and readings from outside."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.hal import Floats, Problem
from reflexarc.runtime.policy.pipeline import Pipeline


class OperatorInput:
    def __init__(self, pipeline: Pipeline, clock: Clock, warn: Callable[[Problem], None]) -> None:
        self._state, self._clock, self._warn = pipeline.state, clock, warn
        self._timeout_ns = to_ns(pipeline.robot.safety.command_timeout_s)
        self.rest: Floats = pipeline.command.copy()
        self.standing = self.rest.copy()
        self._at_standstill: Floats = self.rest.copy()  # rest, but for the values that are kept
        self.not_kept = np.array([not command.keep for command in pipeline.policy.commands], bool)
        self._expires_ns = math.inf
        self.expiries = 0

    def set_command(self, values: Sequence[float], expires: bool) -> None:
        """A command from a client lasts only while the client keeps sending it."""
        self.standing[:] = values
        np.copyto(self._at_standstill, self.standing, where=~self.not_kept)
        expires &= not np.array_equal(self.standing, self._at_standstill)
        self._expires_ns = self._clock.now_ns() + self._timeout_ns if expires else math.inf

    def command(self) -> Floats:
        if self._clock.now_ns() > self._expires_ns:
            self.set_command(self._at_standstill.tolist(), expires=False)
            self.expiries += 1
            self._warn(Problem("command_expired", "operator", "the operator's command expired"))
        return self.standing

    def set_reading(self, sensor: str, values: Sequence[float], time_ns: int) -> None:
        self._state.sensors[sensor][:] = values
        self._state.sensor_time_ns[sensor] = time_ns

"""Proving a timeout that cannot be read back: switch the motor on limp, fall silent, and look."""

import enum

from reflexarc.firmware_bridge.motors.can_motor import Frames
from reflexarc.runtime.clock import NS_PER_MS, Clock, to_ns

_GRACE, _GRACE_NS = 1.1, 20 * NS_PER_MS  # for the motor's clock, and for the way to it
_MOST_REPLIES = 40  # from a motor that does not switch on


class _Phase(enum.Enum):
    ENABLING = enum.auto()
    SILENT = enum.auto()  # any frame might restart the timer
    ASKING = enum.auto()
    OVER = enum.auto()


class TimeoutTrial:
    """It takes the place of the motor's polls while it lasts."""

    def __init__(self, clock: Clock, timeout_s: float, enable: bytes, limp: bytes) -> None:
        self.was_on = self.has_tripped = False
        self.silence_ns = 0
        self._clock, self._enable, self._limp = clock, enable, limp
        self._needed_ns = _GRACE * to_ns(timeout_s) + _GRACE_NS
        self._phase, self._fed_ns, self._replies = _Phase.ENABLING, 0, 0

    @property
    def is_over(self) -> bool:
        return self._phase is _Phase.OVER

    def poll(self) -> Frames:
        if self._phase is _Phase.ENABLING:
            self._fed_ns = self._clock.now_ns()
            return self._enable, self._limp
        if self._phase is _Phase.SILENT:
            self.silence_ns = self._clock.now_ns() - self._fed_ns
            if self.silence_ns < self._needed_ns:
                return ()
            self._phase = _Phase.ASKING
        return (self._limp,)  # which switches it neither on nor off

    def on_status(self, running: bool) -> None:
        if self._phase is _Phase.ENABLING:
            self._replies += 1
            if running:
                self._phase, self.was_on = _Phase.SILENT, True
            elif self._replies >= _MOST_REPLIES:
                self._phase = _Phase.OVER
        elif self._phase is _Phase.ASKING:
            self._phase, self.has_tripped = _Phase.OVER, not running

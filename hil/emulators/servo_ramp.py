"""A servo's own target, which approaches the goal no faster than an acceleration limit allows."""

import math

from reflexarc.hil.emulators.shaft import LIMP, Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.runtime.clock import VirtualClock, to_ns

_STEP_S = 0.002


class GoalRamp:
    def __init__(self, shaft: Shaft, clock: VirtualClock) -> None:
        self._shaft, self._clock = shaft, clock
        self._law = LIMP  # while it has nothing to approach
        self._target = self._speed = self._acceleration = 0.0
        self._is_stepping = False

    def follow(self, law: Law, acceleration_rad_s2: float, sent_ns: int | None) -> None:
        """An acceleration of 0 is no limit."""
        if law == LIMP or not acceleration_rad_s2:
            self.stop()
            self._shaft.obey(law, sent_ns)
            return
        if self._law == LIMP:
            self._target, self._speed = self._shaft.measure()[0], 0.0
        self._law, self._acceleration = law, acceleration_rad_s2
        self._shaft.announce(law, sent_ns)
        if not self._is_stepping:
            self._step()

    def stop(self) -> None:
        self._law = LIMP

    def _step(self) -> None:
        self._is_stepping = False
        if self._law == LIMP:
            return
        distance, change = self._law.position - self._target, self._acceleration * _STEP_S
        if abs(distance) <= 4 * change * _STEP_S and abs(self._speed) <= 4 * change:
            self._target, self._speed = self._law.position, 0.0
        else:
            # The highest speed from which it can still stop at the goal.
            most = max(math.sqrt(2 * self._acceleration * abs(distance)) - change, 0)
            self._speed += min(max(math.copysign(most, distance) - self._speed, -change), change)
            self._target += self._speed * _STEP_S
            self._is_stepping = True
            self._clock.call_at(self._clock.now_ns() + to_ns(_STEP_S), self._step)
        self._shaft.steer(self._law._replace(position=self._target))

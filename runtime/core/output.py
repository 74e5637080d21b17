"""The one way to the motors: every command is limited here, and has a fallback ready."""

import math
from collections.abc import Callable

import numpy as np

from reflexarc.runtime.clock import NS_PER_MS, Instant
from reflexarc.runtime.core.fallback import FallbackMaker
from reflexarc.runtime.core.limits import Limiter
from reflexarc.runtime.core.messages import Fallback, Output
from reflexarc.runtime.core.postures import Postures
from reflexarc.runtime.core.speed import SpeedGovernor
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import DriveOrder, JointCommand, Problem, RobotState
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.rates import Rates

_RENEW_FALLBACK_NS = 10 * NS_PER_MS


class MotorOutput:
    def __init__(
        self,
        robot: Robot,
        state: RobotState,
        now: Instant,
        postures: Postures,
        rates: Rates,
        tally: Tally,
        emit: Callable[[Output], None],
    ) -> None:
        self._state, self._now, self._postures, self._emit = state, now, postures, emit
        self._names, self._stop = list(robot.joints), robot.safety.stop
        self.governor = SpeedGovernor(robot, state, postures.stop_kd, rates)
        self.limiter = Limiter(robot, state, tally, self.governor)
        self._fallbacks = FallbackMaker(robot, state)
        count = len(self._names)
        self.requested, self.applied, self._would_stop = (JointCommand(count) for _ in range(3))
        self._flat = self.requested.values.reshape(-1)
        self.energised = False  # whether commands are going out
        self.sent_ns = self._renewed_ns = 0
        self._switched_on = self._found_holding = self._stopped = self._is_first = False
        self._untouched = True  # any drive that is on was left so by an earlier runtime

    def stale(self, max_age_ns: int) -> Problem | None:
        age_ns = self._now.ns - self.sent_ns
        if not self.energised or age_ns <= max_age_ns:
            return None
        return Problem(
            "late_loop", "loop", f"the loop sent no command for {age_ns / NS_PER_MS:.0f} ms"
        )

    def non_finite(self) -> Problem | None:
        if math.isfinite(sum(self._flat.tolist())):
            return None
        field, joint = np.argwhere(~np.isfinite(self.requested.values))[0]
        name, what = self._names[joint], JointCommand.FIELDS[field]
        return Problem("non_finite", name, f"the {what} to send to {name} is not finite")

    @property
    def has_torque(self) -> bool:
        """Ours, or that of motors found holding. Drives that were only just enabled have none."""
        if self._switched_on:
            return self.energised or self._found_holding
        return self._untouched and bool(self._state.enabled.any())

    def enable(self) -> None:
        self._found_holding, self._switched_on = self.has_torque, True
        # Others may be holding. Those that join them start limp, whatever they were last told.
        np.copyto(self.requested.effort, 0, where=self._state.enabled == 0)
        self._emit(DriveOrder.ENABLE)

    def energise(self, stopped: bool = False) -> None:
        """`requested` holds a measured pose, which the limits must not move. No torque begins
        before the guardian knows how to end it.
        """
        self.energised = self._switched_on = self._is_first = True
        self._stopped = stopped
        self.limiter.widen_travel(self.requested)
        self.governor.start_from(self.requested)
        if not stopped:
            self._renew_fallback()

    def send(self) -> None:
        self.applied.only_holds, self._is_first = self._stopped or self._is_first, False
        self.limiter.apply(self.requested, self.applied)
        self.sent_ns = self._now.ns
        self._emit(self.applied.copy())

    def stop(self) -> None:
        """Torque that is there takes the stop behaviour. Where there is none, none begins."""
        if not self.has_torque or self._stop == "release":
            if self.has_torque or self._switched_on:
                self.switch_off()
        # Motors found holding already do what a hold asks, and their poses may not be known yet.
        elif self._switched_on or self._stop == "damp":
            self.take_over_stopped()
            self.send()

    def take_over_stopped(self) -> None:
        """Command the stop behaviour to the drives that are on, and enable no other."""
        if not self._stopped:  # holding afresh would let a load sag a second time
            self._postures.stopped(self.requested, self.requested)
        self.energise(stopped=True)

    def switch_off(self) -> None:
        self.energised = self._switched_on = self._stopped = self._untouched = False
        self.requested.values.fill(0)
        self.applied.values.fill(0)
        self._emit(DriveOrder.DISABLE)
        self._renew_fallback()  # in case those frames are lost

    def review(self) -> None:
        """Keep the fallback up to date with the robot's state."""
        if self._switched_on:
            if self._now.ns - self._renewed_ns >= _RENEW_FALLBACK_NS:
                self._renew_fallback()
        elif not self._state.enabled.any() and self._fallbacks.forget():
            self._emit(Fallback())  # only now that the drives confirm that they are off

    def shut_down(self) -> None:
        if self._switched_on:
            self._renew_fallback()
        self._fallbacks.forget()
        self.energised = self._switched_on = self._untouched = False

    def _renew_fallback(self) -> None:
        self._renewed_ns = self._now.ns
        stop = self.requested
        if not self._stopped:
            stop = self._postures.stopped(self._would_stop, self.requested)
        if fallback := self._fallbacks.renew(self._stop if self.has_torque else "release", stop):
            self._emit(fallback)

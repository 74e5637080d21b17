"""The only holder of the handle that writes to motors. All that passes is limited first."""

import math

import numpy as np

from reflexarc.runtime.clock import NS_PER_MS, Clock
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Backend, JointCommand, Problem, RobotState
from reflexarc.runtime.safety.last_words import LastWords
from reflexarc.runtime.safety.limits import Limiter
from reflexarc.runtime.safety.postures import Postures
from reflexarc.runtime.safety.speed import SpeedGovernor
from reflexarc.runtime.safety.timeouts import Timeouts
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.rates import Rates

_REFRESH_WORDS_NS = 10 * NS_PER_MS


class Gate:
    def __init__(
        self,
        robot: Robot,
        state: RobotState,
        backend: Backend,
        clock: Clock,
        postures: Postures,
        rates: Rates,
        timeouts: Timeouts,
        tally: Tally,
    ) -> None:
        self._state, self._backend, self._clock = state, backend, clock
        self._postures, self._timeouts = postures, timeouts
        self._names, self._stop = list(robot.joints), robot.safety.stop
        self.receive, self.use_spare_time = backend.receive, backend.use_spare_time
        self.governor = SpeedGovernor(robot, state, postures.stop_kd, rates)
        self.limiter = Limiter(robot, state, tally, self.governor)
        self.last_words = LastWords(robot, state, backend, clock)
        count = len(self._names)
        self.requested, self.applied, self._would_stop = (JointCommand(count) for _ in range(3))
        self._flat = self.requested.values.reshape(-1)
        self.energised = False  # whether commands are going out
        self.sent_ns = self._refreshed_ns = 0
        self._switched_on = self._found_holding = self._stopped = self._is_first = False
        self._untouched = True  # any drive that is on was left so by an earlier runtime

    def request(self, poll: bool) -> int:
        """Asking for state may repeat the last command, so check `stale` first."""
        return self._backend.request(poll)

    def stale(self) -> Problem | None:
        age_ns = self._clock.now_ns() - self.sent_ns
        if not self.energised or age_ns <= self._timeouts.action_ns:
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
        self._backend.enable()

    def energise(self, stopped: bool = False) -> None:
        """`requested` holds a measured pose, which the limits must not move. No torque begins
        before the guardian knows how to end it.
        """
        self.energised = self._switched_on = self._is_first = True
        self._stopped = stopped
        self.limiter.widen_travel(self.requested)
        self.governor.start_from(self.requested)
        if not stopped:
            self._refresh_last_words()

    def send(self) -> int:
        """Returns when the command will have arrived."""
        self.applied.only_holds, self._is_first = self._stopped or self._is_first, False
        self.limiter.apply(self.requested, self.applied)
        self.sent_ns = self._clock.now_ns()
        return self._backend.send(self.applied)

    def rehearse(self) -> None:
        self.non_finite()
        self.limiter.offenders(self.requested, self.governor)
        self._backend.rehearse(self.applied)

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
        self._backend.disable()
        self._refresh_last_words()  # in case those frames are lost

    def clear_faults(self) -> None:
        self._backend.clear_faults()

    def origins(self) -> dict[str, str]:
        return self._backend.origins()

    def progress(self) -> None:
        """Feed the guardian, and keep its stop up to date with the robot's state."""
        self.last_words.feed()
        if self._switched_on:
            if self._clock.now_ns() - self._refreshed_ns >= _REFRESH_WORDS_NS:
                self._refresh_last_words()
        elif self.last_words.words and not self._state.enabled.any():
            self.last_words.withdraw()  # only now that the drives confirm that they are off

    def leave(self) -> None:
        """At the loop's end, it says the last words itself, and relieves the guardian."""
        if self._switched_on:
            self._refresh_last_words()
        self.last_words.say()
        self.energised = self._switched_on = self._untouched = False

    def _refresh_last_words(self) -> None:
        self._refreshed_ns = self._clock.now_ns()
        stop = self.requested
        if not self._stopped:
            stop = self._postures.stopped(self._would_stop, self.requested)
        self.last_words.prepare(self._stop if self.has_torque else "release", stop)

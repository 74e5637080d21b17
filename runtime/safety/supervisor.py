"""The state machine: it takes orders and findings, and decides what goes through the gate.

idle -> arming -> holding -> running -> parking -> idle
any state -> fault, until cleared
"""

import enum
from collections.abc import Callable, Iterator

import numpy as np

from reflexarc.runtime.clock import NS_PER_S, Clock, Instant
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.hal import Backend, JointCommand, Problem
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.safety.gate import Gate
from reflexarc.runtime.safety.motions import Motions
from reflexarc.runtime.safety.postures import Postures
from reflexarc.runtime.safety.starting import against_starting, too_tilted
from reflexarc.runtime.safety.timeouts import timeouts_for
from reflexarc.runtime.safety.watch import Watch
from reflexarc.runtime.safety.wear import Level
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.pacer import Pacer

_NOT_YET = Problem("starting", "loop", "the devices are being read. Try again.")
_NO_GUARDIAN = Problem("guardian", "guardian", "the guardian process is gone. Restart the runtime.")
_NEEDS_SUPPORT = Problem(
    "needs_support",
    "operator",
    "the robot cannot lie down, so it stays up. Hold it or hang it up, then `reflexarc release`.",
)
_ALARM_EVERY_NS = 5 * NS_PER_S


class Mode(enum.StrEnum):
    IDLE = "idle"
    ARMING = "arming"
    HOLDING = "holding"
    RUNNING = "running"
    PARKING = "parking"
    FAULT = "fault"


class Supervisor:
    """Each tick calls `request`, `check`, `act` and `review`. Orders come between ticks."""

    def __init__(
        self,
        repertoire: Repertoire,
        backend: Backend,
        clock: Clock,
        pacer: Pacer,
        play: Callable[[JointCommand], None],
        tally: Tally,
        report: Callable[..., None],
    ) -> None:
        robot, state, self._repertoire = repertoire.robot, repertoire.state, repertoire
        self._clock, self._tally, self._report = clock, tally, report
        self._state, self._settings = state, robot.safety
        self._pacer, budget = pacer, pacer.budget
        longest_tick_ns = budget.calm.slots * budget.rates.bus_ns
        self.timeouts = timeouts = timeouts_for(robot, budget.rates.safety_ns, longest_tick_ns)
        postures = Postures(robot, repertoire.policies, state)
        self.max_kp, self.max_kd = np.max([(g.max_kp, g.max_kd) for g in postures.gains], axis=0)
        for gains in postures.gains:
            backend.prepare(gains)
        self.gate = gate = Gate(
            robot, state, backend, clock, postures, budget.rates, timeouts, tally
        )
        self.watch = Watch(
            repertoire,
            gate.requested,
            gate.applied,
            self.max_kp,
            pacer.schedule,
            timeouts,
            tally,
            self.warn,
        )
        self.acting = Instant()  # when the present command was made
        self._motions = Motions(repertoire, self.gate, postures, self.acting, self.trip, play)
        budget.check_sensors({n: timeouts.sensors[n].usual_ns for n in self.watch.sensors})

        self.mode = Mode.IDLE
        self.fault: Problem | None = None
        self.problem: Problem | None = _NOT_YET  # what stands against arming
        self.uses_policy = False
        self.awaits_support = False  # in a park, until the operator's `release`
        self.reviewed_ns = self._asked_ns = 0
        self._needs_support, self._is_sinking = robot.needs_support, False
        self._unusable: Problem | None = _NOT_YET  # what is wrong with this tick's state
        self._activity: Iterator[None] = iter(())

    @property
    def is_armed(self) -> bool:
        return self.mode is not Mode.IDLE and self.mode is not Mode.FAULT

    @property
    def in_control(self) -> bool:
        """Armed, and commanding every joint."""
        return self._motions.has_hold

    # The tick

    def request(self, poll: bool) -> int:
        self._refuse_stale()
        self._asked_ns = self._clock.now_ns()
        return self.gate.request(poll)

    def rehearse(self) -> None:
        self.watch.rehearse(self._clock.now_ns())
        self.gate.rehearse()

    def check(self, now_ns: int) -> None:
        """Run the guards on the state that the gate has received."""
        # If the loop has stalled since it asked, that time is no device's fault.
        heard_by_ns = min(now_ns, self._asked_ns + self.timeouts.period_ns // 2)
        self._unusable = problem = self.watch.check(heard_by_ns, self._motions.has_hold)
        if problem and not self.fault and (self.is_armed or problem.code == "estop"):
            self.trip(problem)
        elif self.fault and not self.gate.energised:
            self.gate.stop()  # for motors found holding that had not been heard at the fault

    def act(self) -> int:
        """Limit and send this tick's command. Returns when it will have arrived, or 0."""
        self.acting.ns = self._clock.now_ns()
        self._refuse_stale()
        next(self._activity, None)
        if not self.gate.energised:
            return 0
        if problem := self.gate.non_finite():
            self.trip(problem)
            return 0
        return self.gate.send()

    def review(self, patience_ns: int = 0) -> None:
        """The work that can wait until the command has gone, and until so long after the last."""
        now_ns, watch, guardian = self._clock.now_ns(), self.watch, self.gate.last_words.guardian
        if now_ns - self.reviewed_ns < patience_ns:
            self.gate.last_words.feed()
            return
        self.reviewed_ns = now_ns
        self.gate.progress()
        watch.review(now_ns, self._pacer.plan.polls)
        unguarded = _NO_GUARDIAN if guardian and not guardian.is_alive(now_ns) else None
        if watch.trend and self.is_armed:
            self.trip(watch.trend)
        elif reason := watch.wear.at(Level.PARK) or unguarded:
            self.park_because(reason)
            self._motions.is_hurried |= self.mode is Mode.PARKING and bool(
                watch.wear.at(Level.URGENT)
            )
        if reason := watch.wear.at(Level.CRITICAL if self._needs_support else Level.PARK):
            self.sink_because(reason)
        if not self.is_armed:
            problem = self._unusable or unguarded or watch.against_arming()
            self._note_readiness(problem or self._pacer.against_arming())
        elif self.mode is Mode.PARKING:
            self._note_wait_for_support()

    def _note_readiness(self, problem: Problem | None) -> None:
        if (problem and problem[:2]) != (self.problem and self.problem[:2]):
            self._report("readiness", waiting_for=problem and problem.message)
        self.problem = problem

    def _note_wait_for_support(self) -> None:
        self._note_readiness(_NEEDS_SUPPORT if self.awaits_support else None)

    def _refuse_stale(self) -> None:
        if problem := self.gate.stale():
            self.trip(problem)

    # Orders

    def arm(self) -> None:
        self._require("arm", Mode.IDLE)
        self._require_no("arm", self.problem)
        if self._settings.hold == "policy":
            self._require_no("arm", against_starting(self._repertoire.chosen))
        self.watch.overruns.forget()
        self._enter(Mode.ARMING, self._arming())

    def start(self) -> None:
        self._require("start", Mode.HOLDING)
        if not self.uses_policy:
            self._require_no("start", self._against_taking_over(self._repertoire.chosen))
        self._enter(Mode.RUNNING, self._motions.follow_policy())

    def switch(self, incoming: Pipeline) -> None:
        """Agree to another policy, which the caller then chooses. An idle robot stays idle."""
        self._require("switch", Mode.IDLE, Mode.HOLDING, Mode.RUNNING)
        order = f"switch to {incoming.policy.name}"
        if self.mode is Mode.IDLE:
            self.problem = _NOT_YET  # the guards have not seen it with the new policy's tilt
            return
        if self._repertoire.outgoing:
            raise RefusedError(f"cannot {order}: the last switch is still blending. Try again.")
        self._require_no(order, too_tilted(incoming, self._repertoire.permitted_tilt_rad(incoming)))
        if self.uses_policy:
            self._require_no(order, self._against_taking_over(incoming))
            self._motions.hold_unlisted_for(incoming)
        else:
            self._enter(Mode.ARMING, self._settling())

    def park(self) -> None:
        """Come to rest gently, then switch off."""
        if self.mode is Mode.PARKING or (self.mode is Mode.IDLE and not self._holds_a_load()):
            return
        self._require("park", Mode.IDLE, Mode.ARMING, Mode.HOLDING, Mode.RUNNING)
        self._require_no("park", self._unusable)
        if self.mode is Mode.ARMING and not self.gate.has_torque:
            self.gate.switch_off()
            self._enter(Mode.IDLE)
        else:
            self._enter(Mode.PARKING, self._parking())
            self.awaits_support = self._needs_support
            self._note_wait_for_support()

    def stop(self) -> None:
        self.trip(Problem("stop", "operator", "the operator ordered a stop"))

    def clear(self) -> None:
        """Leave a fault for idle. A robot whose stop behaviour is to hold goes on holding."""
        self._require("clear", Mode.FAULT, Mode.IDLE)  # an idle drive can latch a fault too
        self._require_no("clear", self.watch.estop())
        if self.gate.energised and self._settings.stop != "hold":
            self.gate.switch_off()
        self.gate.clear_faults()
        self.fault = None
        self._enter(Mode.IDLE)

    def release(self) -> None:
        """The operator supports the robot. A park that waits for that goes on. Otherwise every
        drive is switched off at once, whatever it holds.
        """
        if self.awaits_support:
            self.awaits_support = False
            self._note_wait_for_support()
            return
        self._require("release", Mode.IDLE, Mode.FAULT)
        self._activity, self._is_sinking = iter(()), False
        self.gate.switch_off()
        self._unusable = self.problem = _NOT_YET

    def _against_taking_over(self, pipeline: Pipeline) -> Problem | None:
        return against_starting(pipeline) or self._motions.far_from_default(pipeline)

    def _holds_a_load(self) -> bool:
        """If every drive has dropped out, there is nothing to lower, and none may be enabled."""
        return self.gate.has_torque and bool(self._state.enabled.any())

    def _require(self, order: str, *modes: Mode) -> None:
        if self.mode in modes:
            return
        if self.fault:
            raise RefusedError(f"cannot {order} in a fault ({self.fault.message}). Clear it first.")
        raise RefusedError(f"cannot {order}: the state is {self.mode}, not {' or '.join(modes)}")

    def _require_no(self, order: str, problem: Problem | None) -> None:
        if problem:
            raise RefusedError(f"cannot {order}: {problem.message}")

    # Interventions, from the mildest

    def warn(self, problem: Problem) -> None:
        self._tally.add(f"{problem.code}_warning", problem.subject)
        self._report("warning", **problem._asdict())

    def park_because(self, problem: Problem) -> None:
        if self.is_armed and self.mode is not Mode.PARKING:
            self._report("fault", **problem._asdict(), response="park")
            self.park()

    def sink_because(self, problem: Problem) -> None:
        """A robot that waits for its operator with torque on can wait no longer."""
        is_holding = not self.is_armed and self._settings.stop == "hold" and self._holds_a_load()
        if self._is_sinking or not (self.awaits_support or is_holding):
            return
        if self._settings.stop == "hold":
            self.trip(problem)
        self._report("fault", **problem._asdict(), response="sink")
        self._activity = self._motions.give_way() if self.fault else self._sinking()
        self._is_sinking = True
        self.uses_policy = self.awaits_support = False

    def trip(self, problem: Problem) -> None:
        """Latch a fault and begin the stop behaviour now. The first fault is the one kept."""
        if self.fault:
            return
        self.fault = problem
        self.gate.stop()
        self._report("fault", **problem._asdict(), response=self._settings.stop)
        self._enter(Mode.FAULT)

    def close(self) -> None:
        """For when the loop ends, however it ends. Only a hold outlasts it."""
        if self.is_armed:
            self.trip(Problem("exit", "loop", "the loop ended while the robot was armed"))
        self.gate.leave()

    # Modes

    def _enter(self, mode: Mode, activity: Iterator[None] | None = None) -> None:
        self.uses_policy = (
            mode is Mode.RUNNING
            or (mode is Mode.HOLDING and self._settings.hold == "policy")
            or (mode is Mode.PARKING and self.uses_policy)
        )
        self.mode, self._activity = mode, activity or iter(())
        self.awaits_support = self._is_sinking = self._motions.is_hurried = False
        if not self.is_armed:
            self._motions.has_hold = False
            self._unusable = self.problem = _NOT_YET  # the drives have just been told something new
        self._report("mode", mode=mode.value)

    def take_up(self, mode: Mode, fault: Problem | None) -> None:
        """Only for a replay, which has no motors: be in a lasting mode, as its recording was."""
        self._enter(mode)
        self._activity = self._motions.follow_policy() if self.uses_policy else iter(())
        self._motions.has_hold, self.fault = self.is_armed, fault
        self._unusable = self.problem = None

    def _arming(self) -> Iterator[None]:
        yield from self._motions.take_hold()
        yield from self._settling()

    def _settling(self) -> Iterator[None]:
        yield from self._motions.go_to_default()
        balances = self._settings.hold == "policy"
        self._enter(Mode.HOLDING, self._motions.follow_policy() if balances else None)

    def _parking(self) -> Iterator[None]:
        if self.uses_policy:
            yield from self._motions.settle()
        if not self._motions.has_hold:
            yield from self._motions.take_hold()
        yield from self._awaiting_support()
        self.uses_policy = False
        yield from self._motions.lie_down()
        self.gate.switch_off()
        self._enter(Mode.IDLE)

    def _awaiting_support(self) -> Iterator[None]:
        """It stays up as it was: by its policy, or holding its last pose."""
        alarm_ns, balancing = 0, self._motions.follow_policy() if self.uses_policy else iter(())
        while self.awaits_support:
            if self.acting.ns >= alarm_ns:
                alarm_ns = self.acting.ns + _ALARM_EVERY_NS
                self.warn(_NEEDS_SUPPORT)
            yield next(balancing, None)

    def _sinking(self) -> Iterator[None]:
        yield from self._motions.sink()
        self.gate.switch_off()
        self._enter(Mode.IDLE)

"""The control loop. It cannot tell which world it is in."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import nan
from typing import Any

from reflexarc.runtime.cast import Cast, Role
from reflexarc.runtime.clock import NS_PER_S, Clock
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.files.command import Values
from reflexarc.runtime.hal import Backend, JointCommand, Moment
from reflexarc.runtime.operator_input import OperatorInput
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.player import Player
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.safety.supervisor import Supervisor
from reflexarc.runtime.statistics import Histogram, Tally
from reflexarc.runtime.timing.budget import Budget
from reflexarc.runtime.timing.pacer import Pacer
from reflexarc.runtime.timing.stages import STAGES, StageHistograms

ORDERS = ("arm", "start", "park", "stop", "clear", "release")
Event = dict[str, Any]


class Loop:
    def __init__(
        self,
        repertoire: Repertoire,
        backend: Backend,
        clock: Clock,
        tally: Tally,
        make_pacer: Callable[[Clock, Budget], Pacer] = Pacer,
    ) -> None:
        self.repertoire, self.clock, self.tally = repertoire, clock, tally
        self.started_ns = clock.now_ns()
        self.operators: list[Callable[[], None]] = []  # may give orders, at the start of a tick
        self.listeners: list[Callable[[], None]] = []  # run after the send; must not block
        self.witnesses: list[Callable[[Event], None]] = []  # told of each event as it happens
        self.events: list[Event] = []  # this tick's
        self.faults: deque[Event] = deque(maxlen=100)

        pipelines = repertoire.pipelines.values()
        times_ns = sorted(pipeline.measure_ns(clock) for pipeline in pipelines)
        inference_ns = sum(times_ns[-2:])  # two run during a switch
        self.budget = budget = Budget(
            repertoire.robot, repertoire.fastest.policy, backend.traffic(), inference_ns
        )
        self.pacer = make_pacer(clock, budget)
        self.schedule = self.pacer.schedule
        self.safety = safety = Supervisor(
            repertoire, backend, clock, self.pacer, self._play, tally, self.report
        )
        roles = [
            Role(pipeline, budget, safety.timeouts.action_ns, clock, tally, safety.warn)
            for pipeline in pipelines
        ]
        self.cast = Cast(repertoire, roles, safety.acting)

        self.tick_ns = self.asked_ns = self.received_ns = self.started_ns
        self.latency_ns = nan
        self.latency = Histogram()
        self.sensor_ages = {name: Histogram() for name in self.safety.watch.sensors}
        self.stage_ns: tuple[float, ...] = (nan,) * len(STAGES)
        self.stages = StageHistograms()

    @property
    def pipeline(self) -> Pipeline:
        """The chosen policy's, as are `player` and `input`."""
        return self.cast.chosen.pipeline

    @property
    def player(self) -> Player:
        return self.cast.chosen.player

    @property
    def input(self) -> OperatorInput:
        return self.cast.chosen.input

    def tick(self) -> None:
        pacer, safety, cast, now = self.pacer, self.safety, self.cast, self.clock.now_ns
        pacer.aim(safety.in_control)
        steps = safety.uses_policy and cast.steps_by(self.schedule.slot)
        late_ns = pacer.wait(steps, safety.gate.use_spare_time, self._rehearse)
        self.tick_ns = now()
        for operate in self.operators:
            operate()

        plan, asked_ns = pacer.plan, now()
        polled_ns, sample_ns = self._sense(steps, asked_ns)
        received_ns = now()
        safety.check(received_ns)
        checked_ns = now()
        self._step_policy(sample_ns or received_ns)
        decided_ns = released_ns = now()
        if plan.holds and safety.in_control:
            pacer.hold(polled_ns)
            released_ns = now()
        delivered_ns = safety.act()
        sent_ns = now()

        pacer.guards.add(checked_ns - received_ns)
        if delivered_ns:  # commands are half an exchange
            pacer.sending.add(max(delivered_ns - self.budget.exchange_ns // 2 - released_ns, 0))
        self._measure_latency(delivered_ns)
        step_is_next = cast.is_on and cast.steps_by(self.schedule.slot + 1)
        safety.review(pacer.review_patience_ns(steps or step_is_next, sent_ns))
        self.asked_ns, self.received_ns = asked_ns, received_ns
        self.stage_ns = (
            late_ns,
            received_ns - asked_ns,
            checked_ns - received_ns,
            decided_ns - checked_ns if cast.chosen.player.observed else nan,
            released_ns - decided_ns if plan.holds else nan,
            sent_ns - released_ns if delivered_ns else nan,
            now() - sent_ns,
        )
        self.stages.add(self.stage_ns)
        for listen in self.listeners:
            listen()
        self.events.clear()

    def order(self, name: str) -> None:
        """Carry out one of `ORDERS`, or raise `RefusedError` with the reason."""
        with self._reporting(name):
            getattr(self.safety, name)()

    def switch(self, name: str) -> None:
        """Choose another of the policies, or raise `RefusedError` with the reason."""
        incoming = self.repertoire.named(name)
        if incoming is self.pipeline:
            return
        with self._reporting("switch", name=name):
            self.safety.switch(incoming)
        requested = self.safety.gate.requested
        self.cast.switch(name, self.schedule.slot, self.pacer.plan.lag_slots, requested)
        self.report("policy", name=name)

    def set_commands(self, commands: dict[str, Values], expires: bool, age_ns: int = 0) -> None:
        """For each policy, by its name."""
        for name, values in commands.items():
            self.cast.roles[name].input.set_command(values, expires, age_ns)

    @contextmanager
    def _reporting(self, order: str, **details: str) -> Iterator[None]:
        self.report("order", order=order, **details)
        try:
            yield
        except RefusedError as error:
            self.report("refused", order=order, reason=str(error))
            raise

    def event(self, kind: str, **details: Any) -> Event:
        time_s = round((self.clock.now_ns() - self.started_ns) / NS_PER_S, 6)
        return {"event": kind, "time_s": time_s, **details}

    def report(self, kind: str, **details: Any) -> None:
        self.events.append(event := self.event(kind, **details))
        for witness in self.witnesses:
            witness(event)
        if kind == "fault":
            self.faults.append({"time_s": event["time_s"], **details})

    def _sense(self, steps: bool, now_ns: int) -> tuple[int, int | None]:
        """Returns when the request left and, under a held delay, the time that the state is of."""
        pacer, gate = self.pacer, self.safety.gate
        plan = pacer.sensing_plan(now_ns - gate.sent_ns)
        polled_ns = self.safety.request(plan.polls) or now_ns
        pacer.while_the_bus_is_busy(self._rehearse)
        sample_ns = moment = None
        if plan.holds:
            sample_ns = pacer.sample_time_ns(polled_ns if plan.polls else gate.sent_ns)
            moment = Moment(sample_ns, polled_ns + plan.settle_ns)
        waits = steps or plan.polls or not self.budget.rates.can_miss_a_reply
        deadline_ns = polled_ns + plan.listen_ns if waits else 0
        answered_ns = gate.receive(deadline_ns, moment)
        if plan.polls:
            pacer.round_trip.add(max(answered_ns - polled_ns, 0))
        return polled_ns, sample_ns

    def _rehearse(self) -> None:
        self.cast.chosen.understudy.rehearse()
        self.safety.rehearse()

    def _step_policy(self, time_ns: int) -> None:
        safety, lag_slots = self.safety, self.pacer.plan.lag_slots
        if not safety.uses_policy:
            self.cast.rest()
        elif problem := self.cast.advance(safety.mode, self.schedule.slot, lag_slots, time_ns):
            safety.trip(problem)

    def _play(self, out: JointCommand) -> None:
        self.cast.write(out)

    def _measure_latency(self, delivered_ns: int) -> None:
        playback = self.cast.chosen.playback
        origin, playback.began, self.latency_ns = playback.began, None, nan
        if origin and delivered_ns:
            self.latency_ns = delivered_ns - min(origin.joint_time_ns)
            self.latency.add(self.latency_ns)
            if self.pacer.missed_the_delay(self.latency_ns, origin.dropped_steps):
                self.tally.add("missed_delay", "policy")
            for name, ages in self.sensor_ages.items():
                ages.add(delivered_ns - origin.sensor_time_ns[name])

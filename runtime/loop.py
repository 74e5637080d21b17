"""The control loop: all the waiting and all the I/O around the core and a controller.

It cannot tell which world it is in.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from reflexarc.runtime.clock import NS_PER_S, Clock
from reflexarc.runtime.controller import Controller, ControlTick, LoopContext
from reflexarc.runtime.core.core import Core
from reflexarc.runtime.core.messages import Fallback, LoopHealth
from reflexarc.runtime.core.timeouts import timeouts_for
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.guardian.link import Guardian
from reflexarc.runtime.guardian.stop_frames import StopFrames
from reflexarc.runtime.hal import Backend, DriveOrder, JointCommand, Problem, SampleTime
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.budget import Budget
from reflexarc.runtime.timing.meter import Meter, TickRecord
from reflexarc.runtime.timing.pacer import Pacer

Event = dict[str, Any]


def make_core(controller: Controller, budget: Budget, clock: Clock, tally: Tally) -> Core:
    """Make the core for a controller, and attach the controller to it."""
    robot, rates, specs = controller.robot, budget.rates, list(controller.specs.values())
    timeouts = timeouts_for(robot, rates.safety_ns, budget.idle.slots * rates.bus_ns)
    core = Core(robot, controller.state, specs, controller.sensors_used, rates, timeouts, tally)
    controller.attach(LoopContext(clock, budget, timeouts.action_ns, core.held, tally, core.warn))
    return core


def step_controller(core: Core, controller: Controller, tick: ControlTick, now_ns: int) -> None:
    if not core.is_controlled:
        controller.rest()
    elif problem := controller.step(tick):
        core.intervene(now_ns, problem)
    core.note_blend(controller.is_blending)


class Loop:
    def __init__(
        self, controller: Controller, backend: Backend, clock: Clock, tally: Tally
    ) -> None:
        self.controller, self._backend, self.clock, self.tally = controller, backend, clock, tally
        self.robot, self.state = controller.robot, controller.state
        self.started_ns = self.tick_ns = self.reviewed_ns = clock.now_ns()
        self.before_tick: list[Callable[[], None]] = []  # these may give orders
        self.after_tick: list[Callable[[], None]] = []  # these must not block
        self.on_event: list[Callable[[Event], None]] = []
        self.events: list[Event] = []  # this tick's
        self.faults: deque[Event] = deque(maxlen=100)

        step_ns = controller.measure_step_ns(clock)
        self.budget = budget = Budget(self.robot, controller.fastest, backend.traffic, step_ns)
        self.core = core = make_core(controller, budget, clock, tally)
        for gains in core.gains:
            backend.prepare(gains)
        budget.check_sensors({n: core.timeouts.sensors[n].usual_ns for n in core.guards.sensors})
        self.pacer = Pacer(budget)
        self.schedule = self.pacer.schedule
        self.meter = Meter(self.pacer, core.guards.sensors, tally)
        self.stop_frames = StopFrames(backend.ports, clock)

    def tick(self) -> None:
        core, record = self.core, TickRecord()
        self._wait_for_slot(record)
        for give_orders in self.before_tick:
            give_orders()

        self._sense(record)
        core.guard(record.received_ns)
        self._send_outputs()  # a stop, if a guard has found a fault
        command = self._control(record)
        core.limit(record.acted_ns, command)
        record.delivered_ns = self._send_outputs()

        self._review(record)
        self.meter.add(record)
        for listen in self.after_tick:
            listen()
        self.events.clear()

    def _wait_for_slot(self, record: TickRecord) -> None:
        core, clock = self.core, self.clock
        self.pacer.choose_slot(clock.now_ns(), core.is_commanding)
        record.is_step_due = core.is_controlled and self.controller.is_due(self.schedule.slot)
        wake_ns = self.pacer.wake_time_ns(record.is_step_due)
        self._backend.use_spare_time(wake_ns)
        clock.sleep_until(wake_ns)
        self.tick_ns = clock.now_ns()
        self.schedule.begin(self.tick_ns)
        record.late_ns = self.tick_ns - wake_ns

    def _sense(self, record: TickRecord) -> None:
        """Fill the state. Asking may repeat the last command, so the core first sees its age."""
        pacer, output, backend = self.pacer, self.core.output, self._backend
        record.asked_ns = asked_ns = self.clock.now_ns()
        layout = pacer.sensing_layout(asked_ns - output.sent_ns)
        self.core.begin_tick(asked_ns)
        self._send_outputs()
        record.polled_ns = polled_ns = backend.request(layout.polls) or asked_ns
        moment = None
        if layout.holds_delay:
            sample_ns = pacer.sample_time_ns(polled_ns if layout.polls else output.sent_ns)
            moment = SampleTime(sample_ns, polled_ns + layout.settle_ns)
        waits = record.is_step_due or layout.polls or not self.budget.rates.can_miss_a_reply
        answered_ns = backend.receive(polled_ns + layout.listen_ns if waits else 0, moment)
        if layout.polls:
            pacer.round_trip.add(max(answered_ns - polled_ns, 0))
        record.received_ns = self.clock.now_ns()
        record.sample_ns = moment.sample_ns if moment else record.received_ns

    def _control(self, record: TickRecord) -> JointCommand | None:
        """The controller's command, at the time to send it. None while it does not have control."""
        core, controller, layout, now = (
            self.core,
            self.controller,
            self.pacer.layout,
            self.clock.now_ns,
        )
        record.checked_ns = now()
        tick = ControlTick(core.mode, self.schedule.slot, layout.lag_slots, record.sample_ns)
        step_controller(core, controller, tick, record.checked_ns)
        self._send_outputs()
        record.decided_ns, record.has_stepped = now(), controller.has_stepped
        if layout.holds_delay and core.is_commanding:
            self.clock.sleep_until(self.pacer.send_time_ns(record.polled_ns))
        record.acted_ns = now()
        if not core.is_controlled:
            return None
        command = core.requested.copy()
        record.origin = controller.write(record.acted_ns, command)
        return command

    def _review(self, record: TickRecord) -> None:
        """What can wait until the command has gone. A tick that is short of time puts it off."""
        pacer, schedule, controller = self.pacer, self.schedule, self.controller
        record.sent_ns = now_ns = self.clock.now_ns()
        self.stop_frames.feed_guardian()
        is_step_next = controller.is_on and controller.is_due(schedule.slot + 1)
        patience_ns = pacer.review_patience_ns(record.is_step_due or is_step_next, now_ns)
        if now_ns - self.reviewed_ns >= patience_ns:
            self.reviewed_ns = now_ns
            too_slow = None if self.core.is_armed else pacer.against_arming()
            missed = schedule.missed, schedule.missed_ns
            health = LoopHealth(pacer.layout.polls, *missed, self.has_lost_guardian, too_slow)
            self.core.review(now_ns, health)
            self._send_outputs()
        record.ended_ns = self.clock.now_ns()

    def _send_outputs(self) -> int:
        """Carry out what the core has queued. Returns when a command will have arrived, or 0."""
        outputs, delivered_ns = self.core.outputs, 0
        while outputs:
            output = outputs.popleft()
            if isinstance(output, JointCommand):
                self.core.note_sent(self.clock.now_ns())
                delivered_ns = self._backend.send(output)
            elif isinstance(output, DriveOrder):
                self._backend.switch(output)
            elif isinstance(output, Fallback):
                self.stop_frames.prepare(output)
            else:
                self.report(output.kind, **output.details)
        return delivered_ns

    @property
    def guardian(self) -> Guardian | None:
        return self.stop_frames.guardian

    @property
    def has_lost_guardian(self) -> bool:
        return self.guardian is not None and not self.guardian.is_alive(self.clock.now_ns())

    @property
    def origins(self) -> dict[str, str]:
        return self._backend.origins()

    # Between ticks

    def order(self, name: str) -> None:
        """Carry out one of `ORDERS`, or raise `RefusedError` with the reason."""
        with self._reporting(name):
            self.core.order(self.clock.now_ns(), name)

    def switch(self, name: str) -> None:
        """Choose another of the policies, or raise `RefusedError` with the reason."""
        core, controller = self.core, self.controller
        if (incoming := controller.spec_named(name)) is core.spec:
            return
        with self._reporting("switch", name=name):
            core.switch(self.clock.now_ns(), incoming)
        controller.switch(name, self.schedule.slot, self.pacer.layout.lag_slots, core.requested)
        core.note_blend(controller.is_blending)
        self.report("policy", name=name)

    def warn(self, problem: Problem) -> None:
        self.core.warn(problem)
        self._send_outputs()

    def park_because(self, problem: Problem) -> None:
        self.core.intervene(self.clock.now_ns(), problem, "park")
        self._send_outputs()

    def close(self) -> None:
        """Stop the motors. Only a hold outlasts the loop."""
        self.core.shut_down(self.clock.now_ns())
        try:
            self._send_outputs()
        finally:  # a backend that fails must not keep the ready-made stop from the motors
            self.stop_frames.send_now()

    @contextmanager
    def _reporting(self, order: str, **details: str) -> Iterator[None]:
        self.report("order", order=order, **details)
        try:
            yield
        except RefusedError as error:
            self.report("refused", order=order, reason=str(error))
            raise
        self._send_outputs()

    def event(self, kind: str, **details: Any) -> Event:
        time_s = round((self.clock.now_ns() - self.started_ns) / NS_PER_S, 6)
        return {"event": kind, "time_s": time_s, **details}

    def report(self, kind: str, **details: Any) -> None:
        self.events.append(event := self.event(kind, **details))
        for tell in self.on_event:
            tell(event)
        if kind == "fault":
            self.faults.append({"time_s": event["time_s"], **details})

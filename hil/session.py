"""A robot, a policy and a world, put together: the loop, with its helper processes around it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from reflexarc.hil.estimate_error import EstimateError
from reflexarc.hil.faults.host import HostFaults, LoopKilledError, VirtualGuardian
from reflexarc.hil.faults.spec import KINDS, Fault, parse_faults
from reflexarc.hil.helpers import ControlSocket, Helpers
from reflexarc.hil.options import Options
from reflexarc.hil.worlds import Opener, World, open_world
from reflexarc.runtime import realtime
from reflexarc.runtime.cast import Role
from reflexarc.runtime.clock import NS_PER_S, VirtualClock, to_ns
from reflexarc.runtime.control import address
from reflexarc.runtime.drift.files import load_gate
from reflexarc.runtime.drift.link import settings_for
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.calibration_place import calibration_notices
from reflexarc.runtime.files.command import standing_commands
from reflexarc.runtime.files.robot_checks import robot_notices
from reflexarc.runtime.loop import Event, Loop
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.policy.worker import WorkerInference
from reflexarc.runtime.safety.guardian_link import GuardianProcess
from reflexarc.runtime.safety.supervisor import Mode
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.tested_commands import commands_as_tested


def checked_faults(specs: Sequence[str], pipeline: Pipeline, options: Options) -> list[Fault]:
    faults = parse_faults(specs, pipeline.robot)
    for fault in faults:
        if options.on == "hardware":
            raise InputError(
                f"fault '{fault.text}': faults are for sim and wire, never hardware. Use --on wire."
            )
        if options.real:
            raise InputError(
                f"fault '{fault.text}': faults are never for real motors. Drop --real."
            )
        if options.on == "sim" and KINDS[fault.kind].wire_only:
            raise InputError(f"fault '{fault.text}': needs the emulated devices. Use --on wire.")
        if options.duration_s and fault.at_s >= options.duration_s:
            raise InputError(
                f"fault '{fault.text}': would come after the run's end. Raise --duration."
            )
        if fault.kind == "disk_full" and not options.record:
            raise InputError(f"fault '{fault.text}': needs a recording. Add --record.")
    return faults


class Session:
    """Leaving the `with` block stops the motors and ends the helpers, whatever has happened."""

    def __init__(self, pipeline: Pipeline, options: Options, opener: Opener = open_world) -> None:
        self.pipeline, self.options = pipeline, options
        self.notices: list[str] = []
        self.helpers: Helpers | None = None
        self.was_killed = False  # in virtual time, where the world can go on without its loop
        self._is_ticking = False
        self._is_commanded = False  # by a script
        self._due: list[Callable[[], None]] = []
        with ExitStack() as stack:
            self._open(opener, stack)
            self._stack = stack.pop_all()

    def _open(self, opener: Opener, stack: ExitStack) -> None:
        pipeline, options, tally = self.pipeline, self.options, Tally()
        repertoire, listener = Repertoire(pipeline, options.other_policies), None
        excuse = self.notices.append if options.drift_is_optional else None
        drift = settings_for(repertoire, options.baseline, options.gate, excuse)
        gate = load_gate(options.gate) if options.gate and "gate" in drift else None
        tested = commands_as_tested(repertoire, gate)
        self._accepted = tested if options.has_real_motors else repertoire.commands
        if options.socket:  # claimed first: a second runtime must not even open the buses
            listener = stack.enter_context(address.listening(options.socket))
        world = opener(repertoire.fastest, options, tally, stack)
        self.real_joints = world.real_joints
        self.rig, self.loop = world.rig, Loop(repertoire, world.backend, world.clock, tally)
        loop = self.loop
        self.notices += [
            *world.notices,
            *calibration_notices(pipeline.robot),
            *loop.budget.notices(),
            *robot_notices(pipeline.robot),
        ]
        if loop.budget.beside and options.real_time:
            for role in loop.cast.roles.values():
                self._start_worker(role, stack)
        if self.rig:
            gains = loop.safety.max_kp, loop.safety.max_kd
            self.notices += self.rig.fit(*gains, loop.schedule.slot_ns)
        self._host_faults = HostFaults(
            loop, lambda: self.helpers.fill_disk() if self.helpers else None
        )
        loop.operators += [self._do_due, self._host_faults]
        loop.witnesses += [self._tell_monitor, self._note_switch]
        self.estimate_error = EstimateError(loop)
        if any(each.estimator for each in repertoire.pipelines.values()):
            loop.listeners.append(self.estimate_error)
        if after_step := options.after_step:
            loop.listeners.append(lambda: after_step() if loop.player.observed else None)
        if listener or options.record or options.view or options.console or drift:
            control = ControlSocket(listener, self._accepted, tested) if listener else None
            pose = self.rig.pose if self.rig else None
            self.helpers = Helpers(loop, options, pose, control, drift, stack)
            self.notices += self.helpers.notices
        if options.on != "sim":
            self._start_guardian(world, stack)
        if options.real_time:
            timing = pipeline.robot.timing
            self.notices += stack.enter_context(realtime.real_time(timing.core, timing.keep_awake))
            loop.listeners.append(self._collect_garbage)
        for notice in self.notices:
            loop.report("notice", message=notice)
        stack.callback(self.stop_motors)

    def _start_worker(self, role: Role, stack: ExitStack) -> None:
        pipeline, budget = role.pipeline, self.loop.budget
        worker = WorkerInference(pipeline.network, pipeline.model, pipeline.policy.network)
        stack.callback(worker.close)
        worker.helper.wait_until_ready()
        # One that is always busy must not shut out the process that takes a stop order.
        if 2 * budget.inference_ns < budget.rates.policy_ns * pipeline.policy.chunk.renew_after:
            realtime.set_priority(realtime.Rank.INFERENCE, worker.helper.process.pid)
        role.player.inference = worker

    def _start_guardian(self, world: World, stack: ExitStack) -> None:
        gate, timeout_ns = self.loop.safety.gate, self.loop.safety.timeouts.hang_ns
        if isinstance(world.clock, VirtualClock):
            gate.last_words.guardian = VirtualGuardian(
                world.clock, world.backend.write, timeout_ns, self._kill_loop
            )
            return
        gate.last_words.guardian = guardian = GuardianProcess(
            world.backend.descriptors(), timeout_ns
        )
        stack.callback(guardian.close)

    def _collect_garbage(self) -> None:
        if not (self.loop.safety.is_armed or self.loop.safety.gate.energised):
            realtime.collect_garbage()

    def _tell_monitor(self, event: Event) -> None:
        if self.rig and event["event"] in ("order", "mode", "fault", "ended"):
            self.rig.hear(event)

    @property
    def mode(self) -> Mode:
        return Mode.FAULT if self.was_killed else self.loop.safety.mode

    @property
    def time_s(self) -> float:
        return (self.loop.clock.now_ns() - self.loop.started_ns) / NS_PER_S

    def tick(self) -> None:
        loop = self.loop
        if self.was_killed:
            loop.tick_ns = loop.clock.now_ns() + loop.schedule.period_ns
            loop.clock.sleep_until(loop.tick_ns)
            return
        self._is_ticking = True
        try:
            loop.tick()
        except LoopKilledError:
            pass
        finally:
            self._is_ticking = False

    def _kill_loop(self) -> None:
        if not self.was_killed:
            self.was_killed = True
            self._tell_monitor({"event": "ended"})
            self.note_failure(
                "loop_ended", "loop", "the loop died or hung, and its guardian took over"
            )
        if self._is_ticking:
            raise LoopKilledError

    def note_failure(self, code: str, subject: str, message: str) -> None:
        """For the summary: something that went wrong where the loop could not say so itself."""
        failure = {"code": code, "subject": subject, "message": message, "response": "none"}
        self.loop.faults.append({"time_s": round(self.time_s, 6), **failure})

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Tick for so long, or until the condition holds. Returns whether it does."""
        end_ns = self.loop.tick_ns + to_ns(seconds) - self.loop.schedule.period_ns // 2
        while not until():
            if self.loop.tick_ns >= end_ns:
                return False
            self.tick()
        return True

    def at_next_tick(self, action: Callable[[], None]) -> None:
        """Run one tick, with this done at its start. A refusal is raised after the tick."""
        if self.was_killed:
            raise RefusedError("the loop has ended")
        refusals = []

        def attempt() -> None:
            try:
                action()
            except RefusedError as error:
                refusals.append(error)

        self._due.append(attempt)
        self.tick()
        if refusals:
            raise refusals[0]

    def _do_due(self) -> None:
        while self._due:
            self._due.pop(0)()

    def order(self, name: str) -> None:
        self.at_next_tick(lambda: self.loop.order(name))

    def switch(self, policy: str) -> None:
        self.loop.repertoire.named(policy)  # bad input must not end a tick halfway
        self.at_next_tick(lambda: self.loop.switch(policy))

    def set_command(self, values: object) -> None:
        """It stands until it is replaced, as if an operator kept sending it."""
        loop = self.loop
        commands = standing_commands(self._accepted, loop.pipeline.policy.name, values)
        loop.set_commands(commands, expires=False)
        self._is_commanded = True
        self._tell_odometer()

    def _note_switch(self, event: Event) -> None:
        if event["event"] == "policy":
            self._tell_odometer()

    def _tell_odometer(self) -> None:
        policy = self.loop.pipeline.policy
        if self.rig and self._is_commanded:
            names = [command.name for command in policy.commands]
            named = dict(zip(names, self.loop.input.standing.tolist(), strict=True))
            self.rig.want_velocity((named["vx"], named.get("vy", 0.0)) if "vx" in named else None)

    def inject(self, *faults: str | Fault) -> None:
        """Their times count from now."""
        for given in faults:
            for fault in (
                checked_faults([given], self.pipeline, self.options)
                if isinstance(given, str)
                else [given]
            ):
                assert self.rig
                self.rig.inject(fault)
                self._host_faults.schedule(fault)

    def stop_motors(self) -> None:
        if not self.was_killed:
            self._tell_monitor({"event": "ended"})
            self.loop.safety.close()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""One whole run, with the operator played by a script or by a person, and its summary."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from reflexarc.hil.faults.spec import Fault
from reflexarc.hil.options import Options
from reflexarc.hil.session import Session, checked_faults
from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.errors import InputError, RefusedError, suggest
from reflexarc.runtime.files.command import standing_commands
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.safety.supervisor import Mode

DEFAULT_DURATION_S = 10.0
_READY_S, _READY_TICKS = 3.0, 60  # for every device to answer and be set up
_STEADY_S = 0.5  # holding, before the policy starts
_AFTERMATH_S = 1.0  # of the stop behaviour, before a run that faulted ends
_UNSUPPORTED_S = 1.0  # for which a scripted operator leaves a waiting robot to itself
_CONFIRM_S = 0.1  # for the drives to report that they are off
FOREVER_S = 1e9
Switch = tuple[float, str]  # when, and to which policy
Summary = dict[str, Any]
Interruptions = Callable[[], int]  # how many times the run has been asked to end


def run(
    pipeline: Pipeline,
    options: Options,
    command: object = None,
    faults: Sequence[str] = (),
    manual: bool = False,
    interruptions: Interruptions = lambda: 0,
    switches: Sequence[Switch] = (),
) -> Summary:
    """Faults and switches are timed from the policy's start. One interruption parks, and a
    second stops.
    """
    manual = manual or options.has_real_motors
    values = {} if command is None else command
    commands = {p.name: p.commands for p in (pipeline.policy, *options.other_policies)}
    standing_commands(commands, pipeline.policy.name, values)  # refused before anything is opened
    _check_switches(switches, list(commands), options, manual)
    injected = checked_faults(faults, pipeline, options)
    with Session(pipeline, options) as session:
        session.set_command(values)
        operator = _Operator(session, injected, interruptions)
        if manual or session.rig is None:
            operator.stand_by()
        else:
            operator.drive(switches)
        # A person who interrupts a rehearsal is there to support the robot, as on hardware.
        is_attended = manual and interruptions() > 0 and not options.real
        wind_down(session, lambda: interruptions() > 1, is_attended)
        outcome = session.rig.outcome() if session.rig else {}
    return summarize(session, {**outcome, **operator.timing()})


def _check_switches(
    switches: Sequence[Switch], names: list[str], options: Options, manual: bool
) -> None:
    for at_s, name in switches:
        if manual:
            raise InputError("--switch is for scripted runs. Use `reflexarc switch NAME`.")
        if name not in names:
            raise InputError(f"--switch: there is no policy named '{name}'. {suggest(name, names)}")
        if at_s >= (options.duration_s or DEFAULT_DURATION_S):
            raise InputError(f"--switch: {name} would come after the run's end. Raise --duration.")


class _Operator:
    def __init__(self, session: Session, faults: list[Fault], interruptions: Interruptions) -> None:
        self._session, self._loop, self._rig = session, session.loop, session.rig
        self._faults, self._interruptions = faults, interruptions
        self._ran_s = self._wall_s = 0.0
        self._began_s = 0.0, 0.0  # on the loop's clock, and on the wall's

    def _should_end(self) -> bool:
        return bool(self._loop.faults) or self._interruptions() > 0

    def drive(self, switches: Sequence[Switch]) -> None:
        """Arm in the gantry, start the policy, let go."""
        session = self._session
        try:
            if arm_when_ready(session, self._should_end):
                session.at_next_tick(self._let_go)
                self._began_s = session.time_s, time.perf_counter()
                for at_s, policy in sorted(switches):
                    self._run_until(at_s)
                    if not self._should_end():
                        session.switch(policy)
                self._run_until(session.options.duration_s or DEFAULT_DURATION_S)
        except RefusedError as error:
            session.note_failure("refused", "operator", str(error))

    def stand_by(self) -> None:
        """Leave the orders to a person. A gantry lets go when the policy first starts."""
        session, safety = self._session, self._loop.safety
        was_ready, running_ns = False, 0

        def has_ended() -> bool:
            nonlocal was_ready, running_ns
            was_ready |= safety.problem is None
            if session.mode is Mode.RUNNING:
                if not running_ns and self._rig:
                    self._start_measuring()
                running_ns += self._loop.schedule.period_ns
            return self._interruptions() > 0

        session.tick()
        session.run(session.options.duration_s or FOREVER_S, has_ended)
        self._ran_s = self._wall_s = running_ns / NS_PER_S
        if safety.problem and not was_ready:
            session.note_failure(
                "refused", safety.problem.subject, f"it was never ready: {safety.problem.message}"
            )

    def _let_go(self) -> None:
        self._loop.order("start")
        self._start_measuring()

    def _start_measuring(self) -> None:
        assert self._rig
        self._rig.set_gantry(False)
        self._rig.start_measuring(self._session.pipeline.policy.period_ns)
        self._session.inject(*self._faults)

    def _run_until(self, time_s: float) -> None:
        """Counted from the policy's start."""
        session, (began_s, wall_began_s) = self._session, self._began_s
        session.run(time_s - (session.time_s - began_s), self._should_end)
        self._ran_s, self._wall_s = session.time_s - began_s, time.perf_counter() - wall_began_s

    def timing(self) -> Summary:
        return timing(self._ran_s, self._wall_s)


def timing(ran_s: float, wall_s: float) -> Summary:
    speed = ran_s / wall_s if wall_s else math.nan
    return {"duration_s": round(ran_s, 2), "realtime_factor": round(speed, 1) if ran_s else None}


def arm_when_ready(session: Session, should_end: Callable[[], bool]) -> bool:
    """Returns whether the robot now holds steady. A refusal is raised."""
    safety = session.loop.safety
    session.run(
        max(_READY_S, _READY_TICKS / session.pipeline.policy.rate_hz),
        lambda: safety.problem is None or should_end(),
    )
    if not should_end():
        session.order("arm")
        session.run(FOREVER_S, lambda: session.mode is not Mode.ARMING or should_end())
        session.run(0 if safety.uses_policy else _STEADY_S, should_end)
    return not should_end()


def start_in_gantry(session: Session, command: list[float]) -> bool:
    """Arm, start the policy and let go. Returns whether it got that far. A refusal is raised."""
    loop, rig = session.loop, session.rig
    assert rig

    def let_go() -> None:
        loop.order("start")
        rig.set_gantry(False)
        rig.start_measuring(session.pipeline.policy.period_ns)

    session.set_command(command)
    if is_armed := arm_when_ready(session, lambda: bool(loop.faults)):
        session.at_next_tick(let_go)
    return is_armed


def wind_down(
    session: Session, hurried: Callable[[], bool] = lambda: False, is_attended: bool = False
) -> None:
    """Park if that is possible, and see a stop behaviour through if it is not.

    A robot that cannot lie down waits for its operator. Where nobody attends a twin, this supports
    it in the operator's place.
    """
    safety, rig = session.loop.safety, session.rig

    def has_ended() -> bool:
        return session.mode is not Mode.PARKING or hurried()

    if session.mode not in (Mode.IDLE, Mode.FAULT):
        if rig:
            rig.stop_measuring()
        with contextlib.suppress(RefusedError):  # a fault came first
            session.order("park")
        if rig and safety.awaits_support and not is_attended:
            session.run(session.pipeline.robot.safety.settle_s + _UNSUPPORTED_S, has_ended)
            if safety.awaits_support and not has_ended():
                session.order("release")
        session.run(FOREVER_S, has_ended)
        if session.mode is Mode.PARKING:
            session.order("stop")
        elif rig and not session.options.real_time:
            session.run(_AFTERMATH_S, hurried)  # a body that topples does so once it is limp
    if session.mode is Mode.FAULT and rig:
        session.run(_AFTERMATH_S, hurried)
    elif session.mode is Mode.IDLE:
        session.run(_CONFIRM_S, lambda: not session.pipeline.state.enabled.any())
    session.stop_motors()


def summarize(session: Session, measured: Summary) -> Summary:
    loop, options = session.loop, session.options
    summary: Summary = {
        "robot": session.pipeline.robot.name,
        "world": options.on,
        "realtime": options.real_time,
        "seed": options.seed,
        "policy": loop.pipeline.policy.name,
        "policies": list(loop.repertoire.pipelines),
        "precision": loop.pipeline.precision,
        "fell": None,
        "park": None,
        "distance_m": None,
        "tracking_error_mps": None,
        "estimator_error_mps": session.estimate_error.rms_mps,
        "faults": list(loop.faults),
        "violations": [],
        "collisions": {},
        "actuators": {},
        "missed_deadlines": loop.schedule.missed,
        "latency_ms": loop.latency.summary_ms(),
        "sensor_age_ms": {name: ages.summary_ms() for name, ages in loop.sensor_ages.items()},
        "stages_us": loop.stages.summary_us(),
        "budget": loop.budget.as_dict(loop.pacer.armed_plan),
        "counts": loop.tally.as_dict(),
        "devices": loop.safety.gate.origins(),
        "real_joints": list(session.real_joints),
        "recording": session.helpers and session.helpers.recording_summary(),
        "drift": drift.summary() if (drift := session.helpers and session.helpers.drift) else None,
        "notices": session.notices,
        **measured,
    }
    return {"ok": not (summary["fell"] or summary["faults"] or summary["violations"]), **summary}

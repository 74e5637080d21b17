"""One whole run on the twin, with the operator played by a script or by a person."""

import time
from collections.abc import Callable, Sequence

from reflexarc.hil.session import TwinSession, checked_faults
from reflexarc.robot.options import Options
from reflexarc.robot.run import (
    Interruptions,
    Summary,
    arm_and_start,
    check_command,
    stand_by,
    summarize,
    timing,
)
from reflexarc.runtime.controller import Controller
from reflexarc.runtime.errors import InputError, RefusedError, suggest
from reflexarc.runtime.policy.pipeline import Pipeline

DEFAULT_DURATION_S = 10.0
Switch = tuple[float, str]  # when, and to which policy


def run(
    controller: Controller | Pipeline,
    options: Options,
    command: object = None,
    faults: Sequence[str] = (),
    manual: bool = False,
    interruptions: Interruptions = lambda: 0,
    switches: Sequence[Switch] = (),
) -> Summary:
    """Faults and switches are timed from the start order. One interruption parks, and a second
    stops.
    """
    manual = manual or options.has_real_motors
    check_command(controller, options, command)
    if isinstance(controller, Pipeline):
        names = [policy.name for policy in (controller.policy, *options.other_policies)]
        _check_switches(switches, names, options, manual)
    injected = checked_faults(faults, controller.robot, options)
    with TwinSession(controller, options) as session:

        def let_go() -> None:
            session.let_go()
            session.inject(*injected)

        if isinstance(controller, Pipeline):
            session.set_command(command or {})
        if manual:
            took = stand_by(session, interruptions, let_go)
        else:
            took = _play_the_operator(session, interruptions, let_go, switches)
        # A person who interrupts a manual run is there to support the robot, as on hardware.
        is_attended = manual and interruptions() > 0 and not options.real
        session.wind_down(lambda: interruptions() > 1, is_attended)
        outcome = session.outcome()
    return summarize(session, outcome | took)


def start_in_gantry(session: TwinSession, command: object) -> bool:
    """Arm, start the policy and let go. Returns whether it got that far; a refusal is noted."""
    session.set_command(command)
    return arm_and_start(session, lambda: False, session.let_go)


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


def _play_the_operator(
    session: TwinSession,
    interruptions: Interruptions,
    let_go: Callable[[], None],
    switches: Sequence[Switch],
) -> Summary:
    if not arm_and_start(session, interruptions, let_go):
        return timing(0, 0, interruptions() > 0)
    began_s, wall_began_s = session.time_s, time.perf_counter()

    def ends_before(time_s: float) -> bool:
        left_s = time_s - (session.time_s - began_s)
        return session.run(left_s, lambda: session.loop.faults or interruptions())

    try:
        for at_s, policy in sorted(switches):
            if not ends_before(at_s):
                session.switch(policy)
        ends_before(session.options.duration_s or DEFAULT_DURATION_S)
    except RefusedError as error:
        session.note_failure("refused", "operator", str(error))
    return timing(session.time_s - began_s, time.perf_counter() - wall_began_s, interruptions() > 0)

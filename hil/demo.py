"""The demo's script: a walk over the wire, on which ever more goes wrong."""

import math
import time
from typing import NamedTuple

from reflexarc.hil.run import start_in_gantry
from reflexarc.hil.session import TwinSession
from reflexarc.robot.options import Options
from reflexarc.robot.run import Interruptions, Summary, summarize, timing
from reflexarc.runtime.policy.pipeline import Pipeline


class Step(NamedTuple):
    caption: str
    seconds: float
    command: list[float]  # vx, vy and yaw rate
    fault: str | None = None


LOST_MOTOR = "rear_left_knee"
WALK = (
    Step("it walks", 2.0, [0.6, 0, 0]),
    Step("one CAN frame in twenty is lost", 2.0, [0.6, 0, 0], "lose:*_*+2,rate=0.05"),
    Step("it turns", 2.0, [0.3, 0, 0.9]),
    Step("it steps sideways", 2.0, [0, 0.4, 0]),
    Step("it is pushed from the side", 2.0, [0.4, 0, 0], "push,vy=-0.8"),
)
MOTOR_LOSS = Step("a knee's motor loses its power", 1.0, [0.4, 0, 0], f"power:{LOST_MOTOR}")
_SINKING_S = 1.5


def play_demo(pipeline: Pipeline, options: Options, interruptions: Interruptions) -> Summary:
    """The summary of a run. It is `ok` if the lost motor is its only fault."""
    with TwinSession(pipeline, options) as session:
        loop, rig, began_s, wall_began_s = session.loop, session.rig, math.inf, 0.0

        def should_end() -> bool:
            return bool(loop.faults) or interruptions() > 0

        if start_in_gantry(session, [0, 0, 0]):
            began_s, wall_began_s = session.time_s, time.perf_counter()
            for step in (*WALK, MOTOR_LOSS):
                if not should_end():
                    _begin(session, step)
                    session.run(step.seconds, should_end)
        ran_s, wall_s = max(session.time_s - began_s, 0), time.perf_counter() - wall_began_s
        took = timing(ran_s, wall_s, interruptions() > 0)
        rig.stop_measuring()  # to sink onto its belly is its way to stop, and no fall
        session.run(_SINKING_S if loop.faults else 0)
        session.wind_down(lambda: interruptions() > 1)
        outcome = rig.outcome()
    summary = summarize(session, outcome | took)
    as_planned = [fault["subject"] for fault in summary["faults"]] == [LOST_MOTOR]
    stayed_safe = not (summary["fell"] or summary["violations"])
    return summary | {"ok": as_planned and stayed_safe and not summary["interrupted"]}


def _begin(session: TwinSession, step: Step) -> None:
    session.at_next_tick(lambda: session.loop.report("caption", message=step.caption))
    session.set_command(step.command)
    if step.fault:
        session.inject(step.fault)

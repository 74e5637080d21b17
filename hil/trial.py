"""Playing an episode on the twin, for code that may not import the twin itself."""

from collections.abc import Callable

import numpy as np

from reflexarc.hil.run import start_in_gantry
from reflexarc.hil.session import TwinSession
from reflexarc.models.episodes import LEG_S, Leg, Outcome
from reflexarc.robot.options import Options, WorldName
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.policy.pipeline import Pipeline


def trial(
    pipeline: Pipeline,
    episode: list[Leg],
    after_step: Callable[[], None] | None = None,
    on: WorldName = "sim",
) -> Outcome:
    poses = []

    def on_step() -> None:
        poses.append(pipeline.state.position.copy())
        if after_step:
            after_step()

    with TwinSession(pipeline, Options(on=on, after_step=on_step)) as session:
        assert session.rig
        try:
            _play(session, episode)
        except RefusedError as error:
            session.note_failure("refused", "operator", str(error))
        measured, faults = session.rig.outcome(), list(session.loop.faults)
    return Outcome(
        faults[0]["message"] if faults else "it fell" if measured["fell"] else None,
        measured["distance_m"],
        measured["tracking_error_mps"],
        np.mean(poses or [pipeline.state.position], axis=0),
    )


def _play(session: TwinSession, episode: list[Leg]) -> None:
    if not start_in_gantry(session, episode[0].command):
        return
    for leg in episode:
        session.set_command(leg.command)
        session.inject("push@{:.3f},vx={:.3f},vy={:.3f}".format(leg.push_at_s, *leg.push_m_s))
        if session.run(LEG_S, lambda: session.loop.faults):
            return

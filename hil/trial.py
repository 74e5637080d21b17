"""Playing one episode through the real loop on a twin, and scoring it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reflexarc.hil.gate.scorer import Scorer, fall, shortfall
from reflexarc.hil.gate.settings import Criteria
from reflexarc.hil.rig import Rig
from reflexarc.hil.run import start_in_gantry
from reflexarc.hil.session import TwinSession
from reflexarc.hil.worlds import TwinOpener, open_twin
from reflexarc.models.episodes import Episode, Outcome
from reflexarc.robot.options import Options
from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.policy.pipeline import Pipeline


def trial(
    pipeline: Pipeline,
    episode: Episode,
    after_step: Callable[[], None] | None = None,
    *,
    criteria: Criteria | None = None,
    options: Options | None = None,
    opener: TwinOpener = open_twin,
) -> Outcome:
    """It ends early at a fault or a fall. `after_step` is called whenever the policy has run."""
    criteria, options = criteria or Criteria(), replace(options or Options(), after_step=after_step)
    with TwinSession(pipeline, options, opener) as session:
        loop, rig = session.loop, session.rig
        assert isinstance(rig, Rig)
        twin, output, poses = rig.twin, loop.core.output, []
        scorer, began_s = Scorer(pipeline.robot, pipeline.policy, twin), session.time_s

        def score() -> None:
            command, requests = pipeline.command[None], output.requested.values[None]
            scorer.add(
                twin.qpos[None], twin.qvel[None], command, requests, output.limiter.acted.any()
            )
            contact = np.array([scorer.feet.other_contact(twin.data)])
            scorer.add_contacts(contact, loop.schedule.period_ns / NS_PER_S)
            poses.append(twin.qpos[twin.position_index])

        def has_ended() -> bool:
            return bool(loop.faults or (scorer.fell[0] and not criteria.may_fall))

        try:
            if start_in_gantry(session, episode.commands[0]):
                began_s = session.time_s
                scorer.begin(0, twin.qpos)
                loop.after_tick.append(score)
                for push in episode.pushes:
                    session.inject("push@{:.3f},vx={:.4f},vy={:.4f}".format(*push))
                for command in episode.commands:
                    session.set_command(command)
                    if session.run(episode.duration_s / len(episode.commands), has_ended):
                        break
        except DeviceError as error:  # the physics became unstable
            session.note_failure("refused", "operator", str(error))
        measures = {"distance_m": rig.outcome()["distance_m"], **scorer.measures()}
        session.was_killed = not (options.record or options.view)  # then the stop is not played
        return Outcome(
            loop.faults[0]["message"] if loop.faults else fall(measures, criteria),
            shortfall(measures, criteria),
            round(session.time_s - began_s, 2),
            measures,
            np.mean(poses or [twin.qpos[twin.position_index]], axis=0),
        )

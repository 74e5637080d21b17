"""One episode: the real loop, on a twin that a seed has made wrong."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from reflexarc.hil.gate.arena import COMMAND_S, PUSH_WINDOW
from reflexarc.hil.gate.chance import Chance
from reflexarc.hil.gate.devices import RoughJoints, RoughSensors
from reflexarc.hil.gate.factors import Range
from reflexarc.hil.gate.job import Job
from reflexarc.hil.gate.judge import Judge, shortfall
from reflexarc.hil.rig import Rig
from reflexarc.hil.run import start_in_gantry
from reflexarc.hil.session import TwinSession
from reflexarc.hil.twin import Twin
from reflexarc.hil.worlds import TwinWorld
from reflexarc.robot.options import Options
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.controller import Controller
from reflexarc.runtime.errors import DeviceError, RefusedError
from reflexarc.runtime.hal import CombinedBackend, Floats
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.statistics import Tally

Result = dict[str, Any]
_NOT_JUDGED = "actuators", "violations", "collisions", "park"


class Player:
    """Plays a job's episodes, one after another. No episode depends on an earlier one."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._undisturbed: dict[float, Result] = {}
        pipeline = self._pipeline()
        self.labels = pipeline.labels
        self._newest = np.argsort(pipeline.input_order)[: len(self.labels)]

    def _pipeline(self) -> Pipeline:
        job = self.job
        return Pipeline(job.robot, job.policy, job.network, estimator=job.estimator)

    def episode(self, seed: int, **watching: Any) -> Result:
        job = self.job
        lows, highs = np.reshape(job.commands, (-1, 2)).T
        legs = math.ceil(job.duration_s / COMMAND_S)
        commands = Chance(seed, {}).stream("commands").uniform(lows, highs, (legs, len(lows)))
        return self.play(seed, job.ranges, commands, job.duration_s, **watching)

    def undisturbed(self, duration_s: float) -> Result:
        if duration_s not in self._undisturbed:
            command = np.array([self.job.steady_command])
            self._undisturbed[duration_s] = self.play(0, {}, command, duration_s)
        return self._undisturbed[duration_s]

    def play(
        self,
        seed: int,
        ranges: Mapping[str, Range],
        commands: Floats,
        duration_s: float,
        witness: Callable[[Pipeline, Twin], None] | None = None,
        **watching: Any,
    ) -> Result:
        """Each row of `commands` has an equal share of the time. `witness` sees each step."""
        chance, frames = Chance(seed, ranges), []
        pipeline = self._pipeline()

        def after_step() -> None:
            frames.append(pipeline.observation[self._newest])
            if witness:
                witness(pipeline, twin)

        options = Options(seed=seed, after_step=after_step, **watching)
        push_at_s = chance.stream("push_at_s").uniform(*PUSH_WINDOW) * duration_s
        with TwinSession(pipeline, options, _Opener(self.job, chance)) as session:
            assert isinstance(session.rig, Rig)
            twin = session.rig.twin
            judge, began_s = Judge(session.loop, twin), session.time_s
            try:
                if start_in_gantry(session, commands[0].tolist()):
                    began_s = session.time_s
                    session.loop.after_tick.append(judge.after_tick)
                    push = chance.level_vector("push_m_s")
                    session.inject(f"push@{push_at_s:.3f},vx={push[0]:.4f},vy={push[1]:.4f}")
                    _drive(session, commands, duration_s, self.job.criteria.may_fall)
            except (RefusedError, DeviceError) as error:  # or the physics became unstable
                session.note_failure("refused", "operator", str(error))
            measures, faults = session.rig.outcome() | judge.measures(), list(session.loop.faults)
            ended_s = session.time_s - began_s
            session.was_killed = not watching  # nobody looks, so the stop need not be played
        reason = faults[0]["message"] if faults else shortfall(measures, self.job.criteria)
        seen = np.array(frames or [pipeline.observation[self._newest]], np.float64)
        names = [command.name for command in self.job.policy.commands]
        largest = dict(zip(names, np.abs(commands).max(axis=0).tolist(), strict=True))
        values = chance.values | {f"command {name}": value for name, value in largest.items()}
        return {
            "seed": seed,
            "passed": reason is None,
            "reason": reason,
            "time_s": round(ended_s, 2),
            "push_at_s": round(push_at_s, 2) if chance["push_m_s"] else None,
            **{key: measures[key] for key in measures if key not in _NOT_JUDGED},
            "values": {name: float(f"{value:.4g}") for name, value in values.items()},
            "seen": None if reason else [seen.min(axis=0).tolist(), seen.max(axis=0).tolist()],
        }


class _Opener:
    def __init__(self, job: Job, chance: Chance) -> None:
        self._job, self._chance = job, chance

    def __call__(
        self, pipeline: Controller, options: Options, _: Tally, __: ExitStack
    ) -> TwinWorld:
        job, chance, clock = self._job, self._chance, VirtualClock()
        rig = _StiffenedRig(job.robot, clock, options.seed, twin=job.draw_twin(chance, clock))
        rig.set_gantry(True)
        simulated = [name for name, sensor in job.robot.sensors.items() if not sensor.external]
        joints = RoughJoints(rig, pipeline.state, chance)
        rig.stiffening = joints.stiffening
        sensors = RoughSensors(rig, pipeline.state, simulated, chance)
        return TwinWorld(clock, CombinedBackend(joints, sensors), rig=rig)


class _StiffenedRig(Rig):
    """The physics step must suit the gains that really act."""

    stiffening: Floats

    def fit(self, kp: Floats, kd: Floats, period_ns: int) -> list[str]:
        return super().fit(kp * self.stiffening, kd * self.stiffening, period_ns)


def _drive(session: TwinSession, commands: Floats, duration_s: float, may_fall: bool) -> None:
    rig = session.rig
    assert isinstance(rig, Rig)
    for command in commands.tolist():
        session.set_command(command)
        leg_s = duration_s / len(commands)
        if session.run(leg_s, lambda: session.loop.faults or (rig.has_fallen and not may_fall)):
            return

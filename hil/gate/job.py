"""All that an episode needs, so that a computer without the files can play it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version

from reflexarc.hil.gate.factors import Range
from reflexarc.hil.gate.scenario import Scenario, make_scenario
from reflexarc.hil.gate.settings import Settings
from reflexarc.runtime.files.command import whole_command
from reflexarc.runtime.policy.pipeline import Pipeline

_STEADY_M_S = 0.5


@dataclass(frozen=True)
class Job(Scenario):
    network: bytes
    estimator: bytes | None
    steady_command: list[float]  # for the margins
    release: str = version("reflexarc")

    @property
    def held_delay_ms(self) -> float:
        return 1000 * (self.policy.timing.delay_s or 0)

    @property
    def actuator_delay_ms(self) -> float:
        """The longest that an actuator model adds by itself."""
        delays_s = [actuator.physics.delay_s or 0 for actuator in self.actuators.values()]
        return round(1000 * float(max(delays_s, default=0)), 1)

    def digest(self) -> str:
        rest = repr(replace(self, network=b"", estimator=None, scene=None)) + self.scene_digest()
        return hashlib.sha256(self.network + rest.encode()).hexdigest()


def make_job(
    pipeline: Pipeline, settings: Settings, measured: Mapping[str, Range], command: object = None
) -> Job:
    scenario, commands = make_scenario(pipeline, settings, measured), pipeline.policy.commands
    steady = [
        min(max(_STEADY_M_S if bounds.name == "vx" else bounds.rest, low), high)
        for bounds, (low, high) in zip(commands, scenario.commands, strict=True)
    ]
    if command is not None:
        steady = whole_command(commands, command)
        scenario = replace(scenario, commands=[(value, value) for value in steady])
    estimator = pipeline.estimator.model if pipeline.estimator else None
    return Job(**vars(scenario), network=pipeline.model, estimator=estimator, steady_command=steady)

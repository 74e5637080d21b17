"""All that an episode needs, so that a computer without the files can play it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import mujoco
import numpy as np

from reflexarc.hil.actuators.placing import Actuator
from reflexarc.hil.gate.body import floor_friction
from reflexarc.hil.gate.factors import FACTORS, Range
from reflexarc.hil.gate.settings import Criteria, Settings, span
from reflexarc.hil.twin import Twin
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.command import whole_command
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.policy.pipeline import Pipeline

_UNDECLARED_REACH = 0.5  # either way from rest, for a command without a range
_STEADY_M_S = 0.5
Spans = list[tuple[float, float]]


@dataclass(frozen=True)
class Job:
    robot: Robot
    policy: Policy
    network: bytes
    scene: Any  # the twin's compiled model
    actuators: Mapping[str, Actuator]
    floor_friction: float | None  # the scene's own
    ranges: dict[str, Range]  # of the factors that apply
    commands: Spans
    steady_command: list[float]  # for the margins
    duration_s: float
    criteria: Criteria
    release: str = version("reflexarc")

    @property
    def held_delay_ms(self) -> float:
        return 1000 * (self.policy.timing.delay_s or 0)

    def digest(self) -> str:
        mujoco.mj_saveModel(
            self.scene, None, scene := np.zeros(mujoco.mj_sizeModel(self.scene), "u1")
        )
        rest = replace(self, network=b"", scene=None)
        return hashlib.sha256(self.network + scene.tobytes() + repr(rest).encode()).hexdigest()


def make_job(
    pipeline: Pipeline, settings: Settings, measured: Mapping[str, Range], command: object = None
) -> Job:
    """The file's ranges beat the measured ones, and those the defaults."""
    robot, policy = pipeline.robot, pipeline.policy
    if sent := pipeline.inputs_from_clients:
        raise InputError(f"{policy.path} reads {', '.join(sent)}, which nothing sends to the twin")
    twin = Twin(robot, VirtualClock())
    friction = floor_friction(twin)
    has = {robot.sensors[name].type for name in pipeline.sensors_used} | {"anything"}
    has |= {table["term"] for table in policy.observation.terms}
    has |= {"floor"} if friction else set()
    has |= {"models"} if any(a.motor and a.motor.spread for a in twin.actuators.values()) else set()
    chosen = {**measured, **settings.given_ranges()}
    ranges = {
        name: chosen.get(name, Range(*factor.default, "default"))
        for name, factor in FACTORS.items()
        if factor.needs in has
    }
    spans = _command_spans(policy, settings)
    steady = [
        min(max(_STEADY_M_S if bounds.name == "vx" else bounds.rest, low), high)
        for bounds, (low, high) in zip(policy.commands, spans, strict=True)
    ]
    if command is not None:
        steady = whole_command(policy.commands, command)
        spans = [(value, value) for value in steady]
    parts = twin.model, twin.actuators, friction, ranges, spans, steady
    return Job(robot, policy, pipeline.model, *parts, settings.duration_s, settings.criteria)


def _command_spans(policy: Policy, settings: Settings) -> Spans:
    names = [bounds.name for bounds in policy.commands]
    for name in settings.commands.keys() - set(names):
        raise InputError(f"commands: the policy has no '{name}'. {suggest(name, names)}")
    spans = []
    for bounds in policy.commands:
        name, low, high, rest, _ = bounds
        if name in settings.commands:
            spans.append(span(settings.commands[name], (low, high), f"commands.{name}"))
        elif bounds.is_bounded:
            spans.append((low, high))
        else:
            spans.append((rest - _UNDECLARED_REACH, rest + _UNDECLARED_REACH))
    return spans

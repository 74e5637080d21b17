"""What the monitor compares with: a baseline, and the ranges in a gate's result."""

import json
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import pydantic

from reflexarc.runtime.drift.motion import motion_size
from reflexarc.runtime.drift.torque_model import TorqueModel, shapes
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import (
    STRICT,
    Number,
    Positive,
    Table,
    in_file,
    read_text,
    under_key,
)
from reflexarc.runtime.timing.rates import rates_for

FORMAT = 1
MAX_FILE_BYTES = 64 << 20
_Range = Annotated[list[Number], pydantic.Field(min_length=2, max_length=2)]
Parsed = TypeVar("Parsed", bound=pydantic.BaseModel)


class JointBaseline(Table):
    """Each `_limit` is the change that raises a warning."""

    delay_ms: Number  # from its sample to the command
    delay_limit_ms: Positive
    friction_limit_nm: Positive
    misfit_limit: Positive
    sliding: Number  # the share of the time in which it moved


class _Model(Table):
    hidden: Annotated[int, pydantic.Field(ge=1, le=1024)]
    motion_mean: list[Number]
    motion_scale: list[Positive]
    torque_mean: list[Number]
    torque_scale: list[Positive]
    networks: Annotated[list[list[list[Number]]], pydantic.Field(min_length=1, max_length=16)]


class Baseline(Table):
    format: int = FORMAT
    seconds: Number
    world: str
    made_with: dict[str, Any]
    imu: str | None
    joints: dict[str, JointBaseline]
    commands: dict[str, _Range] = {}  # the lowest and highest that it saw, in the policy's order
    model: _Model

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        model, joints = self.model, len(self.joints)
        inputs = motion_size(joints, self.imu is not None)
        sizes = [int(np.prod(shape)) for shape in shapes(inputs, model.hidden, joints)]
        scales = model.motion_mean, model.motion_scale, model.torque_mean, model.torque_scale
        if [*map(len, scales)] != [inputs, inputs, joints, joints] or any(
            [*map(len, network)] != sizes for network in model.networks
        ):
            raise ValueError("its model does not fit its joints. Make the baseline again.")
        return self

    def torque_model(self) -> TorqueModel:
        model = self.model
        layout = shapes(len(model.motion_mean), model.hidden, len(self.joints))
        return TorqueModel(
            np.array([model.motion_mean, model.motion_scale]),
            np.array([model.torque_mean, model.torque_scale]),
            [[*map(np.reshape, network, layout)] for network in model.networks],
        )


def made_with(robot: Robot, policy: Policy) -> dict[str, Any]:
    """All that a baseline depends on, besides the robot's condition."""
    networks = policy.network, *([policy.estimator.network] if policy.estimator else [])
    return {
        "joints": list(robot.joints),
        "IMU": robot.sensors_of("imu")[:1],
        "policy": " ".join(network.sha256 or "" for network in networks).lower(),
        "gains": {name: [joint.kp, joint.kd] for name, joint in policy.joints.items()},
        "actions": {name: [a.mode, a.scale, a.offset] for name, a in policy.actions.items()},
        "rates": [policy.rate_hz, rates_for(robot, policy).slots_per_step],
        "timing": [policy.timing.delay_s, policy.timing.interpolate],
    }


class _Ranges(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(**STRICT, defer_build=True)
    labels: list[str]
    low: list[float | None]
    high: list[float | None]

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not len(self.labels) == len(self.low) == len(self.high):
            raise ValueError("labels, low and high differ in length. Run the gate again.")
        return self


class GateRanges(pydantic.BaseModel):
    """What a running robot needs of a gate's result."""

    model_config = pydantic.ConfigDict(**STRICT, defer_build=True, protected_namespaces=())
    model_sha256: str
    observations: _Ranges
    ok: bool = False
    commands: dict[str, _Range] = {}


def load_baseline(path: Path) -> Baseline:
    return _load(path, Baseline, "made_with", "a baseline. Make one with `reflexarc baseline`")


def load_gate(path: Path) -> GateRanges:
    return _load(
        path,
        GateRanges,
        "observations",
        "the result of a gate in which an episode passed. Run `reflexarc gate`",
    )


def _load(path: Path, kind: type[Parsed], key: str, what: str) -> Parsed:
    try:
        content = json.loads(read_text(path, MAX_FILE_BYTES))
    except (ValueError, RecursionError):
        content = None
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is int and version > FORMAT:
        raise InputError(f"{path} was made by a newer release. Upgrade reflexarc.")
    if type(version) is not int or not content.get(key):
        raise InputError(f"{path} is not {what}.")
    with in_file(path), under_key(""):
        return kind.model_validate(content)

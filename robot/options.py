"""How a session is to be run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot

WorldName = Literal["sim", "wire", "hardware"]


@dataclass(frozen=True, kw_only=True)
class Options:
    on: WorldName = "sim"
    realtime: bool = False
    seed: int = 0
    gantry: bool = True
    record: Path | None = None
    record_budget_bytes: int | None = None  # with it, `record` is a folder for every arming's file
    socket: Path | None = None
    deploy_marker: Path | None = None  # arming is refused while it exists
    baseline: Path | None = None  # the drift monitor's
    gate: Path | None = None  # a gate's result: the monitor's too, and what commands were tested
    drift_is_optional: bool = False  # then a bad one of those two is a notice, and not an error
    view: str | None = None  # the module of a helper process that shows the run in a window
    console: bool = False
    duration_s: float | None = None
    real: Sequence[str] = ()  # in `wire`: names or patterns of joints whose motors are real
    other_policies: Sequence[Policy] = ()  # to which the operator can switch
    twin_robot: Robot | None = None  # the robot as it really is, where its file is to be wrong
    after_step: Callable[[], None] | None = None  # called whenever the policy has run

    def __post_init__(self) -> None:
        if self.real and self.on != "wire":
            raise InputError("--real mixes real motors with emulated ones. Use it with --on wire.")

    @property
    def real_time(self) -> bool:
        return self.realtime or self.has_real_motors

    @property
    def has_real_motors(self) -> bool:
        return self.on == "hardware" or bool(self.real)

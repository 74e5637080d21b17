"""The physics under `TwinEnv`. `BatchedTwins` has the same methods, for `TwinVectorEnv`."""

import contextlib
import math
from typing import Any

import mujoco
import numpy as np

from reflexarc.hil.twin import Twin
from reflexarc.models.actuators.physics import MAX_DELAY_S
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.hal import Floats

Indices = np.typing.NDArray[np.intp]


class Twins:
    """Each robot is the twin of `sim` itself, with its actuators' networks.

    Every array has a row for each robot.
    """

    def __init__(self, nominal: Twin, count: int) -> None:
        self._twins, self._joints = [nominal] * count, slice(len(nominal.torque))

    def __getitem__(self, field: str) -> Floats:
        """One of MjData's."""
        return np.array([getattr(twin.data, field) for twin in self._twins])

    def place(self, index: int, twin: Twin, command: Floats) -> None:
        """This robot becomes that twin, and has long been under the command."""
        self._twins[index] = twin
        twin.drive(self._joints, *command)
        if twin.modelled:
            for _ in range(math.ceil(2 * MAX_DELAY_S / twin.model.opt.timestep)):
                twin.modelled.advance_delay()

    def drive(self, commands: Floats) -> None:
        for twin, command in zip(self._twins, commands, strict=True):
            twin.drive(self._joints, *command)

    def step(self) -> None:
        """One physics step, which leaves the sensors describing the state before it."""
        for twin in self._twins:
            assert isinstance(twin.clock, VirtualClock)
            twin.clock.sleep_until(twin.time_ns + twin.step_ns)
            with contextlib.suppress(DeviceError):  # it ends the episode, and not the training
                twin.sync()

    def sense(self, robots: Indices, with_forces: bool) -> None:
        """Bring their sensors up to date."""
        for index in robots:
            mujoco.mj_forward(self._twins[index].model, self._twins[index].data)

    def push(self, index: int, dofs: slice, change: Floats) -> None:
        self._twins[index].qvel[dofs] += change

    def data(self, index: int) -> Any:
        return self._twins[index].data

    def have_diverged(self) -> Any:
        return np.array([twin.has_diverged for twin in self._twins])

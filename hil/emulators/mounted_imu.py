"""What every emulated IMU has, whatever its protocol: its own axes, on a site of the twin."""

import math
from typing import NamedTuple

import mujoco
import numpy as np

from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.runtime import hal


class ImuReading(NamedTuple):
    orientation: tuple[float, ...]
    angular_velocity: tuple[float, ...]
    acceleration: tuple[float, ...]


class MountedImu:
    """Its rotations are MuJoCo's, so that they share no mistake with the drivers'."""

    def __init__(self, context: EmulatorContext) -> None:
        self._name, self._sensors = context.name, context.sensors
        self._mounting = np.array(context.robot.sensors[context.name].mounting)
        to_body = np.zeros(9)
        mujoco.mju_quat2Mat(to_body, self._mounting)
        self._to_body = to_body.reshape(3, 3)
        heading = context.random.uniform(-math.pi, math.pi)  # a six-axis unit has no north
        self._north = np.array([math.cos(heading / 2), 0, 0, math.sin(heading / 2)])
        self._truth, self._turned, self._orientation = np.zeros(10), np.zeros(4), np.zeros(4)

    def read(self) -> ImuReading:
        truth = self._truth
        self._sensors.read(self._name, truth)
        mujoco.mju_mulQuat(self._turned, self._north, truth[hal.ORIENTATION])
        mujoco.mju_mulQuat(self._orientation, self._turned, self._mounting)
        return ImuReading(
            tuple(self._orientation.tolist()),
            tuple((truth[hal.ANGULAR_VELOCITY] @ self._to_body).tolist()),
            tuple((truth[hal.ACCELERATION] @ self._to_body).tolist()),
        )

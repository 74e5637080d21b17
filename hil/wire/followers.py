"""On a mixed bench, the twin's joints that copy real motors."""

import numpy as np

from reflexarc.hil.twin import Twin
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats


class FollowerJoints:
    """Drives the twin's joints that have no emulated motor, through a PD."""

    def __init__(self, robot: Robot, twin: Twin) -> None:
        self._twin = twin
        self._joints = [i for i, joint in enumerate(robot.joints.values()) if not joint.device]
        self.kp: Floats = np.zeros(len(robot.joints))
        self.kd: Floats = np.zeros(len(robot.joints))

    def follow(self, positions: Floats, velocities: Floats) -> None:
        """A joint of which nothing is known yet stays limp."""
        for i in self._joints:
            if np.isfinite(positions[i] + velocities[i]):
                self._twin.drive(i, positions[i], velocities[i], self.kp[i], self.kd[i], 0)

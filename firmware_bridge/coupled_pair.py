"""Two motors that are coupled linearly to two joints: motors = matrix @ joints.

Torque goes the other way, by the transpose. A joint's spring or damper becomes a full matrix at
the motors, and a motor can close only its own loop. So the rest is done by moving its targets:
as feed-forward it could be beyond what a frame can carry.
"""

import numpy as np

from reflexarc.runtime.files.coupling import Coupling
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats


class CoupledPair:
    """Works in place, on the columns of its two joints."""

    def __init__(self, robot: Robot, coupling: Coupling) -> None:
        self._columns = [list(robot.joints).index(name) for name in coupling.joints]
        self._matrix = np.array(coupling.matrix, float)
        self._inverse = inverse = np.linalg.inv(self._matrix)
        self._own, self._across = inverse**2, inverse[:, 0] * inverse[:, 1]
        self._cap_nm = robot.at_motors().joints[coupling.joints[0]].max_torque_nm
        self._at_motors = np.full((2, 2), np.nan)  # position and velocity, as last measured

    def to_joints(self, state: Floats) -> None:
        self._at_motors = motion = state[:2, self._columns]
        state[:2, self._columns] = motion @ self._inverse.T
        state[2, self._columns] = state[2, self._columns] @ self._matrix

    def gains_to_motors(self, gains: Floats) -> None:
        gains[:, self._columns] = gains[:, self._columns] @ self._own

    def to_motors(self, command: Floats, only_holds: bool, at_rest: bool) -> None:
        """The targets of a stop are not moved, since it may outlast the state."""
        values = command[:, self._columns]
        targets, gains, torque = values[:2], values[2:4], values[4]
        if np.count_nonzero(gains[0]) == 1:  # a joint with no spring has no target of its own
            np.copyto(targets[0], self._inverse @ self._at_motors[0], where=gains[0] == 0)
        targets[:] = targets @ self._matrix.T
        errors = np.nan_to_num(targets - self._at_motors)
        if at_rest:
            errors[1] = 0
        torque[:] = torque @ self._inverse
        across, gains[:] = gains @ self._across, gains @ self._own
        if not only_holds:
            moves = across[:, None] * errors[:, ::-1] / np.maximum(gains, 1e-12)
            targets += moves
            errors += moves
        # Both are scaled alike, which keeps the direction of the joints' torque.
        asked = np.abs((gains * errors).sum(axis=0) + torque).max()
        values[2:] *= self._cap_nm / max(asked, self._cap_nm)
        command[:, self._columns] = values

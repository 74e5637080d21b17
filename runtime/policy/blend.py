"""Between two policies' commands."""

import numpy as np

from reflexarc.runtime.hal import JointCommand


class Blend:
    """The result's torque is the same mix of the two commands' torques, in every state.

    So each target is weighted by its own gain: the position target of a velocity action, which
    has no stiffness and means nothing, never pulls on the joint.
    """

    def __init__(self, joint_count: int) -> None:
        self._pull, self._scratch = np.zeros((2, 2, joint_count))
        self._has_gain = np.zeros((2, joint_count), bool)

    def mix(self, old: JointCommand, new: JointCommand, share: float, out: JointCommand) -> None:
        """`share` is the new one's, from 0 to 1."""
        pull, scratch = self._pull, self._scratch
        np.subtract(new.values, old.values, out=out.values)
        out.values *= share
        out.values += old.values
        np.multiply(old.gains, old.targets, out=pull)
        pull *= 1 - share
        np.multiply(new.gains, new.targets, out=scratch)
        scratch *= share
        pull += scratch
        np.greater(out.gains, 1e-9, out=self._has_gain)
        np.divide(pull, out.gains, out=out.targets, where=self._has_gain)

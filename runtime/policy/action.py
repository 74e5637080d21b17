"""From the network's output to what each joint is asked to do."""

import math

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, JointCommand


class ActionMap:
    """target = base + offset + scale * clip(action), kept in range and then rate-limited.

    The base is the previous target (incremental), the measured position (relative) or zero.
    """

    REMEMBERED = 8  # how many steps back a term can look

    def __init__(self, policy: Policy, robot: Robot, position: Floats) -> None:
        names, actions = list(robot.joints), list(policy.actions.values())
        self._position = position
        self._joints = np.array([names.index(name) for name in policy.actions], np.intp)
        self._scale = np.array([action.scale for action in actions])
        self._offset = np.array([action.offset for action in actions])
        self._clip = np.outer([-1, 1], [action.clip for action in actions])
        self._max_step = np.array([action.rate_limit / policy.rate_hz for action in actions])
        self._range = np.array([_target_range(name, policy, robot) for name in policy.actions]).T
        self._incremental = np.array([action.mode == "incremental" for action in actions])
        self._relative = np.array([action.mode == "relative" for action in actions])
        self._has_base = bool((self._incremental | self._relative).any())
        self._is_bounded = bool(np.isfinite(self._range).any() or np.isfinite(self._max_step).any())

        self.request = JointCommand(len(names))
        for name, joint in policy.joints.items():
            self.request.values[:, names.index(name)] = joint.default_rad, 0, joint.kp, joint.kd, 0
        rows = np.array([JointCommand.FIELDS.index(action.field) for action in actions])
        self._slots = rows * len(names) + self._joints
        self._first_request = self.request.values.copy()
        self._first_target = self.request.values.take(self._slots)

        self.target: Floats = self._first_target.copy()
        self._earlier = np.zeros((self.REMEMBERED, 2, len(actions)))  # newest first; raw, clipped
        self.memory = [self.target, self._earlier]
        self._raw, self._clipped = self._earlier[0]
        self._next, self._scratch = np.zeros((2, len(actions)))
        self._flat_request = self.request.values.reshape(-1)
        self._is_clipped, self._depth = bool(np.isfinite(self._clip).any()), 1

    def earlier(self, steps_back: int, clipped: bool) -> Floats:
        """The array that always holds the action of so many steps ago."""
        self._depth = max(self._depth, steps_back)
        view: Floats = self._earlier[steps_back - 1, int(clipped)]
        return view

    def reset(self) -> None:
        self._earlier.fill(0)
        self.target[:], self.request.values[...] = self._first_target, self._first_request

    def apply(self, action: NDArray[np.float32]) -> None:
        target, scratch, clipped = self._next, self._scratch, self._clipped
        if self._depth > 1:
            self._earlier[1 : self._depth] = self._earlier[: self._depth - 1]
        self._raw[...] = clipped[...] = action
        if self._is_clipped:
            np.maximum(clipped, self._clip[0], out=clipped)
            np.minimum(clipped, self._clip[1], out=clipped)
        np.multiply(clipped, self._scale, target)
        target += self._offset
        if self._has_base:
            np.add(target, self.target, out=target, where=self._incremental)
            self._position.take(self._joints, out=scratch, mode="clip")
            np.add(target, scratch, out=target, where=self._relative)
        if self._is_bounded:
            np.maximum(target, self._range[0], out=target)
            np.minimum(target, self._range[1], out=target)
            np.maximum(target, np.subtract(self.target, self._max_step, out=scratch), out=target)
            np.minimum(target, np.add(self.target, self._max_step, out=scratch), out=target)
        self.target[...] = self._flat_request[self._slots] = target


def _target_range(name: str, policy: Policy, robot: Robot) -> tuple[float, ...]:
    action = policy.actions[name]
    if action.target_range is not None:
        return tuple(action.target_range)
    # A sum of increments would wind up without end against a stop.
    return robot.joints[name].travel if action.mode == "incremental" else (-math.inf, math.inf)

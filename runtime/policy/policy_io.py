"""All of a policy but its network. The loop and a training environment both step this."""

import numpy as np

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import in_file
from reflexarc.runtime.hal import Floats, Problem, RobotState
from reflexarc.runtime.policy.action import ActionMap
from reflexarc.runtime.policy.estimator import Estimator
from reflexarc.runtime.policy.network import Tensor
from reflexarc.runtime.policy.observation import Observation
from reflexarc.runtime.policy.terms import Sources

_MAX_EXTRAPOLATION_S = 0.025


class PolicyIO:
    """Fill `state` and `command`, `observe`, then `apply` an action and read `request`.

    `observation` is a network's own input, which the terms must fill exactly. One that
    `shares_with` another reads that one's state. `estimator` stands in for the estimator's file.
    """

    def __init__(
        self,
        robot: Robot,
        policy: Policy,
        observation: Tensor | None = None,
        shares_with: "PolicyIO | None" = None,
        estimator: bytes | None = None,
    ) -> None:
        self.robot, self.policy = robot, policy
        self.state: RobotState = shares_with.state if shares_with else RobotState(robot)
        self.command = np.array([command.rest for command in policy.commands], np.float64)
        self.steps = np.zeros(1)
        self.time_ns = np.full(1, np.nan)  # now, on the samples' clock: only extrapolation needs it
        self.sensors_used: set[str] = shares_with.sensors_used if shares_with else set()
        self._zeroed: list[Floats] = [self.steps]
        self._age_s = np.zeros(len(robot.joints))
        self._extrapolates = policy.timing.extrapolate
        self._position = self._age_s.copy() if self._extrapolates else self.state.position
        with in_file(policy.path):
            _check_joints(robot, policy)
            self._actions = ActionMap(policy, robot, self._position)
            readable = self.state, self._position, self.command, self._actions, self.steps
            sources = Sources(robot, policy, *readable, self._zeroed, self.sensors_used)
            self.estimator = Estimator(sources, estimator) if policy.estimator else None
            sources.estimated_velocity = self.estimator.velocity if self.estimator else None
            self._observation = Observation(
                sources, None if observation is None else observation.size
            )
        # A frame's labels, and for each of the network's inputs its place among the frames.
        self.labels, self.input_order = self._observation.labels, self._observation.order
        self.observation = (
            np.zeros(len(self.input_order), np.float32) if observation is None else observation
        )
        self.apply = self._actions.apply
        self.target, self.request = self._actions.target, self._actions.request

    @property
    def inputs_from_clients(self) -> list[str]:
        return sorted(name for name in self.sensors_used if self.robot.sensors[name].external)

    def reset(self) -> None:
        """Forget everything: the next step is the policy's first."""
        for array in self._zeroed:
            array.fill(0)
        self._actions.reset()
        if self.estimator:
            self.estimator.network.reset()

    def observe(self) -> Problem | None:
        if self._extrapolates:
            self._extrapolate()
        label = self.estimator and self.estimator.step()
        if label := label or self._observation.write(self.observation):
            return Problem("non_finite", label, f"the observation {label} is not finite")
        self.steps[0] += 1
        return None

    def _extrapolate(self) -> None:
        """Without a time, every sample counts as fresh."""
        age_s = np.subtract(self.time_ns, self.state.time_ns, out=self._age_s)
        age_s /= NS_PER_S
        np.fmin(np.fmax(age_s, 0, out=age_s), _MAX_EXTRAPOLATION_S, out=age_s)
        np.multiply(self.state.velocity, age_s, out=self._position)
        self._position += self.state.position


def _check_joints(robot: Robot, policy: Policy) -> None:
    unlisted = [name for name in robot.joints if name not in policy.joints]
    outside = []
    for name, joint in policy.joints.items():
        if name not in robot.joints:
            hint = suggest(name, unlisted or robot.joints)
            raise InputError(f"joints: {robot.path} has no joint '{name}'. {hint}")
        low, high = robot.joints[name].travel
        if not low <= joint.default_rad <= high:
            outside.append(
                f"default_pose.{name}: {joint.default_rad:g} is outside the joint's travel in "
                f"{robot.path}, {low:g} to {high:g}. Check its sign and its unit."
            )
    if outside:
        raise InputError("\n".join(outside))
    if unlisted and not policy.holds_other_joints:
        raise InputError(
            f"joints: the robot also has {', '.join(unlisted)}. List them, or set "
            '`other_joints = "hold"` to keep them where they are.'
        )

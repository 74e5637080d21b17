"""Observe, infer, act. The loop steps this, and so can a replay or a training environment."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import in_file
from reflexarc.runtime.hal import Floats, Problem, RobotState
from reflexarc.runtime.policy.action import ActionMap
from reflexarc.runtime.policy.network import Network, read_model
from reflexarc.runtime.policy.observation import Observation
from reflexarc.runtime.policy.reference import check_reference
from reflexarc.runtime.policy.terms import Sources

_MAX_EXTRAPOLATION_S = 0.025


class Pipeline:
    """A policy joined to a robot. Making one checks all that can be checked without torque.

    Fill `state` and `command`, call `step`, read `request`. It has no clock and does no I/O.
    `model` stands in for the file that the policy names, and is not held to its reference outputs.
    One that `shares_with` another reads that one's state.
    """

    def __init__(
        self,
        robot: Robot,
        policy: Policy,
        model: bytes | None = None,
        shares_with: "Pipeline | None" = None,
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
            self.model = model or read_model(policy)
            self.network = Network(self.model, policy.network)
            self._actions = ActionMap(policy, robot, self._position)
            sources = Sources(
                robot,
                policy,
                self.state,
                self._position,
                self.command,
                self._actions,
                self.steps,
                self._zeroed,
                self.sensors_used,
            )
            self._observation = Observation(sources, self.network.input.size)
            _check_output(policy, self.network.output_shape)
            if model is None:
                check_reference(policy, self.network)
        self.precision, self.digest = self.network.precision, hashlib.sha256(self.model).hexdigest()
        self.observation, self.chunk = self.network.input, self.network.output
        # A frame's labels, and for each of the network's inputs its place among the frames.
        self.labels, self.input_order = self._observation.labels, self._observation.order
        self._rows = list(self.chunk.reshape(policy.chunk.steps, -1))
        self.action = self._rows[0].copy() if len(self._rows) > 1 else self.chunk
        self.target, self.request = self._actions.target, self._actions.request
        kept = [*self._zeroed, *self._actions.memory, *self.network.state]
        kept += [self.chunk] if len(self._rows) > 1 else []
        self._memory = [array.reshape(-1) for array in kept]
        touched = [*kept, self.observation, self.action, self.request.values]
        self._spares = [(array, array.copy()) for array in touched]

    @property
    def inputs_from_clients(self) -> list[str]:
        return sorted(name for name in self.sensors_used if self.robot.sensors[name].external)

    def reset(self) -> None:
        """Forget everything: the next step is the policy's first."""
        for array in self._zeroed:
            array.fill(0)
        self._actions.reset()
        self.network.reset()

    def step(self) -> Problem | None:
        """One control step. If a value is not finite, says which and leaves `request` alone."""
        index = int(self.steps[0]) % self.policy.chunk.renew_after
        if problem := self.observe():
            return problem
        if index == 0:
            self.network.run()
        if problem := self.check_output():
            return problem
        self.act(index)
        return None

    def observe(self) -> Problem | None:
        if self._extrapolates:
            self._extrapolate()
        if label := self._observation.write(self.observation):
            return Problem("non_finite", label, f"the observation {label} is not finite")
        self.steps[0] += 1
        return None

    def check_output(self) -> Problem | None:
        """Here, because the action's clip would turn an infinity into a number."""
        if math.isfinite(sum(self.chunk.tolist())):
            return None
        names = list(self.policy.actions)
        name = names[int(np.isfinite(self.chunk).argmin()) % len(names)]
        return Problem("non_finite", name, f"the policy's action for {name} is not finite")

    def act(self, index: int) -> None:
        """Turn one of the chunk's actions into the request."""
        if self.action is not self.chunk:
            self.action[...] = self._rows[index]
        self._actions.apply(self.action)

    def rehearse(self, step: Callable[[], object]) -> None:
        """Take a step and undo it, which leaves the processor's caches warm for the real one."""
        for array, spare in self._spares:
            spare[...] = array
        if self._observation.is_built_in:
            step()
        else:  # a plugin's term may remember that it was asked
            self.network.run()
        for array, spare in self._spares:
            array[...] = spare

    def _extrapolate(self) -> None:
        """Without a time, every sample counts as fresh."""
        age_s = np.subtract(self.time_ns, self.state.time_ns, out=self._age_s)
        age_s /= NS_PER_S
        np.fmin(np.fmax(age_s, 0, out=age_s), _MAX_EXTRAPOLATION_S, out=age_s)
        np.multiply(self.state.velocity, age_s, out=self._position)
        self._position += self.state.position

    def snapshot(self, out: Floats | None = None) -> Floats:
        """All that the next step depends on, besides `state` and `command`."""
        return np.concatenate(self._memory, out=out)

    def restore(self, snapshot: Floats) -> None:
        edges = np.cumsum([array.size for array in self._memory])[:-1]
        for array, values in zip(self._memory, np.split(snapshot, edges), strict=True):
            array[:] = values


def _check_output(policy: Policy, shape: tuple[int, ...]) -> None:
    driven, steps, size = len(policy.actions), policy.chunk.steps, math.prod(shape)
    if size != driven * steps:
        fix = "List the driven ones in action.joints."
        if size % driven == 0:
            fix += f" If it gives a chunk of actions, set chunk = {{ steps = {size // driven} }}."
        wanted = f"{driven} joints to drive" + (f" for {steps} steps" if steps > 1 else "")
        raise InputError(f"action: the network gives {size} values, but there are {wanted}. {fix}")
    axes = [length for length in shape if length > 1]
    if steps > 1 and len(axes) > 1 and axes[0] != steps:
        raise InputError(
            f"action.chunk: the network's output has the shape {list(shape)}, and a chunk is read "
            f"as [steps, joints], here [{steps}, {driven}]. Export it with the steps first."
        )


def _check_joints(robot: Robot, policy: Policy) -> None:
    unlisted = [name for name in robot.joints if name not in policy.joints]
    for name, joint in policy.joints.items():
        if name not in robot.joints:
            hint = suggest(name, unlisted or robot.joints)
            raise InputError(f"joints: {robot.path} has no joint '{name}'. {hint}")
        low, high = robot.joints[name].travel
        if not low <= joint.default_rad <= high:
            raise InputError(
                f"default_pose.{name}: {joint.default_rad:g} is outside the joint's travel in "
                f"{robot.path}, {low:g} to {high:g}. Check its sign and its unit."
            )
    if unlisted and not policy.holds_other_joints:
        raise InputError(
            f"joints: the robot also has {', '.join(unlisted)}. List them, or set "
            '`other_joints = "hold"` to keep them where they are.'
        )

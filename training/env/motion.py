"""What a reward may look at, and the reward of a robot that is to follow a velocity command."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.command import VELOCITY_COMMANDS
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats


@dataclass(frozen=True)
class Motion:
    """The true state of every robot, a row each. Joints are in the robot file's order, actions in
    the policy file's, and the base's vectors in its own frame.
    """

    robot: Robot
    policy: Policy
    time_s: Floats  # since the episode began
    command: dict[str, Floats]
    velocity: Floats
    angular_velocity: Floats
    gravity: Floats  # a unit vector
    height_m: Floats
    joint_position: Floats
    joint_velocity: Floats
    torque: Floats
    action: Floats
    previous_action: Floats
    limited: Floats  # the share of the joints on which a safety limit has acted
    body_position: Callable[[str], Floats]  # of a body in the scene, in the world

    @property
    def wanted(self) -> Floats:
        """vx, vy and yaw rate. What the policy has no command for is zero."""
        zeros = np.zeros(len(self.time_s))
        return np.array([self.command.get(name, zeros) for name in VELOCITY_COMMANDS]).T

    def off_command(self) -> tuple[Floats, Floats]:
        """How far the base is from that, in m/s and in rad/s."""
        wanted = self.wanted
        off_mps = np.sqrt(squares(self.velocity[:, :2] - wanted[:, :2]))
        return off_mps, np.abs(self.angular_velocity[:, 2] - wanted[:, 2])


Reward = Callable[[Motion], Floats]


def numbers(given: object, shape: tuple[int, ...], what: str) -> Floats:
    """What a user's code has returned."""
    with contextlib.suppress(TypeError, ValueError):
        if (values := np.asarray(given, float)).shape == shape and np.isfinite(values).all():
            return values
    each = f"{shape[1]} finite numbers" if shape[1:] else "a finite number"
    raise InputError(f"{what} must be {each} for each of {shape[0]} robots, not {given!r:.80}")


def squares(values: Floats) -> Floats:
    total: Floats = np.square(values).sum(axis=1)
    return total


def follow_command(motion: Motion) -> Floats:
    """From 0 to 1. It is a product, so ending an episode never pays."""
    off_mps, off_rad_s = motion.off_command()
    following = 0.1 + 0.65 * np.exp(-off_mps / 0.5) + 0.25 * np.exp(-off_rad_s / 0.7)
    limits = np.array([joint.max_torque_nm for joint in motion.robot.joints.values()])
    cost = 10 * squares(motion.gravity[:, :2]) + 0.01 * squares(motion.angular_velocity[:, :2])
    cost += 0.5 * np.square(motion.action - motion.previous_action).mean(axis=1)
    cost += 0.5 * np.square(motion.torque / limits).mean(axis=1)
    reward: Floats = following * np.exp(-cost)
    return reward

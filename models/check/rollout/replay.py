"""What the policy file makes of a rollout's measurements."""

from typing import NamedTuple

import numpy as np

from reflexarc.models.check.rollout.file import Rollout
from reflexarc.models.check.stage import Stage
from reflexarc.runtime.hal import Floats


class Replay(NamedTuple):
    """NaN where the rollout lacks what it takes."""

    raw: Floats  # [step, value of a frame], before offsets, clips and scales
    targets: Floats  # [step, driven joint]


def replay(stage: Stage, rollout: Rollout) -> Replay:
    """The trainer's own actions and targets are fed back, so that no mistake spreads."""
    robot, state, driven = stage.robot, stage.state, list(stage.policy.actions)
    joints = list(robot.joints)
    feeds = [
        (state.position, rollout.of_joints("joint_pos", joints)),
        (state.velocity, rollout.of_joints("joint_vel", joints)),
        (state.torque, rollout.of_joints("joint_torque", joints)),
        (stage.command, rollout.of("command", len(stage.command))),
        *((state.sensors[name], values) for name, values in _sensors(stage, rollout).items()),
    ]
    if stage.estimated_velocity is not None:
        feeds.append((stage.estimated_velocity, rollout.of("lin_vel", 3)))
    actions = rollout.of("action", len(driven)).astype(np.float32)
    their_targets = rollout.of_joints("joint_target", driven)
    raw, targets = [], []
    for step in range(rollout.steps):
        for array, values in feeds:
            array[:] = values[step]
        stage.step[0] = step
        raw.append(stage.read())
        stage.actions.apply(actions[step])
        targets.append(stage.actions.target.copy())
        np.copyto(stage.actions.target, their_targets[step], where=~np.isnan(their_targets[step]))
    return Replay(np.array(raw), np.array(targets))


def _sensors(stage: Stage, rollout: Rollout) -> dict[str, Floats]:
    """The rollout has one IMU and one velocity, which stand for the robot's first."""
    robot = stage.robot
    imu = np.hstack([rollout.of("base_quat", 4), rollout.of("gyro", 3), rollout.of("accel", 3)])
    feet = robot.sensors_of("contact")
    return {
        **dict.fromkeys(robot.sensors_of("imu")[:1], imu),
        **dict.fromkeys(robot.sensors_of("velocity")[:1], rollout.of("lin_vel", 3)),
        **dict(zip(feet, rollout.of("foot_contact", len(feet)).T, strict=True)),
        **{n: rollout.of(n, len(stage.state.sensors[n])) for n in robot.sensors_of("values")},
    }

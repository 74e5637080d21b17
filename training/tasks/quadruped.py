"""How the demo's quadruped learns to walk: it imitates a scripted trot, which PPO improves."""

import numpy as np

from reflexarc.runtime.hal import Floats
from reflexarc.training.env.motion import Motion, squares

# Front left, front right, rear left, rear right, as in the scene and the policy file.
FEET = [f"{end}_{side}_foot" for end in ("front", "rear") for side in ("left", "right")]
HIPS_M = np.array([[0.19, 0.137], [0.19, -0.137], [-0.19, 0.137], [-0.19, -0.137]])
SHIFTS = np.array([0, 0.5, 0.5, 0])  # diagonal legs move together
LINK_M, FOOT_RADIUS_M, HEIGHT_M = 0.17, 0.021, 0.27
DEFAULT_POSE, ACTION_SCALE = np.tile([0, 0.72, -1.4], 4), 0.3
GAIT_HZ, STANDING_BELOW, STEP_HEIGHT_M = 2.5, 0.05, 0.05


def gait(motion: Motion, ahead_s: float = 0.0) -> tuple[Floats, Floats]:
    """For each foot: how far ahead it is, from -1/2 to 1/2 of a step, and how high, from 0 to 1."""
    cycle = ((motion.time_s[:, None] + ahead_s) * GAIT_HZ + SHIFTS) % 1
    walks = squares(motion.wanted)[:, None] >= STANDING_BELOW**2
    ahead = np.where(cycle < 0.5, -np.cos(2 * np.pi * cycle) / 2, 1.5 - 2 * cycle)
    return ahead * walks, np.maximum(np.sin(2 * np.pi * cycle), 0) * walks


def teacher(motion: Motion) -> Floats:
    """A trot that steps towards where the body is drifting, and pushes its low side up.

    It reads the true velocity, which the pupil must infer from what the robot senses. The gains
    come from a random search on the twin.
    """
    (ahead, _), (_, lift) = gait(motion, ahead_s=0.074), gait(motion, ahead_s=0.03)
    moving = np.c_[motion.velocity[:, :2], motion.angular_velocity[:, 2]]
    vx, vy, yaw_rate = motion.wanted.T[:, :, None]
    over_vx, over_vy, over_yaw_rate = (moving - motion.wanted).T[:, :, None]
    roll_rate, pitch_rate, _ = motion.angular_velocity.T[:, :, None]
    (front, left), stride_s = HIPS_M.T, ahead * 0.5 / GAIT_HZ

    x = 1.1 * stride_s * (vx - yaw_rate * left - 0.4 * over_vx) + 0.056 * over_vx
    y = 1.3 * stride_s * (vy + yaw_rate * front + 0.3 * over_vy) + 0.041 * over_vy
    x, y = x - 0.028 * over_yaw_rate * left - 0.018, y + 0.028 * over_yaw_rate * front
    righting = 0.027 * pitch_rate * front + (motion.gravity[:, [1]] - 0.03 * roll_rate) * left
    down = 0.264 + np.where(lift > 0, -STEP_HEIGHT_M * lift, righting)
    reach = np.hypot(y, down)
    knee = -2 * np.arccos(np.minimum(np.hypot(x, reach) / (2 * LINK_M), 0.97))
    angles = np.stack([np.arctan2(y, down), np.arctan2(-x, reach) - knee / 2, knee], axis=-1)
    actions: Floats = (angles.reshape(-1, 12) - DEFAULT_POSE) / ACTION_SCALE
    return actions


def reward(motion: Motion) -> Floats:
    """Following the command, less what is ungainly. As a product, it never makes a fall pay."""
    (off_mps, off_rad_s), (_, lift) = motion.off_command(), gait(motion)
    following = 1.05 - 0.7 * np.tanh(off_mps / 0.4) - 0.3 * np.tanh(off_rad_s / 1.0)

    feet_m = np.array([motion.body_position(foot)[:, 2] for foot in FEET]).T - FOOT_RADIUS_M
    off_pose = motion.joint_position - DEFAULT_POSE
    cost = 150 * squares(feet_m - STEP_HEIGHT_M * lift)
    cost += 15 * squares(motion.gravity[:, :2]) + 150 * np.square(motion.height_m - HEIGHT_M)
    cost += 0.04 * squares(motion.angular_velocity[:, :2]) + 0.5 * motion.velocity[:, 2] ** 2
    cost += 0.008 * squares(motion.action - motion.previous_action) + 2e-4 * squares(motion.torque)
    cost += 0.05 * squares(off_pose) + motion.limited
    rewards: Floats = following * np.exp(-cost)
    return rewards

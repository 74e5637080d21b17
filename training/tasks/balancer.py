"""How the example balancer learns: it imitates a feedback law."""

import numpy as np

from reflexarc.runtime.hal import Floats
from reflexarc.training.env.motion import Motion

WHEEL_RADIUS_M, HALF_TRACK_M, ACTION_SCALE = 0.07, 0.13, 20.0  # as in its scene and policy file
LEAN_GAIN, PITCH_RATE_GAIN, SPEED_GAIN, TURN_GAIN = 30.0, 3.0, 8.0, 1.0
MOST_SPEED_ERROR_MPS = 0.6  # so that it does not lean too far to catch up


def teacher(motion: Motion) -> Floats:
    """Wheel speeds that keep the wheels under the body. It reads only what the robot senses."""
    lean, (_, pitch_rate, yaw_rate) = motion.gravity[:, 0], motion.angular_velocity.T
    wanted_speed, _, wanted_yaw_rate = motion.wanted.T
    rolling = motion.joint_velocity.mean(axis=1)
    too_fast = (rolling + pitch_rate) * WHEEL_RADIUS_M - wanted_speed
    too_fast = MOST_SPEED_ERROR_MPS * np.tanh(too_fast / MOST_SPEED_ERROR_MPS)
    forward = rolling + LEAN_GAIN * lean + PITCH_RATE_GAIN * pitch_rate + SPEED_GAIN * too_fast
    turn = wanted_yaw_rate * HALF_TRACK_M / WHEEL_RADIUS_M
    turn += TURN_GAIN * (wanted_yaw_rate - yaw_rate)
    actions: Floats = np.column_stack([forward - turn, forward + turn]) / ACTION_SCALE
    return actions

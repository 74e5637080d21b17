"""The balancer's policy: search for a feedback law on the twin, then teach it to a network.

    python -m reflexarc.training.balancer examples/balancer

The law is tuned by the cross-entropy method under random delay, load and pushes. The network
learns it from the states that it visits, and then goes through the ordinary quantizer.
"""

import dataclasses
import hashlib
import sys
import tempfile
from pathlib import Path

import mujoco
import numpy as np

from reflexarc.hil.trial import trial
from reflexarc.hil.twin import Twin
from reflexarc.models.quantize import quantize_policy
from reflexarc.runtime import hal, rotations
from reflexarc.runtime.clock import NS_PER_MS, VirtualClock
from reflexarc.runtime.files.outputs import POLICY, remember_output
from reflexarc.runtime.files.policy import NetworkSettings, Policy, load_policy
from reflexarc.runtime.files.robot import Robot, load_robot
from reflexarc.runtime.hal import Floats
from reflexarc.training import mlp

_WHEEL_RADIUS_M, _HALF_TRACK_M = 0.07, 0.13
# As policy.toml has them: gravity, angular velocity, wheel speeds, vx and yaw rate.
_OBSERVATION_SCALE = np.array([1, 1, 1, 0.25, 0.25, 0.25, 0.05, 0.05, 1, 0.5])
_ACTION_SCALE = 20.0
_FIRST_GAINS = np.array([30.0, 3.0, 8.0, 0.6, 1.0])
_EPISODE_STEPS, _COMMAND_STEPS = 300, 100
_GENERATIONS, _POPULATION, _ELITE, _EPISODES = 12, 24, 6, 6


def feedback_law(gains: Floats, observation: Floats) -> Floats:
    """Wheel speeds that keep the wheels under the body, as actions. Takes one row or many."""
    lean_gain, rate_gain, speed_gain, max_speed_error, turn_gain = gains
    lean, _, _, _, pitch_rate, yaw_rate, left, right, vx, wanted_yaw_rate = (
        observation / _OBSERVATION_SCALE
    ).T
    rolling = (left + right) / 2
    speed_error = max_speed_error * np.tanh(
        ((rolling + pitch_rate) * _WHEEL_RADIUS_M - vx) / max_speed_error
    )
    forward = rolling + lean_gain * lean + rate_gain * pitch_rate + speed_gain * speed_error
    turn = wanted_yaw_rate * _HALF_TRACK_M / _WHEEL_RADIUS_M + turn_gain * (
        wanted_yaw_rate - yaw_rate
    )
    actions: Floats = np.array([forward - turn, forward + turn]).T / _ACTION_SCALE
    return actions


class Episodes:
    def __init__(self, robot: Robot, policy: Policy) -> None:
        self._clock = VirtualClock()
        self._twin = Twin(robot, self._clock)
        self._period_ns, self._kd = policy.period_ns, policy.joints["left_wheel"].kd
        self._start = self._twin.qpos.copy()
        self._mass = self._twin.model.body("base").mass
        self._nominal_mass = self._mass.item()

    def run(self, gains: Floats, seed: int) -> tuple[float, Floats]:
        """From the skid, under changing commands. Returns the cost and the observations."""
        twin, clock, random = self._twin, self._clock, np.random.default_rng(seed)
        mujoco.mj_resetData(twin.model, twin.data)
        twin.qpos[:] = self._start
        self._mass[:] = self._nominal_mass * random.uniform(0.8, 1.25)
        delay_ns = int(random.integers(20)) * NS_PER_MS
        imu, command, cost = np.zeros(10), np.zeros(2), 0.0
        observations = np.zeros((_EPISODE_STEPS, len(_OBSERVATION_SCALE)))
        for step, observation in enumerate(observations):
            if step and step % _COMMAND_STEPS == 0:
                command = random.uniform([-1, -2], [1, 2])
                twin.base_velocity[:2] += random.uniform(-0.3, 0.3, 2)
            twin.read_sensor("imu", imu)
            down, wheels = (
                rotations.gravity(imu[hal.ORIENTATION].tolist()),
                twin.qvel[twin.velocity_index],
            )
            observation[:] = (
                np.r_[down, imu[hal.ANGULAR_VELOCITY], wheels, command] * _OBSERVATION_SCALE
            )
            start_ns = clock.now_ns()
            clock.sleep_until(start_ns + delay_ns)
            twin.drive(
                slice(None), 0, feedback_law(gains, observation) * _ACTION_SCALE, 0, self._kd, 0
            )
            clock.sleep_until(start_ns + self._period_ns)
            _, pitch_rate, yaw_rate = imu[hal.ANGULAR_VELOCITY]
            speed = (wheels.mean() + pitch_rate) * _WHEEL_RADIUS_M
            cost += abs(speed - command[0]) + 0.2 * abs(yaw_rate - command[1])
            cost += 8 * down[0] ** 2 + 0.1 * pitch_rate**2
        twin.sync()
        return cost / _EPISODE_STEPS, observations


def search_gains(episodes: Episodes, random: np.random.Generator) -> Floats:
    mean, spread = np.log(_FIRST_GAINS), np.full(len(_FIRST_GAINS), 0.5)
    for generation in range(1, _GENERATIONS + 1):
        candidates = random.normal(mean, spread, (_POPULATION, len(mean)))
        seeds = random.integers(1 << 30, size=_EPISODES).tolist()
        costs = [np.mean([episodes.run(np.exp(c), seed)[0] for seed in seeds]) for c in candidates]
        elite = candidates[np.argsort(costs)[:_ELITE]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.03
        print(f"generation {generation} of {_GENERATIONS}: gains {np.exp(mean).round(2)}")
    gains: Floats = np.exp(mean)
    return gains


def imitate(gains: Floats, episodes: Episodes, random: np.random.Generator) -> bytes:
    visited = np.vstack([episodes.run(gains, seed)[1] for seed in range(150)])
    # Noisy copies teach it the way back from states that the law itself never reaches.
    inputs = np.vstack(
        [visited + random.normal(0, noise, visited.shape) for noise in (0, 0.1, 0.3)]
    )
    layers, error = mlp.fit(inputs, feedback_law(gains, inputs), (64, 64), 40_000, random)
    print(f"imitation: RMS error {error * _ACTION_SCALE:.3f} rad/s")
    return mlp.to_onnx(layers)


def train(folder: Path, seed: int = 0) -> None:
    robot, policy = load_robot(folder / "robot.toml"), load_policy(folder / "policy.toml")
    random, episodes = np.random.default_rng(seed), Episodes(robot, policy)
    model = imitate(search_gains(episodes, random), episodes, random)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "float.onnx").write_bytes(model)
        network = NetworkSettings(file="float.onnx", sha256=hashlib.sha256(model).hexdigest())
        path = Path(scratch, "policy.toml")
        in_float = dataclasses.replace(policy, path=path, network=network, reference=None)
        remember_output(policy.path, POLICY)  # its edits are carried into the new one
        report = quantize_policy(robot, in_float, folder, trial)
    if not report["ok"]:
        sys.exit(f"the new policy was not written: {report['closed_loop']['rejected']}")
    print(f"wrote {report['policy']}")


if __name__ == "__main__":
    train(Path(sys.argv[1]))

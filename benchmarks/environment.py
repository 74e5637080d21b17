"""Steps a second of the training environment on the quadruped, beside MuJoCo's own."""

import time

import _shared
import mujoco
import numpy as np

from reflexarc.hil.gate.workers import cores
from reflexarc.training.env import TwinEnv, TwinVectorEnv
from reflexarc.training.tasks.quadruped import reward, teacher

FILES = [_shared.ROOT / "examples/quadruped" / name for name in ("robot.toml", "policy.toml")]


def steps_per_s(env, steps):
    """Trotting, with the resets of staggered episodes."""
    env.reset(seed=0)
    env.fleet.stagger()
    began_s = time.perf_counter()
    for _ in range(steps):
        actions = teacher(env.fleet.motion())
        if isinstance(env, TwinVectorEnv):
            env.step(actions)
        elif any(env.step(actions[0])[2:4]):
            env.reset()
    return steps * len(env.fleet.controllers) / (time.perf_counter() - began_s)


def physics_alone(env):
    """The same model on one thread, standing, with nothing between its steps."""
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape))
    data, steps = env.fleet.bodies.data(0), 20_000
    twin, policy = env.fleet.setup.nominal, env.fleet.setup.scenario.policy
    began_s = time.perf_counter()
    mujoco.mj_step(data.model, data, steps)
    return steps * twin.step_ns / policy.period_ns / (time.perf_counter() - began_s)


def measure(_):
    one = TwinEnv(*FILES, reward=reward)
    rates = {
        "physics_alone": physics_alone(one),
        "single": steps_per_s(one, 3000),
        "batched_on_one_core": steps_per_s(TwinVectorEnv(*FILES, threads=1, reward=reward), 250),
        "batched": steps_per_s(TwinVectorEnv(*FILES, reward=reward), 250),
    }
    return {
        "cores": cores(),
        "steps_per_s": {name: round(rate) for name, rate in rates.items()},
        "batched_vs_single": round(rates["batched"] / rates["single"], 1),
    }


if __name__ == "__main__":
    _shared.report(measure, _shared.parser(__doc__).parse_args())

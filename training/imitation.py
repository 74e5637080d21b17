"""What comes before PPO: a look at the inputs, and a head start from a teacher if there is one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reflexarc.models.progress import Progress
from reflexarc.training import mlp
from reflexarc.training.env import TwinVectorEnv
from reflexarc.training.env.motion import numbers
from reflexarc.training.task import Teacher

_LOOKING_STEPS, _ROUND_STEPS, _ROUNDS = 50, 200, 3  # of each robot
_FITTING_PASSES = 30
_LEAST_SPREAD = 0.15
Act = Callable[[Any], Any]  # from observations


def measure_inputs(env: TwinVectorEnv, act: Act, noise: float) -> mlp.Scaling:
    """Of the observations, followed by the base's true state."""
    seen, _ = _roll_out(env, act, noise, _LOOKING_STEPS, None)
    return mlp.Scaling.of(seen, _LEAST_SPREAD)


def imitate(
    env: TwinVectorEnv,
    teacher: Teacher,
    scaling: mlp.Scaling,
    hidden: Sequence[int],
    noise: float,
    progress: Progress,
) -> tuple[mlp.Layers, float]:
    """DAgger: after the first round the pupil acts, so that it is corrected where it strays to.
    Returns its layers, and their RMS error.
    """
    width, random = env.fleet.observations.shape[1], env.np_random
    sizes = [width, *hidden, env.fleet.action_size]
    layers, own = mlp.random_layers(sizes, random), mlp.Scaling(*(a[:width] for a in scaling))
    act, rounds = taught_by(env, teacher), []
    for number in range(1, _ROUNDS + 1):
        progress.begin(f"imitating the teacher, round {number} of {_ROUNDS}")
        rounds.append(_roll_out(env, act, noise, _ROUND_STEPS, teacher))
        seen, wanted = (np.vstack(parts) for parts in zip(*rounds, strict=True))
        steps = mlp.steps_for(len(rounds[0][0]), _FITTING_PASSES)
        layers = mlp.fit(layers, own(seen[:, :width]), wanted, steps, random, progress)
        act = _acting(layers, own)
    return layers, float(np.sqrt(np.square(act(seen[:, :width]) - wanted).mean()))


def _acting(layers: mlp.Layers, scaling: mlp.Scaling) -> Act:
    return lambda observations: mlp.predict(layers, scaling(observations))


def taught_by(env: TwinVectorEnv, teacher: Teacher) -> Act:
    shape = env.num_envs, env.fleet.action_size
    return lambda _: numbers(teacher(env.fleet.motion()), shape, "the teacher's action")


def _roll_out(
    env: TwinVectorEnv, act: Act, noise: float, steps: int, teacher: Teacher | None
) -> tuple[Any, Any]:
    observations, info = env.reset()
    seen, wanted = [], []
    for _ in range(steps):
        seen.append(np.hstack([observations, info["base"]]))
        actions = act(observations)
        wanted.append(taught_by(env, teacher)(observations) if teacher else actions)
        noisy = actions + env.np_random.normal(0, noise, actions.shape)
        observations, _, _, _, info = env.step(noisy)
    return np.vstack(seen), np.vstack(wanted)

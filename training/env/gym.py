"""Gymnasium's two interfaces to a fleet. Their keyword arguments are those of `set_up`."""

from typing import Any

import numpy as np

from reflexarc.hil.gate.draws import Draws
from reflexarc.hil.gate.factors import Range
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import InputError, require_extra
from reflexarc.runtime.policy.network import Tensor
from reflexarc.training.env.batch import BatchedBodies
from reflexarc.training.env.bodies import Twins
from reflexarc.training.env.fleet import Fleet
from reflexarc.training.env.motion import Motion
from reflexarc.training.env.recorded import Start
from reflexarc.training.env.setup import File, set_up

require_extra("train", "gymnasium")
import gymnasium  # noqa: E402

MAX_ENVS = 4096
_UNCLIPPED = 10.0  # a space needs bounds. As in the loop, only the policy file's clip is applied.
Info = dict[str, Any]


class TwinEnv(gymnasium.Env[Tensor, Tensor]):
    """One robot, with its whole actuator models."""

    def __init__(self, robot: File, policy: File, render_mode: None = None, **options: Any) -> None:
        if render_mode:
            raise InputError("it does not render. Watch a trained policy with `run --view`.")
        setup = set_up(robot, policy, **options)
        self.fleet = Fleet(setup, Twins(setup.nominal, 1), 1)
        self.observation_space, self.action_space = _spaces(self.fleet)

    @property
    def ranges(self) -> dict[str, Range]:
        return self.fleet.ranges.now()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Tensor, Info]:
        super().reset(seed=seed)
        self.fleet.reset(self.np_random, _start(self.fleet, options))
        return self.fleet.observations[0].copy(), self._info(self.fleet.motion())

    def step(self, action: Tensor) -> tuple[Tensor, float, bool, bool, Info]:
        rewards, failed, timed_out, motion = _step(self.fleet, [action])
        info, ended = self._info(motion), (bool(failed[0]), bool(timed_out[0]))
        info |= {"result": self.fleet.end(0, ended[0])} if any(ended) else {}
        return self.fleet.observations[0].copy(), float(rewards[0]), *ended, info

    def _info(self, motion: Motion) -> Info:
        return {"base": _base(motion)[0]}


class TwinVectorEnv(gymnasium.vector.VectorEnv[Tensor, Tensor, Any]):
    """Many robots on `threads` threads, all cores by default. An episode that ends is begun again
    in the same step.
    """

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def __init__(
        self, robot: File, policy: File, num_envs: int = 128, threads: int = 0, **options: Any
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS:
            raise InputError(f"num_envs: must be from 1 to {MAX_ENVS}, not {num_envs}")
        setup, self.num_envs = set_up(robot, policy, **options), num_envs
        like = setup.scenario.draw_twin(Draws(0, {}), VirtualClock())
        self.fleet = Fleet(setup, BatchedBodies(like, num_envs, threads), num_envs)
        self.single_observation_space, self.single_action_space = spaces = _spaces(self.fleet)
        self.observation_space, self.action_space = (
            gymnasium.vector.utils.batch_space(space, num_envs) for space in spaces
        )

    @property
    def ranges(self) -> dict[str, Range]:
        return self.fleet.ranges.now()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Tensor, Info]:
        super().reset(seed=seed)
        self.fleet.reset(self.np_random, _start(self.fleet, options))
        return self.fleet.observations.copy(), self._info(self.fleet.motion(), {})

    def step(self, actions: Tensor) -> tuple[Tensor, Any, Any, Any, Info]:
        fleet, info = self.fleet, Info()
        rewards, failed, timed_out, motion = _step(fleet, actions)
        if len(ended := np.flatnonzero(failed | timed_out)):
            bases = _base(motion)
            for index in ended.tolist():
                last = {"base": bases[index], "result": fleet.end(index, bool(failed[index]))}
                final = {"final_obs": fleet.observations[index].copy(), "final_info": last}
                self._add_info(info, final, index)
            fleet.begin(ended)
            motion = fleet.motion()
        return fleet.observations.copy(), rewards, failed, timed_out, self._info(motion, info)

    def _info(self, motion: Motion, info: Info) -> Info:
        return info | {"base": _base(motion), "_base": np.ones(self.num_envs, bool)}


def _step(fleet: Fleet, actions: Any) -> tuple[Any, Any, Any, Motion]:
    if not fleet.episodes:
        raise gymnasium.error.ResetNeeded("call reset() before step()")
    return fleet.step(actions)


def _base(motion: Motion) -> Tensor:
    """What a critic may know and a robot does not."""
    parts = [motion.velocity, motion.angular_velocity, motion.gravity, motion.height_m]
    return np.column_stack(parts).astype(np.float32)


def _spaces(fleet: Fleet) -> tuple[Any, Any]:
    clips = [action.clip for action in fleet.setup.scenario.policy.actions.values()]
    reach = np.nan_to_num(clips, posinf=_UNCLIPPED).astype(np.float32)
    observations = gymnasium.spaces.Box(-np.inf, np.inf, fleet.observations.shape[1:], np.float32)
    return observations, gymnasium.spaces.Box(-reach, reach)


def _start(fleet: Fleet, options: Info | None) -> Start | None:
    usual = fleet.setup.start
    for key, value in (options or {}).items():
        if key not in ("qpos", "qvel"):
            raise InputError(f"reset: the options are qpos and qvel, not {key!r}")
        if np.shape(value) != (shape := getattr(usual, key).shape):
            raise InputError(f"reset: the twin's {key} has {shape[0]} values")
    return usual._replace(**options) if options else None

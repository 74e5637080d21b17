"""Stable-Baselines3's PPO on the batched twin, with a critic that sees the base's true state."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from reflexarc.training import mlp
from reflexarc.training.env import TwinVectorEnv

ROLLOUT_STEPS = 32  # of each robot, between updates
_CRITIC = 256, 128
_NO_CLIP = 1e6  # the loop applies only the policy file's clip, so the trainer must add none


class Learner:
    def __init__(
        self,
        env: TwinVectorEnv,
        scaling: mlp.Scaling,
        hidden: Sequence[int],
        noise: float,
        horizon_s: float,
        seed: int,
    ) -> None:
        self.scaling, self._width = scaling, env.fleet.observations.shape[1]
        self._adapter = _Adapter(env, scaling)
        gamma = math.exp(-1 / max(horizon_s * env.fleet.setup.scenario.policy.rate_hz, 10))
        self._normalized = VecNormalize(self._adapter, norm_obs=False, gamma=gamma)
        self.steps_per_update = env.num_envs * ROLLOUT_STEPS
        self._ppo = PPO(
            _Policy,
            self._normalized,
            n_steps=ROLLOUT_STEPS,
            batch_size=self.steps_per_update // 4,
            n_epochs=5,
            gamma=gamma,
            max_grad_norm=1.0,
            target_kl=0.03,
            policy_kwargs={"log_std_init": math.log(noise), "net_arch": [self._width, *hidden]},
            seed=seed,
            device="cpu",
        )
        self._ppo.set_logger(Logger(None, []))
        self._policy: Any = self._ppo.policy
        actor = [*self._policy.mlp_extractor.actor, self._policy.action_net]
        self._actor = [layer for layer in actor if isinstance(layer, torch.nn.Linear)]

    def update(self, rate: float, critic_only: bool) -> list[dict[str, Any]]:
        """Returns the results of the episodes that have ended in it."""
        for layer in self._actor:
            layer.requires_grad_(not critic_only)
        self._ppo.lr_schedule = lambda _: rate
        self._ppo.learn(self.steps_per_update, reset_num_timesteps=False, log_interval=1 << 30)
        results, self._adapter.results = self._adapter.results, []
        return results

    @property
    def noise(self) -> float:
        return float(self._policy.log_std.detach().exp().mean())

    def set_actor(self, layers: mlp.Layers) -> None:
        for layer, (weights, bias) in zip(self._actor, layers, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})

    def to_onnx(self) -> bytes:
        layers = [(a.weight.detach().numpy().T, a.bias.detach().numpy()) for a in self._actor]
        return mlp.to_onnx(layers, mlp.Scaling(*(part[: self._width] for part in self.scaling)))

    def state(self) -> dict[str, Any]:
        returns = self._normalized.ret_rms
        return {
            "policy": self._policy.state_dict(),
            "optimizer": self._policy.optimizer.state_dict(),
            "returns": [float(returns.mean), float(returns.var), float(returns.count)],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._policy.load_state_dict(state["policy"])
        self._policy.optimizer.load_state_dict(state["optimizer"])
        returns = self._normalized.ret_rms
        returns.mean, returns.var, returns.count = np.array(state["returns"])


class _Networks(torch.nn.Module):  # type: ignore[misc]
    """The actor sees only the first inputs: those that the robot has."""

    def __init__(self, actor: Sequence[int], critic: Sequence[int]) -> None:
        super().__init__()
        self._width, self.latent_dim_pi, self.latent_dim_vf = actor[0], actor[-1], critic[-1]
        self.actor, self.forward_critic = _stack(actor, torch.nn.Tanh), _stack(critic, torch.nn.ELU)

    def forward_actor(self, inputs: Any) -> Any:
        return self.actor(inputs[:, : self._width])

    def forward(self, inputs: Any) -> tuple[Any, Any]:
        return self.forward_actor(inputs), self.forward_critic(inputs)


def _stack(sizes: Sequence[int], activation: Any) -> Any:
    pairs = [(torch.nn.Linear(n, m), activation()) for n, m in itertools.pairwise(sizes)]
    return torch.nn.Sequential(*itertools.chain(*pairs))


class _Policy(ActorCriticPolicy):
    def _build_mlp_extractor(self) -> None:
        networks: Any = _Networks(list(map(int, self.net_arch)), [self.features_dim, *_CRITIC])
        self.mlp_extractor = networks


class _Adapter(VecEnv):
    """From Gymnasium's vector interface to that of Stable-Baselines3."""

    def __init__(self, env: TwinVectorEnv, scaling: mlp.Scaling) -> None:
        self._env, self._scaling = env, scaling
        self.results: list[dict[str, Any]] = []
        actions = Box(-_NO_CLIP, _NO_CLIP, (env.fleet.action_size,))
        super().__init__(env.num_envs, Box(-np.inf, np.inf, scaling.mean.shape), actions)

    def reset(self) -> Any:
        observations, info = self._env.reset(seed=self._seeds[0])
        self._env.fleet.stagger()
        return self._inputs(observations, info["base"])

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, failed, timed_out, info = self._env.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for i in np.flatnonzero(failed | timed_out):
            final = info["final_info"]
            infos[i]["terminal_observation"] = self._inputs(info["final_obs"][i], final["base"][i])
            infos[i]["TimeLimit.truncated"] = timed_out[i]
            if final["result"]["whole"][i]:
                self.results.append({key: values[i] for key, values in final["result"].items()})
        return self._inputs(observations, info["base"]), rewards, failed | timed_out, infos

    def _inputs(self, observations: Any, base: Any) -> Any:
        return self._scaling(np.hstack([observations, base])).astype(np.float32)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **named: Any) -> Any:
        return [getattr(self._env, method_name)(*args, **named)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._env.close()

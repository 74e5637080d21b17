"""From two files to a quantized policy: imitate, run PPO, export and quantize."""

import hashlib
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from reflexarc.hil.gate.workers import cores
from reflexarc.hil.trial import trial
from reflexarc.models import progress as silent
from reflexarc.models.policy_folder import PolicyFolder, choose_target
from reflexarc.models.quantize import quantize_policy
from reflexarc.runtime.errors import InputError, ReflexarcError, RefusedError
from reflexarc.runtime.files.outputs import TRAINING_LOG, check_output, check_place, write_output
from reflexarc.runtime.files.policy import load_policy
from reflexarc.training import imitation, mlp
from reflexarc.training.checkpoint import load_checkpoint, save_checkpoint
from reflexarc.training.env import TwinVectorEnv
from reflexarc.training.env.ranges import Randomize
from reflexarc.training.env.setup import RECORDED_SHARE
from reflexarc.training.ppo import Learner
from reflexarc.training.task import Task, load_task

_FIRST_NOISE, _NOISE_WITH_TEACHER = 0.4, 0.35  # of an action
_FIRST_RATE, _RATE_WITH_TEACHER, _LAST_SHARE = 1e-3, 3e-4, 0.1
_CRITIC_UPDATES = 10  # before a taught actor may change: an untrained critic would undo it
_SAVE_EVERY_S, _RECENT_EPISODES = 20.0, 200
_COLUMNS = "steps", "seconds", "reward", "passed", "tracking_error_mps", "noise", "reach"
Row = dict[str, float | None]


class Progress(silent.Progress, Protocol):
    def notify(self, message: str) -> None: ...

    def describe(self, what: str) -> None: ...


@dataclass(frozen=True)
class Plan:
    robot: Path
    policy: Path
    folder: Path
    steps: int = 2_000_000
    task: Path | None = None
    randomize: Randomize = "fixed"
    settings: Path | None = None
    recordings: Sequence[Path] = ()
    recorded_share: float = RECORDED_SHARE
    hidden: Sequence[int] = (128, 128)
    envs: int = 128
    horizon: float = 1.0  # seconds
    jobs: int | None = None
    seed: int = 0
    quantize: bool = True


class Training:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._task = load_task(plan.task) if plan.task else Task()
        jobs = plan.jobs or cores()
        torch.set_num_threads(min(jobs, 4))  # the networks are small
        keys = "randomize", "settings", "recordings", "recorded_share"
        options = {key: getattr(plan, key) for key in keys} | {"reward": self._task.reward}
        self._env = TwinVectorEnv(plan.robot, plan.policy, plan.envs, jobs, **options)
        self._setup = setup = self._env.fleet.setup
        if setup.scenario.policy.chunk.steps > 1:
            raise InputError(f"{plan.policy}: action.chunk: PPO learns single actions. Remove it.")
        choose_target(setup.scenario.policy, plan.folder)
        self._float_path = choose_target(
            setup.scenario.policy, plan.folder / "float", "policy-float"
        )
        for notice in setup.notices:
            progress.notify(notice)
        if setup.scenario.policy.estimator:
            progress.notify("its estimator knows another gait. Afterwards, learn that again.")
        self._checkpoint, self._origin = plan.folder / "checkpoint.pt", self._what_it_depends_on()
        self._steps, self._seconds = 0, 0.0
        self._imitation_error: float | None = None
        self._rows: list[Row] = []
        check_place(self._checkpoint)
        check_output(plan.folder / "progress.csv", TRAINING_LOG)
        saved = load_checkpoint(self._checkpoint, self._origin)
        made = [plan.folder / "progress.csv", plan.folder / "policy.toml", self._float_path]
        if not saved and (taken := next((path for path in made if path.exists()), None)):
            raise InputError(f"{taken} exists, with no checkpoint. Choose another folder with -o.")
        self._learner = self._resume(saved) if saved else self._begin()

    def run(self) -> dict[str, Any]:
        """Returns the report."""
        self._learn()
        folder = PolicyFolder(self._setup.scenario.policy, self._float_path)
        folder.document["network"] = folder.store(self._learner.to_onnx(), "policy-float.onnx")
        folder.document.pop("reference", None)
        folder.bring_estimator()
        folder.write()
        report = {
            **self._rows[-1],
            "imitation_error": self._imitation_error,
            "ranges": {name: [span.low, span.high] for name, span in self._env.ranges.items()},
            "float_policy": str(self._float_path),
        }
        return {**self._quantize(), **report}

    def _what_it_depends_on(self) -> dict[str, Any]:
        plan, scenario = self._plan, self._setup.scenario

        def digest(path: Path | None) -> str | None:
            if path is None:
                return None
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        names = "robot file", "policy file", "--task", "--settings"
        files = zip(names, (plan.robot, plan.policy, plan.task, plan.settings), strict=True)
        keys = "randomize", "recorded_share", "envs", "horizon", "seed"
        return {
            **{name: digest(path) for name, path in files},
            "scene": scenario.scene_digest(),
            "actuator model": hashlib.sha256(repr(scenario.actuators).encode()).hexdigest(),
            "--recording": [digest(path) for path in plan.recordings],
            "--hidden": list(plan.hidden),
            **{f"--{key.replace('_', '-')}": getattr(plan, key) for key in keys},
        }

    def _begin(self) -> Learner:
        plan, env, teacher = self._plan, self._env, self._task.teacher
        noise = _NOISE_WITH_TEACHER if teacher else _FIRST_NOISE
        self._progress.begin("measuring the inputs")
        env.reset(seed=plan.seed)
        idle = np.zeros((plan.envs, env.fleet.action_size))
        act = imitation.taught_by(env, teacher or (lambda _: idle))
        scaling = imitation.measure_inputs(env, act, noise)
        learner = Learner(env, scaling, plan.hidden, noise, plan.horizon, plan.seed % 2**32)
        if teacher:
            taught = imitation.imitate(env, teacher, scaling, plan.hidden, noise, self._progress)
            learner.set_actor(taught[0])
            self._imitation_error = round(taught[1], 4)
        return learner

    def _resume(self, saved: dict[str, Any]) -> Learner:
        plan = self._plan
        self._steps, self._seconds, self._rows = saved["steps"], saved["seconds"], saved["rows"]
        self._imitation_error = saved["imitation_error"]
        self._progress.notify(f"going on from step {self._steps:,} in {self._checkpoint}")
        self._env.fleet.ranges.reach.update(saved["reach"])
        scaling = mlp.Scaling(*(np.array(part, "f4") for part in saved["scaling"]))
        seed = (plan.seed + self._steps) % 2**32  # or it would play the same episodes again
        learner = Learner(self._env, scaling, plan.hidden, _FIRST_NOISE, plan.horizon, seed)
        learner.restore(saved["learner"])
        return learner

    def _learn(self) -> None:
        total, learner, is_taught = self._plan.steps, self._learner, bool(self._task.teacher)
        recent: deque[dict[str, Any]] = deque(maxlen=_RECENT_EPISODES)
        self._progress.begin("PPO", total)
        self._progress.advance(self._steps)
        saved_s = began_s = time.monotonic()
        before_s = self._seconds
        try:
            while self._steps < total:
                share = 1 - (1 - _LAST_SHARE) * self._steps / total
                waits = is_taught and self._steps < _CRITIC_UPDATES * learner.steps_per_update
                rate = share * (_RATE_WITH_TEACHER if is_taught else _FIRST_RATE)
                recent += learner.update(rate, critic_only=waits)
                self._steps += learner.steps_per_update
                self._seconds = before_s + time.monotonic() - began_s
                self._rows.append(row := self._row(recent))
                self._progress.advance(learner.steps_per_update)
                self._progress.describe(_sentence(row, total))
                if time.monotonic() - saved_s > _SAVE_EVERY_S:
                    saved_s = time.monotonic()
                    self._save()
        finally:
            self._save()
            if self._steps < total:
                self._progress.notify(f"saved at step {self._steps:,}. The same command goes on.")

    def _row(self, recent: Sequence[dict[str, Any]]) -> Row:
        means = [[each[key] for each in recent] for key in ("mean_reward", *_COLUMNS[3:5])]
        means += [[self._learner.noise], list(self._env.fleet.ranges.reach.values())]
        values = [round(float(np.mean(each)), 4) if each else None for each in means]
        return dict(zip(_COLUMNS, [self._steps, round(self._seconds, 1), *values], strict=True))

    def _save(self) -> None:
        state = {
            "steps": self._steps,
            "seconds": self._seconds,
            "rows": self._rows,
            "imitation_error": self._imitation_error,
            "reach": self._env.fleet.ranges.reach,
            "scaling": [part.tolist() for part in self._learner.scaling],
            "learner": self._learner.state(),
        }
        save_checkpoint(self._checkpoint, self._origin, state)
        lines = [",".join("" if v is None else str(v) for v in row.values()) for row in self._rows]
        text = "\n".join([",".join(_COLUMNS), *lines, ""])
        write_output(self._plan.folder / "progress.csv", TRAINING_LOG, text.encode())

    def _quantize(self) -> dict[str, Any]:
        policy = problem = None
        if self._plan.quantize:
            files = self._setup.scenario.robot, load_policy(self._float_path)
            problem = "no int8 candidate behaved like it. Raise --steps, or run it in float."
            try:
                made = quantize_policy(*files, self._plan.folder, trial, progress=self._progress)
                policy, problem = made["policy"], None if made["ok"] else problem
            except ReflexarcError as error:
                advice = "\nRaise --steps to train on." * isinstance(error, RefusedError)
                problem = str(error).splitlines()[0] + advice
        if not policy and (earlier := self._plan.folder / "policy.toml").exists():
            self._progress.notify(f"{earlier} is still that of an earlier step")
        return {"ok": problem is None, "policy": policy, "problem": problem}


def _sentence(row: Row, total: int) -> str:
    text = f"step {row['steps']:,} of {total:,}"
    if row["reward"] is not None:
        text += f": reward {row['reward']:.3f}, {row['passed']:.0%} pass"
    text += f", {error:.2f} m/s off" if (error := row["tracking_error_mps"]) else ""
    return text + (f", ranges {reach:.2f} of the gate's" if (reach := row["reach"]) else "")

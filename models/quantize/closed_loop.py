"""The float policy's episodes, and whether another policy's match them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reflexarc.models.episodes import Outcome, Trial, draw_episode
from reflexarc.models.progress import Progress
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.policy.pipeline import Pipeline

CALIBRATION_EPISODES = 8
_LEVELS = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 0.0)
_TRACKING_SHARE, _TRACKING_MPS = 0.1, 0.01  # either is close enough
_POSE_RAD = 0.02


@dataclass
class Episodes:
    level: float
    seeds: Sequence[int]
    outcomes: list[Outcome] = field(default_factory=list)
    observations: list[Floats] = field(default_factory=list)  # for each that took a step

    @property
    def failures(self) -> list[str]:
        return [outcome.failure for outcome in self.outcomes if outcome.failure]

    def play(
        self, pipeline: Pipeline, trial: Trial, progress: Progress, max_failures: float = np.inf
    ) -> "Episodes":
        """Gives up once more have failed than `max_failures`."""
        rows: list[np.ndarray] = []
        for seed in self.seeds:
            episode = draw_episode(pipeline.policy, seed, self.level)
            outcome = trial(pipeline, episode, lambda: rows.append(pipeline.observation.copy()))
            self.outcomes.append(outcome)
            if finite := [row for row in rows if np.isfinite(row).all()]:
                self.observations.append(np.array(finite, np.float64))
            rows.clear()
            progress.advance()
            if len(self.failures) > max_failures:
                break
        return self


def hardest_passed(
    original: Pipeline, first_seed: int, trial: Trial, progress: Progress
) -> Episodes:
    """Episodes in which the float policy mostly falls would let any candidate through.

    If it fails even at rest, those are returned.
    """
    seeds = range(first_seed, first_seed + CALIBRATION_EPISODES)
    for level in _LEVELS:
        progress.begin(f"calibrating, with commands and pushes at {level:.0%}", len(seeds))
        episodes = Episodes(level, seeds).play(original, trial, progress, max_failures=0)
        if not episodes.failures:
            break
    return episodes


def compare(robot: Robot, policy: Policy, original: Episodes, other: Episodes) -> dict[str, Any]:
    """`rejected` says why, or is None. Errors are over the episodes that both passed."""
    pairs = list(zip(original.outcomes, other.outcomes, strict=False))
    passed = [pair for pair in pairs if not (pair[0].failure or pair[1].failure)]
    before, after = (_mean(pair[i].tracking_error_mps for pair in passed) for i in (0, 1))
    posed = [i for i, name in enumerate(robot.joints) if _holds_a_position(policy, name)]
    shifts = [np.abs(a.mean_pose - b.mean_pose)[posed].max(initial=0) for a, b in passed]
    shift = round(float(np.median(shifts)), 5) if shifts else None
    rejected = None
    if len(other.failures) > len(original.failures):
        rejected = (
            f"it failed {len(other.failures)} of its first {len(pairs)} episodes, and float "
            f"{len(original.failures)} of {len(original.outcomes)}: {other.failures[0]}"
        )
    elif shift is None:
        rejected = "there is no episode that both it and float passed"
    elif before is not None and after is not None:
        if abs(after - before) > max(_TRACKING_SHARE * before, _TRACKING_MPS):
            rejected = f"its tracking error is {after:.3f} m/s, and that of float {before:.3f}"
    elif shift > _POSE_RAD:
        rejected = f"it holds a joint {shift:.3f} rad from where float does"
    return {
        "rejected": rejected,
        "episodes": len(pairs),
        "failures": {"float32": len(original.failures), "int8": len(other.failures)},
        "tracking_error_mps": {"float32": before, "int8": after},
        "pose_shift_rad": shift,
    }


def _holds_a_position(policy: Policy, joint: str) -> bool:
    return joint in policy.actions and policy.actions[joint].field == "position"


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known), 4) if known else None

"""What a gate's episodes show together, and what they leave open."""

from typing import Any

import numpy as np

from reflexarc.hil.gate import statistics
from reflexarc.hil.gate.episode import Result
from reflexarc.hil.gate.job import Job
from reflexarc.hil.gate.scorer import describe_progress, judged_commands

PASSED, FAILED, TOO_FEW = "passed", "failed", "too few episodes"
NOT_JUDGED, CRITERIA_MET = "not judged", "criteria met"
_LEAST_RMS, _LEAST_EPISODES = 0.1, 5  # below these, drift and pushes outweigh a command


def judge(job: Job, runs: list[Result]) -> dict[str, Any]:
    """`ok` says that nothing failed. Only `outcome` says whether that proves anything."""
    passed, required = sum(run["passed"] for run in runs), job.criteria.pass_rate
    judged, followed = judged_commands(job.policy, job.floats), _followed(runs)
    ignored = [
        describe_progress(name, each["progress"])
        for name, each in followed.items()
        if each["rms"] >= _LEAST_RMS and each["progress"] < job.criteria.min_progress
    ]
    needed = statistics.episodes_needed(required)
    rate = f"{passed / len(runs):.1%} of the episodes pass, and {required:.0%} must"
    if passed / len(runs) < required:
        outcome, why = FAILED, rate
    elif ignored and len(runs) >= _LEAST_EPISODES:
        outcome, why = FAILED, f"over all episodes, {ignored[0]}"
    elif not is_judged(job):
        seen = "a fault or a fall" if job.floats else "a fault"
        outcome, why = NOT_JUDGED, f"the twin cannot measure its task, so only {seen} could fail it"
    elif len(runs) < needed:
        outcome, why = TOO_FEW, f"it takes {needed} episodes to show a pass rate of {required:.0%}"
    elif not judged:
        outcome, why = CRITERIA_MET, "the twin cannot measure whether it does its task"
    else:
        outcome, why = PASSED, rate
    return {
        "ok": outcome != FAILED,
        "outcome": outcome,
        "why": why,
        "episodes": len(runs),
        "passed": passed,
        "pass_rate": passed / len(runs),
        "interval": statistics.interval(passed, len(runs)),
        "confidence": statistics.CONFIDENCE,
        "required_pass_rate": required,
        "followed": followed,
        **{key: _mean(runs, key) for key in ("tracking_error_mps", "turning_error_rad_s")},
        "not_judged": not_judged(job),
    }


def is_judged(job: Job) -> bool:
    """By a command, or by a limit of the user's on something that this twin can exceed."""
    measurable = {"joint_error_rad", "limited_share"} | ({"tilt_rad"} if job.floats else set())
    return bool(judged_commands(job.policy, job.floats) or measurable & set(job.criteria.limits()))


def not_judged(job: Job) -> list[str]:
    """The commands that are given, and that the twin cannot measure."""
    judged, given = (
        judged_commands(job.policy, job.floats),
        zip(job.policy.commands, job.commands, strict=True),
    )
    return [bounds.name for bounds, span in given if bounds.name not in judged and any(span)]


def _followed(runs: list[Result]) -> dict[str, dict[str, float]]:
    """Each command's progress over all episodes, as if they were one."""
    found = {}
    for name in dict.fromkeys(name for run in runs for name in run["followed"]):
        asked = [(r["followed"][name], r["time_s"]) for r in runs if name in r["followed"]]
        weights = np.array([each["rms"] ** 2 * time_s for each, time_s in asked])
        if weights.any():
            progress = np.average([each["progress"] for each, _ in asked], weights=weights)
            rms = np.sqrt(weights.sum() / sum(time_s for _, time_s in asked))
            found[name] = {"progress": round(float(progress), 4), "rms": round(float(rms), 4)}
    return found


def _mean(runs: list[Result], key: str) -> float | None:
    known = [run[key] for run in runs if run[key] is not None and run["time_s"]]
    return round(sum(known) / len(known), 4) if known else None

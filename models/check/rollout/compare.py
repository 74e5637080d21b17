"""All that a rollout can tell without the twin."""

from dataclasses import replace

from reflexarc.models.check.findings import Check, Finding, number, skipped, some_of
from reflexarc.models.check.rollout.action import check_action
from reflexarc.models.check.rollout.file import Rollout
from reflexarc.models.check.rollout.fitting import is_near
from reflexarc.models.check.rollout.observation import check_observation
from reflexarc.models.check.rollout.replay import replay
from reflexarc.models.check.stage import Stage


def compare(stage: Stage, rollout: Rollout) -> list[Check]:
    policy, theirs_hz = stage.policy, rollout.rate_hz
    if theirs_hz is None:
        rate = skipped("rate", "the rollout has no time")
    elif is_near(theirs_hz, policy.rate_hz):
        rate = Check("rate", f"{policy.rate_hz:g} Hz, as in the rollout")
    else:
        found = Finding("rate", "rate_hz", f"the trainer runs at {number(theirs_hz)} Hz.")
        rate = Check("rate", f"{policy.rate_hz:g} Hz", [found])
        policy = replace(policy, rate_hz=theirs_hz)  # or clocks and rate limits would differ too
    stage = Stage(stage.robot, policy)
    raw, targets = replay(stage, rollout)
    observation = check_observation(stage, rollout, raw)
    if absent := [name for name in policy.joints if rollout.joints and name not in rollout.joints]:
        found = Finding("name", "joints", f"the trainer has no {some_of(absent)}.")
        observation = replace(observation, findings=[found, *observation.findings])
    return [rate, observation, check_action(policy, rollout, targets)]

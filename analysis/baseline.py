"""A drift baseline, from recordings of the robot in good health."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reflexarc.analysis.replay.files import recorded_policies, recorded_robot
from reflexarc.analysis.replay.ticks import Ticks
from reflexarc.models.torque_fit import HIDDEN, fit_network
from reflexarc.runtime.drift import torque_model
from reflexarc.runtime.drift.files import Baseline, made_with
from reflexarc.runtime.drift.monitor import FOLLOWING
from reflexarc.runtime.drift.motion import Row, Sampler, Samples
from reflexarc.runtime.drift.torque_model import Errors, TorqueModel, joined
from reflexarc.runtime.drift.watches import DELAY_WINDOW_S, WINDOW_S
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.hal import Floats, JointCommand, RobotState
from reflexarc.runtime.telemetry.feed import REPLAY_TIMES, policy_topics
from reflexarc.runtime.telemetry.recording import Recording, read_recording

LEAST_S, ADVISED_S, MOST_S = 60, 600, 1800
FOLDS = 6  # with fewer, the networks too often agree by chance where all are wrong
_MOST_STEPS = 20_000
_SIGMAS = 4.5  # of what the baseline itself shows, on stretches that a network has not seen
_LEAST_DELAY_MS, _LEAST_MISFIT = 3.0, 2.0
_LEAST_FRICTION = 0.0025  # of a joint's torque limit
_LEAST_SCALE = 0.01  # for what hardly varied, so that its noise is not blown up
_ENDLESS_RAD = 1e9  # as the scale of a wheel's angle, it hides how far the robot has driven


class Second(NamedTuple):
    policy: str
    samples: Samples
    ages_ms: Floats


def make_baseline(
    paths: Sequence[Path],
    policy_name: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Baseline:
    """Of the policy that ran longest, unless one is named."""
    first, *others = recordings = [read_recording(path) for path in paths]
    robot, policies = recorded_robot(first), {p.name: p for p in recorded_policies(first)}
    if not policies:
        raise InputError(
            f"{first.path} is of a run without a policy. Give a recording of a policy."
        )
    if policy_name and policy_name not in policies:
        hint = suggest(policy_name, policies)
        raise InputError(f"--policy: {first.path} has no policy named '{policy_name}'. {hint}")
    for other in others:
        if _settings(other) != _settings(first):
            raise InputError(f"{other.path} has other settings than {first.path}. Leave one out.")
    say("reading")
    seconds, counts = [], Counter(dict.fromkeys(policies, 0))
    for second in (second for recording in recordings for second in _seconds(recording)):
        if policy_name in (None, second.policy):
            seconds.append(second)
            counts[second.policy] += 1
            if counts[second.policy] >= MOST_S:
                break
    name = policy_name or counts.most_common(1)[0][0]
    seconds = [second for second in seconds if second.policy == name]
    if len(seconds) < LEAST_S:
        raise InputError(
            f"{first.path}: the policy '{name}' runs for {len(seconds)} s with fresh samples, and "
            f"a baseline needs {LEAST_S}. Record {ADVISED_S // 60} minutes of all that it does."
        )
    wheels = [i for i, joint in enumerate(robot.joints.values()) if joint.continuous]
    model, errors = _fit([second.samples for second in seconds], wheels, say)
    max_torque = np.array([joint.max_torque_nm for joint in robot.joints.values()])
    columns = _limits(errors, [second.ages_ms for second in seconds], max_torque)
    commands = np.vstack([second.samples.command for second in seconds])
    return Baseline.model_validate(
        {
            "seconds": len(seconds),
            "world": first.about["world"],
            "made_with": made_with(robot, policies[name]),
            "imu": next(iter(robot.sensors_of("imu")), None),
            "joints": {
                joint: {key: _rounded(column)[i] for key, column in columns.items()}
                for i, joint in enumerate(robot.joints)
            },
            "commands": {
                bounds.name: _rounded(np.array([seen.min(), seen.max()]))
                for bounds, seen in zip(policies[name].commands, commands.T, strict=True)
            },
            "model": {
                "hidden": HIDDEN,
                "motion_mean": model.motion[0].tolist(),
                "motion_scale": model.motion[1].tolist(),
                "torque_mean": model.torque[0].tolist(),
                "torque_scale": model.torque[1].tolist(),
                "networks": [[*map(_rounded, network)] for network in model.networks],
            },
        }
    )


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values.ravel().tolist()]


def _settings(recording: Recording) -> dict[str, object]:
    robot = recorded_robot(recording)
    return {policy.name: made_with(robot, policy) for policy in recorded_policies(recording)}


def _seconds(recording: Recording) -> Iterator[Second]:
    robot, policies = recorded_robot(recording), recorded_policies(recording)
    topics = policy_topics([policy.name for policy in policies])
    samplers = {policy.name: Sampler(policy.rate_hz) for policy in policies}
    joints, imus, last = list(robot.joints), robot.sensors_of("imu")[:1], None
    for tick in Ticks(recording):
        loop, name = tick.loop, tick.chosen or policies[0].name
        plays = loop["mode"] in FOLLOWING and loop["policy_is_on"] and loop["blend"] == 1
        if tick.follows_gap or name != last:
            samplers[name].interrupt()
        if not (last := name if plays else None):
            continue
        sent_ns = tick.topics["replay"]["times_ns"][REPLAY_TIMES.index("sent")]
        row = Row(
            int(recording.about["started_ns"]) + sent_ns,
            bool(loop["policy_ran"]),
            tick.rows("joints", RobotState.JOINT_FIELDS, joints),
            tick.rows("applied", JointCommand.FIELDS, joints),
            np.array([x for imu in imus for x in tick.topics["sensors"][imu].values()], float),
            np.array([*tick.topics.get(topics[name], {}).get("command", {}).values()], float),
        )
        samplers[name].add(row)
        if samplers[name].has_a_second:
            second = Second(name, *samplers[name].take())
            if 2 * len(second.samples.torque) > len(second.ages_ms):
                yield second


def _fit(
    seconds: list[Samples], wheels: list[int], say: Callable[[str], None]
) -> tuple[TorqueModel, list[Errors]]:
    """Each network is kept from a part of the time, in which its errors are then honest."""
    motion, torque = (np.vstack([second[i] for second in seconds]) for i in (0, 1))
    scales = [np.array([x.mean(0), np.maximum(x.std(0), _LEAST_SCALE)]) for x in (motion, torque)]
    scales[0][1, wheels] = _ENDLESS_RAD
    inputs, targets = (motion - scales[0][0]) / scales[0][1], (torque - scales[1][0]) / scales[1][1]
    folds = np.arange(len(seconds)) // WINDOW_S % FOLDS
    fold_of_step = np.repeat(folds, [len(second.torque) for second in seconds])
    networks = []
    for fold in range(FOLDS):
        say(f"fitting {fold + 1} of {FOLDS}")
        seen = fold_of_step != fold
        steps = min(math.ceil(seen.sum() * min(torque.shape[1] / 8, 1)), _MOST_STEPS)
        networks.append(fit_network(inputs[seen], targets[seen], steps, fold))
    alone = [TorqueModel(scales[0], scales[1], [network]) for network in networks]
    errors = [alone[fold].errors(second) for fold, second in zip(folds, seconds, strict=True)]
    return alone[0]._replace(networks=networks), errors


def _limits(errors: list[Errors], ages_ms: list[Floats], max_torque: Floats) -> dict[str, Floats]:
    def limit(changes: list[Floats], least: Floats | float) -> Floats:
        """A short recording has few windows, whose scatter can be small by luck."""
        sigmas = _SIGMAS * math.sqrt(max(ADVISED_S / len(errors), 1))
        found: Floats = np.maximum(sigmas * np.sqrt(np.square(changes).mean(axis=0)), least)
        return found

    delay_ms = np.median(np.vstack(ages_ms), axis=0)
    starts = range(0, len(ages_ms), DELAY_WINDOW_S)
    delays = [np.median(np.vstack(ages_ms[i : i + DELAY_WINDOW_S]), 0) - delay_ms for i in starts]
    windows = [slice(i, i + WINDOW_S) for i in range(0, len(errors) - WINDOW_S + 1, 2)]
    added, uncertainty = np.stack([*map(torque_model.added_friction_nm, errors)], axis=1)
    friction = [np.average(added[w], axis=0, weights=uncertainty[w] ** -2) for w in windows]
    misfit = np.max([torque_model.misfit(joined(errors[w])) for w in windows], axis=0)
    return {
        "delay_ms": delay_ms,
        "delay_limit_ms": limit(delays, _LEAST_DELAY_MS),
        "friction_limit_nm": limit(friction, _LEAST_FRICTION * max_torque),
        "misfit_limit": np.maximum(1.5 * misfit, _LEAST_MISFIT),
        "sliding": np.square(joined(errors).sliding).mean(axis=0),
    }

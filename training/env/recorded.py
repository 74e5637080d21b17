"""Episodes that begin where the robot has been, and keep the time that it kept."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reflexarc.analysis.blocks import RUNNING, Reader
from reflexarc.analysis.origins import other_robot
from reflexarc.analysis.sampling import Sampler
from reflexarc.hil.evidence.guided_twin import SETTLING_S, GuidedTwin
from reflexarc.hil.evidence.posing import Poser
from reflexarc.hil.evidence.segment import Segment
from reflexarc.hil.twin import Twin
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.telemetry.recording import read_recording

MOST_IMU_AGE_MS = 100


class Timing(NamedTuple):
    """A row for each tick, to be repeated for as long as the episode lasts."""

    late_ms: Floats  # beyond the delay that the loop holds
    imu_age_ms: Floats  # over the joints'
    is_stale: Any  # for each joint


class Start(NamedTuple):
    qpos: Floats
    qvel: Floats
    command: Floats  # that the motors are under
    timing: Timing | None = None


def recorded_starts(robot: Robot, policy: Policy, paths: Sequence[Path]) -> list[Start]:
    """From up to 48 s of each recording, spread evenly over it."""
    if not paths:
        return []
    poser = Poser(twin := Twin(robot, VirtualClock()), robot)
    if twin.floats and not robot.sensors_of("imu"):
        raise InputError(f"{robot.path} has no IMU, so no recording says how its base stood")
    guided, starts = GuidedTwin(robot) if twin.floats else None, []
    for path in paths:
        found = [s for each in _segments(robot, path) for s in _starts(each, policy, poser, guided)]
        if not found:
            raise InputError(
                f"{path} has no segment of {SETTLING_S:g} s in which a policy ran and every device "
                "was heard. Record a longer run."
            )
        starts += found
    return starts


def _segments(robot: Robot, path: Path) -> list[Segment]:
    reader, sampler = Reader(read_recording(path)), Sampler()
    if reason := other_robot(reader.robot, robot):
        raise InputError(f"{path}: {reason}")
    for block in reader.blocks():
        sampler.offer(block)
    order = [list(reader.robot.joints).index(name) for name in robot.joints]
    return [Segment(t, order) for t in sampler.segments() if (t.mode == RUNNING).all()]


def _starts(
    segment: Segment, policy: Policy, poser: Poser, guided: GuidedTwin | None
) -> list[Start]:
    twin, timing, starts = poser.twin, _timing(segment, policy), []
    bases = guided.base_motion(segment, twin.model.opt.timestep) if guided else None
    if guided and bases is None:
        return []
    is_usable = segment.is_heard.all(axis=1) & (segment.time_s > segment.time_s[0] + SETTLING_S)
    for tick in np.flatnonzero(is_usable).tolist():
        poser.pose(segment.aligned[tick], segment.velocity[tick], segment.imu_at(tick))
        if bases is not None:
            twin.base_pose[2], twin.base_velocity[:3] = bases[tick, 0], bases[tick, 1:]
        from_here = Timing(*(np.roll(column, -tick, axis=0) for column in timing))
        starts.append(
            Start(twin.qpos.copy(), twin.qvel.copy(), segment.commands[tick - 1], from_here)
        )
    return starts


def _timing(segment: Segment, policy: Policy) -> Timing:
    """Only a tick that sends a new action has a latency. The others get their neighbours'."""
    ticks, rows = segment.ticks, np.arange(len(segment.time_s))
    known = np.isfinite(ticks.latency_ms)
    latency_ms = (
        np.interp(rows, rows[known], ticks.latency_ms[known]) if known.any() else 0.0 * rows
    )
    late_ms = np.maximum(latency_ms - 1000 * (policy.timing.delay_s or 0), 0)
    age_ms = np.nan_to_num(1000 * (segment.time_s - ticks.imu_s)).clip(0, MOST_IMU_AGE_MS)
    is_stale = np.diff(segment.sample_s, axis=0, prepend=-np.inf) < segment.period_s / 2
    return Timing(late_ms, age_ms, is_stale)

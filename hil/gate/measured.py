"""What the robot's recordings, or else its buses, say about the factors."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reflexarc.analysis.blocks import IDLE
from reflexarc.hil.gate.factors import FACTORS, Range
from reflexarc.hil.gate.flaws import loss_for
from reflexarc.hil.preflight.devices import wire_budget
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.policy_io import PolicyIO
from reflexarc.runtime.telemetry.recording import read_recording

_MOST_TICKS, _LEAST_TICKS = 30_000, 50  # of each recording
_REAL = "measured"
_NOISES = {"position": "position_noise_rad", "velocity": "velocity_noise_rad_s"}


class Measured(NamedTuple):
    ranges: dict[str, Range]
    robot_values: dict[str, tuple[float, str]]  # a factor's value, and how it is known


def measure(pipeline: Pipeline, recordings: Sequence[Path]) -> Measured:
    """For a gate. What an emulator made up says nothing about the robot."""
    ranges, found = measure_recordings(pipeline, recordings, only_real=True)
    if "delay_ms" not in found and (budget := wire_budget(pipeline)):
        found["delay_ms"] = budget.layout().latency_ns / 1e6, "calculated for its buses"
    return Measured(ranges, found)


def measure_recordings(
    policy_io: PolicyIO, recordings: Sequence[Path], only_real: bool = False
) -> Measured:
    """A measurement moves a range, and never narrows it: one day's robot is not every day's."""
    found: dict[str, tuple[float, str]] = {}
    for path in recordings:
        values, how = _of_recording(policy_io.robot.name, path)
        if only_real and how != _REAL:
            continue
        found |= {n: (v, how) for n, v in values.items() if v >= found.get(n, (0, ""))[0]}
    ranges = {}
    for name, (value, _) in found.items():
        low, high = FACTORS[name].default
        if name == "delay_ms":  # the loop itself holds a declared delay
            own = max(value - 1000 * (policy_io.policy.timing.delay_s or 0), 0)
            low, high = own + low, own + high
        else:
            low, high = max(low, value), max(high, 2 * value)
        limit = FACTORS[name].allowed[1]
        low, high = (float(f"{min(end, limit):.3g}") for end in (low, high))
        ranges[name] = Range(low, high, "measured")
    return Measured(ranges, found)


def _of_recording(robot: str, path: Path) -> tuple[dict[str, float], str]:
    recording = read_recording(path)
    if (other := recording.about.get("robot")) != robot:
        raise InputError(f"{path} is of the robot '{other}', not '{robot}'. Leave it out.")
    latencies, origins, sampled = [], set(), []
    idle: dict[str, list[Any]] = defaultdict(list)
    ticks, tick = 0, {"mode": IDLE, "policy_ran": 0}
    for topic, message in recording.messages("loop", "joints", "sensors", "events"):
        if topic == "/loop":
            ticks, tick = ticks + 1, message
            latencies += [message["latency_ms"]] if message["latency_ms"] is not None else []
            if ticks > _MOST_TICKS:
                break
        elif topic == "/events":
            origins |= {message["origin"]} if message["event"] == "device" else set()
        elif tick["mode"] == IDLE:
            for name, row in _noisy_values(topic, message):
                idle[name] += [row] if None not in row else []
        elif topic == "/joints" and tick["policy_ran"]:
            sampled.append([time_ns or 0 for time_ns in message["time_ns"].values()])
    if not origins - {"simulated"}:
        return {}, ""  # the simulator has no delay, loss or noise to measure
    values = {name: _noise(rows) for name, rows in idle.items() if len(rows) >= _LEAST_TICKS}
    if min(len(latencies), len(sampled)) >= _LEAST_TICKS:
        least, usual, most = np.percentile(latencies, [5, 50, 95]).tolist()
        gaps_ns = np.diff(sampled, axis=0)
        stale = float(np.mean(gaps_ns < np.median(gaps_ns) / 2))
        values |= {"delay_ms": usual, "jitter_ms": most - least, "lost_frames": loss_for(stale)}
    return values, _REAL if "emulated" not in origins else "measured on emulated devices"


def _noisy_values(topic: str, message: dict[str, Any]) -> list[tuple[str, list[float | None]]]:
    if topic == "/joints":
        return [(name, list(message[key].values())) for key, name in _NOISES.items()]
    imu = next((values for values in message.values() if "wx" in values), None)
    parts = {"gyro_noise_rad_s": "w", "acceleration_noise_m_s2": "a"} if imu else {}
    return [(name, [imu[f"{p}{axis}"] for axis in "xyz"]) for name, p in parts.items() if imu]


def _noise(rows: list[list[float]]) -> float:
    """Of the noisiest column. Second differences leave slow motion out, and a percentile bumps."""
    bends = np.abs(np.diff(rows, 2, axis=0))
    return float(np.percentile(bends, 68, axis=0).max() / np.sqrt(6))

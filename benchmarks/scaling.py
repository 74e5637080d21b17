"""The cost of a whole tick, with the real drivers, from 12 joints to 120."""

import hashlib
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import _shared
import numpy as np
import tomlkit
from _instant import InstantWorld

from reflexarc.robot.options import Options
from reflexarc.robot.session import Session
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.training.mlp import to_onnx

JOINT_COUNTS, PER_BUS, HIDDEN = (12, 30, 60, 120), 6, 256
ROUNDS, TICKS = 100, 20


def files(count):
    names, chance = [f"joint{i}" for i in range(count)], np.random.default_rng(0)
    shapes = (3 * count, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, count)
    model = to_onnx([(chance.normal(0, 0.02, shape), np.zeros(shape[1])) for shape in shapes])
    limits = {"range_rad": [-2, 2], "max_torque_nm": 20, "max_velocity_rad_s": 30}
    robot = {
        "name": "many",
        "safety": {"stop": "damp"},
        "buses": {f"can{i}": {"channel": f"can{i}"} for i in range(count // PER_BUS)},
        "defaults": {"*": {"device": "robstride/RS06", **limits}},
        "joints": {n: {"bus": f"can{i // PER_BUS}", "id": i + 1} for i, n in enumerate(names)},
    }
    terms = [{"term": "joint_position", "minus_default": True}]
    terms += [{"term": "joint_velocity"}, {"term": "previous_action"}]
    policy = {
        "rate_hz": 50,
        "joints": names,
        "default_pose": 0.5,
        "network": {"file": "policy.onnx", "sha256": hashlib.sha256(model).hexdigest()},
        "observation": {"terms": terms},
        "action": {"mode": "position", "scale": 0.25},
        "gains": {"kp": 30, "kd": 1},
    }
    folder = Path(_shared.SCRATCH.name)
    (folder / "policy.onnx").write_bytes(model)
    for name, document in ("robot", robot), ("policy", policy):
        (folder / f"{name}.toml").write_text(tomlkit.dumps({"format": 1} | document))
    return load_robot(folder / "robot.toml"), load_policy(folder / "policy.toml")


def tick_us(session, world):
    """Back to back, and without the time that the motors take."""
    session.tick()
    start_ns = time.perf_counter_ns() - world.devices_ns
    for _ in range(TICKS):
        session.tick()
    assert session.mode == "running", session.loop.faults
    return (time.perf_counter_ns() - world.devices_ns - start_ns) / TICKS / 1e3


def measure(_):
    with ExitStack() as stack:
        robots = []
        for count in JOINT_COUNTS:
            world = InstantWorld()
            session = Session(Pipeline(*files(count)), Options(on="wire"), world.open)
            _shared.start_policy(stack.enter_context(session), [])
            robots.append((session, world))
        rounds = [[tick_us(*robot) for robot in robots] for _ in range(ROUNDS)]
    costs_us = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return {
        "cost_ratio": round(costs_us[-1] / costs_us[0], 1),
        "joint_ratio": JOINT_COUNTS[-1] / JOINT_COUNTS[0],
        "tick_us": {count: round(us) for count, us in zip(JOINT_COUNTS, costs_us, strict=True)},
    }


if __name__ == "__main__":
    _shared.report(measure, _shared.parser(__doc__).parse_args())

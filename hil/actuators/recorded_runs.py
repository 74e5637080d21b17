"""Runs from our own recordings: those of `actuator record`, and those of any other run."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.analysis.actuator_log import ActuatorLog
from reflexarc.analysis.blocks import Event
from reflexarc.firmware_bridge.back_emf import servo_of
from reflexarc.hil.actuators.joint_loads import JointLoads
from reflexarc.models.actuators.logs.log import Notify, overlap
from reflexarc.models.actuators.runs import Run, Span
from reflexarc.robot.excitation.patterns import DONE
from reflexarc.runtime import hal
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot


def recorded_runs(path: Path, notify: Notify, given: Robot | None = None) -> list[Run]:
    """`given` is the robot file as it is now, for its twin."""
    log = ActuatorLog(path, notify)
    robot = log.robot
    body = JointLoads(robot if given is None else replace(robot, twin=given.twin, path=given.path))
    traces = {name: log.trace(name, servo_of(robot, name)) for name in robot.joints}
    usable = {name: log.usable(name, body.stops(name), notify) for name in body.fittable(notify)}
    template = Run(
        path.name,
        path.name,
        log.sha256,
        traces={name: traces[name] for name in body.hinges},
        scene=body.scene,
        spans=[],
        load_is_known=body.is_known,
        base=log.base_motion() if body.imu else None,
    )

    def run(name: str, joints: list[str], spans: list[Span], swings_only: bool = False) -> Run:
        spans = reduce(overlap, (usable[joint] for joint in joints), spans)
        origins = sorted({log.origins.get(joint, "not stated") for joint in joints})
        changes: dict[str, Any] = {"origin": " and ".join(origins), "swings_only": swings_only}
        return replace(template.only(joints), name=f"{path.name}, {name}", spans=spans, **changes)

    if log.excitations:
        runs = [
            run(f"{joint}, {pattern} at {span[0]:.0f} s", [joint], [span])
            for joint, pattern, span in _excited_spans(log.excitations)
            if joint in usable
        ]
    elif body.floats:
        orientation = log.ticks.imu[:, hal.ORIENTATION] if body.imu else None
        swings = body.swings(log.ticks.time_s, log.positions(), orientation)
        limbs = [([name for name in limb if name in usable], spans) for limb, spans in swings]
        runs = [run(f"{limb[0]}'s swings", limb, spans, True) for limb, spans in limbs if limb]
    else:
        runs = [run(name, [name], [(-np.inf, np.inf)]) for name in usable]
    if found := [run for run in runs if any(run.windows())]:
        return found
    if body.floats and not log.excitations and any(usable.values()):
        raise InputError(
            f"{path}: no limb is ever clear of the ground for 0.1 s, and the ground's force cannot "
            "be told from friction. Hang the robot up, and use `reflexarc actuator record`."
        )
    raise InputError(
        f"{path}: no joint is switched on and clear of its stops for 0.6 s. Record an armed robot."
    )


def _excited_spans(excitations: list[Event]) -> list[tuple[str, str, Span]]:
    """The joint, the pattern and the time of each motion of `actuator record`."""
    return [
        (event["subject"], event["what"], (event["time_s"] - 0.1, after["time_s"]))
        for event, after in pairwise([*excitations, {"time_s": np.inf}])
        if event.get("what", DONE) != DONE
    ]

"""Runs from our own recordings: those of `actuator record`, and those of any other run."""

from collections import defaultdict
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.firmware_bridge.back_emf import servo_of
from reflexarc.hil.actuators.body import Body
from reflexarc.models.actuators.logs.log import Notify, overlap, spans_where, whole_spans
from reflexarc.models.actuators.logs.reading import digest
from reflexarc.models.actuators.runs import BaseMotion, Drive, Motion, Run, Span, Trace
from reflexarc.robot.excitation.patterns import DONE
from reflexarc.runtime import hal
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot, parse_robot
from reflexarc.runtime.hal import Floats, JointCommand
from reflexarc.runtime.telemetry.recording import Recording, read_recording

MAX_SAMPLES = 3_000_000  # ticks times joints
_MEASURED = "time_ns", "position", "enabled", "voltage"
_BEFORE_SENDING = "bus", "guards", "policy", "hold"
_AT_A_STOP_RAD = 0.01


def read_flight(path: Path, notify: Notify, given: Robot | None = None) -> list[Run]:
    """`given` is the robot file as it is now, for its twin."""
    recording = read_recording(path)
    robot = _robot(recording)
    ticks = _Ticks(recording, robot, notify)
    body = Body(robot if given is None else replace(robot, twin=given.twin, path=given.path))
    traces = {name: ticks.trace(name) for name in robot.joints}
    usable = {name: ticks.usable(name, body.stops(name), notify) for name in body.fittable(notify)}
    template = Run(
        path.name,
        path.name,
        digest(path),
        traces={name: traces[name] for name in body.hinges},
        scene=body.scene,
        spans=[],
        load_is_known=body.is_known,
        base=ticks.base_motion(body.imu) if body.imu else None,
    )

    def run(name: str, joints: list[str], spans: list[Span], in_snatches: bool = False) -> Run:
        spans = reduce(overlap, (usable[joint] for joint in joints), spans)
        origins = sorted({ticks.origins.get(joint, "not stated") for joint in joints})
        changes: dict[str, Any] = {"origin": " and ".join(origins), "in_snatches": in_snatches}
        return replace(template.only(joints), name=f"{path.name}, {name}", spans=spans, **changes)

    if ticks.excitations:
        runs = [
            run(f"{joint}, {pattern} at {span[0]:.0f} s", [joint], [span])
            for joint, pattern, span in ticks.excited_spans()
            if joint in usable
        ]
    elif body.floats:
        swings = body.swings(ticks.time_s, ticks.positions(), ticks.orientation(body.imu))
        limbs = [([name for name in limb if name in usable], spans) for limb, spans in swings]
        runs = [run(f"{limb[0]}'s swings", limb, spans, True) for limb, spans in limbs if limb]
    else:
        runs = [run(name, [name], [(-np.inf, np.inf)]) for name in usable]
    if found := [run for run in runs if any(run.windows())]:
        return found
    if body.floats and not ticks.excitations and any(usable.values()):
        raise InputError(
            f"{path}: no limb is ever clear of the ground for 0.1 s, and the ground's force cannot "
            "be told from friction. Hang the robot up, and use `reflexarc actuator record`."
        )
    raise InputError(
        f"{path}: no joint is switched on and clear of its stops for 0.6 s. Record an armed robot."
    )


def _robot(recording: Recording) -> Robot:
    beside = recording.path.with_name("robot.toml")
    recorded = Path(recording.about["robot_path"])
    return parse_robot(recording.attached("robot.toml"), recorded if recorded.exists() else beside)


class _Ticks:
    """A recording as arrays. Times are in seconds from its start."""

    def __init__(self, recording: Recording, robot: Robot, notify: Notify) -> None:
        self._robot, self._names = robot, list(robot.joints)
        self._is_sim = recording.about["world"] == "sim"
        self.origins: dict[str, str] = {}
        self.excitations: list[dict[str, Any]] = []
        self._told: set[str] = set()
        rows = self._read(recording, notify)
        if (count := min(len(rows[topic]) for topic in ("/loop", "/joints", "/applied"))) < 2:
            raise InputError(f"{recording.path} holds no ticks. Record again.")
        tables = {topic: np.array(values[:count]) for topic, values in rows.items()}
        started_ns = int(recording.about["started_ns"])
        tick_ns, waited_ns, self._latency_ms, *sensor_ns = tables["/loop"].T
        self.time_s: Floats = (tick_ns - started_ns) / 1e9
        self._sent_s = self.time_s + waited_ns / 1e9
        self._imu_s = dict(
            zip(robot.sensors_of("imu"), (np.array(sensor_ns) - started_ns) / 1e9, strict=True)
        )
        self._imus = (
            dict(zip(self._imu_s, tables["/sensors"].transpose(1, 2, 0), strict=True))
            if self._imu_s
            else {}
        )
        sample_ns, self._position, self._on, self._volts = tables["/joints"].transpose(1, 2, 0)
        self._sample_s = (sample_ns - started_ns) / 1e9
        self._applied = tables["/applied"].transpose(2, 1, 0)

    def _read(self, recording: Recording, notify: Notify) -> dict[str, list[Any]]:
        rows: dict[str, list[Any]] = defaultdict(list)
        imus = self._robot.sensors_of("imu")
        for topic, message in recording.messages("loop", "joints", "applied", "sensors", "events"):
            if topic == "/events":
                self._note(message, notify)
                continue
            if topic == "/loop":
                if len(rows[topic]) * len(self._names) >= MAX_SAMPLES:
                    notify(f"only its first {len(rows[topic]):,} ticks are used")
                    break
                waited_ns = sum(message["stage_ns"].get(stage, 0) for stage in _BEFORE_SENDING)
                row = [message["time_ns"], waited_ns, message["latency_ms"]]
                row += [message["sensor_time_ns"][name] for name in imus]
            else:
                keys = {"/joints": _MEASURED, "/applied": JointCommand.FIELDS}.get(topic, imus)
                row = [list(message[key].values()) for key in keys]
            rows[topic].append(np.array(row, float))  # null becomes NaN
        return rows

    def _note(self, event: dict[str, Any], notify: Notify) -> None:
        if event["event"] == "fault":
            notify(f"it has a fault at {event['time_s']:.1f} s: {event['message']}")
        elif event["event"] == "device":
            self.origins[event["name"]] = event["origin"]
        elif event["event"] == "excite" or (event["event"] == "mode" and self.excitations):
            self.excitations.append(event)

    def excited_spans(self) -> list[tuple[str, str, Span]]:
        events = [*self.excitations, {"time_s": np.inf}]
        return [
            (event["subject"], event["what"], (event["time_s"] - 0.1, after["time_s"]))
            for event, after in pairwise(events)
            if event.get("what", DONE) != DONE
        ]

    def positions(self) -> dict[str, Floats]:
        return dict(zip(self._names, np.nan_to_num(self._position), strict=True))

    def orientation(self, imu: str | None) -> Floats | None:
        return self._imus[imu][hal.ORIENTATION].T if imu else None

    def base_motion(self, imu: str) -> BaseMotion | None:
        values = self._imus[imu]
        if not (fresh := _fresh(self._imu_s[imu], values.sum(0))).any():
            return None
        turning, felt = values[hal.ANGULAR_VELOCITY], values[hal.ACCELERATION]
        return BaseMotion(self._imu_s[imu][fresh], turning[:, fresh], felt[:, fresh])

    def motion(self, name: str) -> Motion:
        i = self._names.index(name)
        if (fresh := _fresh(self._sample_s[i], self._position[i])).sum() < 2:
            raise InputError(f"{name} never answers in this recording. Record again.")
        return Motion(self._sample_s[i, fresh], self._position[i, fresh])

    def usable(self, name: str, stops: Span, notify: Notify) -> list[Span]:
        i, (low, high) = self._names.index(name), stops

        def notify_once(kind: str, message: str) -> None:
            if kind not in self._told:
                self._told.add(kind)
                notify(f"{name}: {message}")

        is_free = (low + _AT_A_STOP_RAD < self._position[i]) & (
            self._position[i] < high - _AT_A_STOP_RAD
        )
        of_all_joints = partial(notify_once, "")  # a hole in the recording is one in each
        whole = whole_spans(self.motion(name), partial(notify_once, name), of_all_joints)
        return overlap(whole, spans_where(self.time_s, is_free & (self._on[i] > 0)))

    def trace(self, name: str) -> Trace:
        i, joint, servo = (
            self._names.index(name),
            self._robot.joints[name],
            servo_of(self._robot, name),
        )
        commands = np.vstack([np.nan_to_num(self._applied[i]), self._on[i] > 0])
        heard_volts = self._volts[i][self._volts[i] > 0]
        volts = (
            round(float(np.median(heard_volts)), 1)
            if len(heard_volts) and not self._is_sim
            else None
        )
        drive = Drive(joint.device or "motor", "current", joint.max_torque_nm, volts, joint.gear)
        if servo:
            stall_nm, per_count = (
                servo.stall_torque_nm * joint.gear,
                servo.kp_per_count * joint.gear**2,
            )
            if not self._is_sim:  # its P gain is a whole number
                counts, is_full = np.round(commands[2] / per_count), commands[2] >= 0.5 * per_count
                commands[2] = np.where(is_full, counts * per_count, commands[2])
            commands[1:5] *= np.array([0, 1, 0, 1])[:, None] / stall_nm
            cap = min(drive.cap / stall_nm, 1.0)
            drive = drive._replace(kind="voltage", cap=cap, rated_stall_nm=stall_nm)
        arrival_s = self._sent_s + self._delivery_s(i, bool(servo))
        return Trace(self.motion(name), np.maximum.accumulate(arrival_s), commands, drive)

    def _delivery_s(self, i: int, shares_packet: bool) -> float:
        """How long a command was on the wire. The emulators have that time too."""
        armed = np.flatnonzero(self._on[i, 1:] > 0) + 1
        sample_s, tick_s = self._sample_s[i, armed], self.time_s[armed]
        # A CAN motor is sampled when a frame reaches it: a poll, or else the last command.
        taken_s = sample_s - np.where(sample_s >= tick_s, tick_s, self._sent_s[armed - 1])
        if shares_packet:
            taken_s = (self._sample_s.min(0) + self._latency_ms / 1e3 - self._sent_s)[armed]
        taken_s = taken_s[(taken_s >= 0) & (taken_s < tick_s - self.time_s[armed - 1])]
        return float(np.median(taken_s)) if len(taken_s) else 0.0


def _fresh(time_s: Floats, values: Floats) -> Any:
    """Which ticks brought a new sample."""
    time_s = np.where(np.isfinite(time_s + values), time_s, -np.inf)
    return time_s > np.maximum.accumulate(np.r_[-np.inf, time_s[:-1]])

"""A recording as what an actuator fit needs: each joint's motion and its commands."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reflexarc.analysis.blocks import Event, Reader, Ticks
from reflexarc.firmware_bridge.servos.settings import ServoSettings
from reflexarc.models.actuators.logs.log import Notify, overlap, spans_where, whole_spans
from reflexarc.models.actuators.runs import BaseMotion, Drive, Motion, Span, Trace
from reflexarc.runtime import hal
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.telemetry.recording import read_recording

MAX_SAMPLES = 3_000_000  # ticks times joints
_UNUSED = "velocity", "torque", "temperature", "requested", "limited", "qpos", "command"
_AT_A_STOP_RAD = 0.01


class ActuatorLog:
    """Times are in seconds from the recording's start."""

    def __init__(self, path: Path, notify: Notify) -> None:
        reader = Reader(read_recording(path))
        self.robot, self.origins, self.sha256 = reader.robot, reader.origins, reader.sha256
        self._names, self._is_sim = list(self.robot.joints), reader.about["world"] == "sim"
        self.excitations: list[Event] = []
        self._notified: set[str] = set()
        self.ticks = ticks = self._read(reader, notify)
        self._position, self._sample_s = ticks.position.T, ticks.sample_s.T  # a row for each joint
        self._on, self._volts = ticks.enabled.T, ticks.voltage.T

    def _read(self, reader: Reader, notify: Notify) -> Ticks:
        parts, count, most = [], 0, MAX_SAMPLES // len(self._names)
        for block in reader.blocks():
            for event in block.events:
                if event["event"] == "fault":
                    notify(f"it has a fault at {event['time_s']:.1f} s: {event['message']}")
                elif event["event"] == "excite" or (event["event"] == "mode" and self.excitations):
                    self.excitations.append(event)
            parts.append(replace(block.ticks, **dict.fromkeys(_UNUSED, np.empty(0))))
            count += len(block.rows)
            if count > most:
                notify(f"only its first {count:,} ticks are used")
                break
        if count < 2:
            raise InputError(f"{reader.path} holds no ticks. Record again.")
        return Ticks.joined(parts)

    def positions(self) -> dict[str, Floats]:
        return dict(zip(self._names, np.nan_to_num(self._position), strict=True))

    def base_motion(self) -> BaseMotion | None:
        time_s, values = self.ticks.imu_s, self.ticks.imu.T
        if not (fresh := _fresh(time_s, values.sum(0))).any():
            return None
        turning, felt = values[hal.ANGULAR_VELOCITY], values[hal.ACCELERATION]
        return BaseMotion(time_s[fresh], turning[:, fresh], felt[:, fresh])

    def motion(self, name: str) -> Motion:
        i = self._names.index(name)
        if (fresh := _fresh(self._sample_s[i], self._position[i])).sum() < 2:
            raise InputError(f"{name} never answers in this recording. Record again.")
        return Motion(self._sample_s[i, fresh], self._position[i, fresh])

    def usable(self, name: str, stops: Span, notify: Notify) -> list[Span]:
        i, (low, high) = self._names.index(name), stops

        def notify_once(kind: str, message: str) -> None:
            if kind not in self._notified:
                self._notified.add(kind)
                notify(f"{name}: {message}")

        position = self._position[i]
        is_free = (low + _AT_A_STOP_RAD < position) & (position < high - _AT_A_STOP_RAD)
        of_all_joints = partial(notify_once, "")  # a hole in the recording is one in each
        whole = whole_spans(self.motion(name), partial(notify_once, name), of_all_joints)
        return overlap(whole, spans_where(self.ticks.time_s, is_free & (self._on[i] > 0)))

    def trace(self, name: str, servo: ServoSettings | None) -> Trace:
        i, joint = self._names.index(name), self.robot.joints[name]
        commands = np.vstack([np.nan_to_num(self.ticks.applied[:, :, i].T), self._on[i] > 0])
        heard = self._volts[i][self._volts[i] > 0]
        volts = round(float(np.median(heard)), 1) if len(heard) and not self._is_sim else None
        drive = Drive(joint.device or "motor", "current", joint.max_torque_nm, volts, joint.gear)
        if servo:
            stall_nm = servo.stall_torque_nm * joint.gear
            per_count = servo.kp_per_count * joint.gear**2
            if not self._is_sim:  # its P gain is a whole number
                counts, is_full = np.round(commands[2] / per_count), commands[2] >= 0.5 * per_count
                commands[2] = np.where(is_full, counts * per_count, commands[2])
            commands[1:5] *= np.array([0, 1, 0, 1])[:, None] / stall_nm
            cap = min(drive.cap / stall_nm, 1.0)
            drive = drive._replace(kind="voltage", cap=cap, rated_stall_nm=stall_nm)
        arrival_s = self.ticks.sent_s + self._delivery_s(i, bool(servo))
        return Trace(self.motion(name), np.maximum.accumulate(arrival_s), commands, drive)

    def _delivery_s(self, i: int, shares_packet: bool) -> float:
        """How long a command was on the wire. The emulators have that time too."""
        armed = np.flatnonzero(self._on[i, 1:] > 0) + 1
        sample_s, tick_s = self._sample_s[i, armed], self.ticks.time_s[armed]
        # A CAN motor is sampled when a frame reaches it: a poll, or else the last command.
        taken_s = sample_s - np.where(sample_s >= tick_s, tick_s, self.ticks.sent_s[armed - 1])
        if shares_packet:
            taken_s = (self._sample_s.min(0) + self.ticks.latency_ms / 1e3 - self.ticks.sent_s)[
                armed
            ]
        taken_s = taken_s[(taken_s >= 0) & (taken_s < tick_s - self.ticks.time_s[armed - 1])]
        return float(np.median(taken_s)) if len(taken_s) else 0.0


def _fresh(time_s: Floats, values: Floats) -> Any:
    """Which ticks brought a new sample."""
    time_s = np.where(np.isfinite(time_s + values), time_s, -np.inf)
    return time_s > np.maximum.accumulate(np.r_[-np.inf, time_s[:-1]])

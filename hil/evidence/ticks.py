"""A recording as blocks of a few seconds, so that one of any length is read in bounded memory.

A block's JSON is parsed only if its `ticks` are asked for.
"""

import contextlib
import json
import struct
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from mcap import records
from mcap.stream_reader import StreamReader, get_chunk_data_stream
from pydantic_core import from_json  # three times as fast as json on these

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot, parse_robot
from reflexarc.runtime.hal import Floats, JointCommand, RobotState
from reflexarc.runtime.telemetry.recording import Recording

IDLE, ARMING, HOLDING, RUNNING, PARKING, FAULT = range(6)
BLOCK_S = 3.0
_MOST_TICKS = 6000  # in a block, whatever its times say
_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<HIQQ")  # channel, sequence, log time, publishing time
_CHANNEL = struct.Struct("<HHI")  # id, schema, the topic's length
_CHANNEL_CODE, _MESSAGE_CODE = 4, 5
_BEFORE_SENDING = "bus", "guards", "policy", "hold"
_IMU_VALUES = 10
_IN_EVERY_TICK = {"/loop", "/joints", "/requested", "/applied"}
Event = dict[str, Any]
Row = dict[str, bytes]  # one tick's messages, by topic


@dataclass
class Ticks:
    """Arrays with a row for each tick, and joints in the recorded robot file's order.
    Times are seconds since the loop started. What was not measured is NaN.
    """

    time_s: Floats
    mode: Floats
    latency_ms: Floats
    missed: Floats  # so far
    sent_s: Floats
    sample_s: Floats
    position: Floats
    velocity: Floats
    torque: Floats
    temperature: Floats
    voltage: Floats
    enabled: Floats
    requested: Floats  # tick, `JointCommand.FIELDS`, joint
    applied: Floats
    limited: Floats
    imu: Floats  # the first one's
    imu_s: Floats
    qpos: Floats  # with no columns on hardware
    command: Floats  # the first policy's, in the ticks where it ran

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def rows(self, chosen: Any) -> Self:
        return type(self)(*(getattr(self, each.name)[chosen] for each in fields(self)))


@dataclass
class Block:
    reader: "Reader"
    rows: list[Row] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def modes(self) -> set[int]:
        """At its two ends."""
        with self.reader.understanding():
            return {from_json(self.rows[i]["/loop"])["mode"] for i in (0, -1)}

    def end_s(self) -> float:
        return float(self.reader.parse(self.rows[-1:]).time_s[0])

    @cached_property
    def ticks(self) -> Ticks:
        with self.reader.understanding():
            return self.reader.parse(self.rows)


class Reader:
    """`robot` is the file that was attached. The rest is known once the blocks have been read."""

    def __init__(self, recording: Recording) -> None:
        self.path, self.about, self.files = recording.path, recording.about, recording.files
        if "robot.toml" not in recording.files:
            raise InputError(f"{self.path} was cut short before its first tick. Record again.")
        place = Path(self.about.get("robot_path", self.path.with_name("robot.toml")))
        self.robot: Robot = parse_robot(recording.files["robot.toml"], place)
        self.is_whole = False
        self.origins: dict[str, str] = {}
        self.stages: dict[str, Any] = {}
        self.commands = _command_names(recording)
        self._qpos_size = 0

    @contextlib.contextmanager
    def understanding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, struct.error):
            raise InputError(
                f"{self.path} has messages that reflexarc did not write. Use the original file."
            ) from None

    def blocks(self) -> Iterator[Block]:
        """Each has a tick at least. One that a power cut has cut in two is left out."""
        block, row, began_ns, ends_ns = Block(self), Row(), 0, 0
        for topic, log_ns, data in chain(self._messages(), [("/loop", 0, b"")]):
            if topic == "/loop":
                if row.keys() >= _IN_EVERY_TICK:
                    if began_ns >= ends_ns or len(block.rows) >= _MOST_TICKS:
                        ends_ns = began_ns + round(BLOCK_S * 1e9)
                        if block.rows:
                            yield block
                            block = Block(self)
                    block.rows.append(row)
                row, began_ns = {}, log_ns
            if topic in ("/events", "/stages"):
                self._note(topic, data, block)
            else:
                row[topic] = data
        if block.rows:
            yield block

    def _note(self, topic: str, data: bytes, block: Block) -> None:
        with self.understanding():
            message = json.loads(data)
            if topic == "/stages":
                self.stages = message
                return
            block.events.append(message | {"time_s": float(message["time_s"])})
            if message["event"] == "device":
                self.origins[message["name"]] = message["origin"]

    def _messages(self) -> Iterator[tuple[str, int, bytes]]:
        """The library makes an object of each message, which takes longer than all the rest."""
        topics: dict[int, str] = {}
        for chunk in self._chunks():
            at = 0
            with self.understanding():
                while at < len(chunk):
                    code, length = _RECORD.unpack_from(chunk, at)
                    start = at + _RECORD.size
                    at = start + length
                    if code == _MESSAGE_CODE:
                        channel, _, log_ns, _ = _MESSAGE.unpack_from(chunk, start)
                        yield topics[channel], log_ns, chunk[start + _MESSAGE.size : at]
                    elif code == _CHANNEL_CODE:
                        channel, _, size = _CHANNEL.unpack_from(chunk, start)
                        name = start + _CHANNEL.size
                        topics[channel] = chunk[name : name + size].decode()

    def _chunks(self) -> Iterator[bytes]:
        # A power cut leaves a cut or garbled tail, on which mcap and zstd raise all kinds of error
        with self.path.open("rb") as file, contextlib.suppress(Exception):
            for record in StreamReader(file, emit_chunks=True, record_size_limit=256 << 20).records:
                self.is_whole |= isinstance(record, records.Footer)
                if isinstance(record, records.Chunk):
                    stream, size = get_chunk_data_stream(record, validate_crc=True)
                    yield stream.read(size)

    def parse(self, rows: list[Row]) -> Ticks:
        imu = next(iter(self.robot.sensors_of("imu")), None)
        joints, started_ns = len(self.robot.joints), int(self.about.get("started_ns", 0))

        def by_joint(topic: str, keys: Sequence[str]) -> Floats:
            values: list[float | None] = []
            for row in rows:
                message = from_json(row[topic])
                for key in keys:
                    values += message[key].values()
            return np.array(values, float).reshape(len(rows), len(keys), joints)  # null is NaN

        def of_loop(loop: dict[str, Any]) -> list[float | None]:
            waited_ns = sum(loop["stage_ns"].get(stage, 0) for stage in _BEFORE_SENDING)
            values = [loop[key] for key in ("time_ns", "mode", "latency_ms", "missed_deadlines")]
            return [*values, loop["time_ns"] + waited_ns, loop["sensor_time_ns"].get(imu)]

        loops = np.array([of_loop(from_json(row["/loop"])) for row in rows], float).T
        loops[[0, 4, 5]] = (loops[[0, 4, 5]] - started_ns) / 1e9
        *measured, sample_ns = by_joint("/joints", RobotState.JOINT_FIELDS).transpose(1, 0, 2)
        applied = by_joint("/applied", (*JointCommand.FIELDS, "limited"))
        felt = [[*from_json(row["/sensors"])[imu].values()] if imu else None for row in rows]
        poses = [from_json(row["/twin"])["qpos"] if "/twin" in row else None for row in rows]
        return Ticks(
            **dict(zip(("time_s", "mode", "latency_ms", "missed", "sent_s"), loops, strict=False)),
            **dict(zip(RobotState.JOINT_FIELDS, measured, strict=False)),
            sample_s=(sample_ns - started_ns) / 1e9,
            requested=by_joint("/requested", JointCommand.FIELDS),
            applied=applied[:, :-1],
            limited=applied[:, -1],
            imu=_padded(felt, _IMU_VALUES),
            imu_s=loops[5],
            qpos=_padded(poses, self._pose_size(poses)),
            command=_padded([self._command(row) for row in rows], len(self.commands)),
        )

    def _pose_size(self, poses: list[Any]) -> int:
        self._qpos_size = self._qpos_size or len(poses[0] or ())
        return self._qpos_size

    def _command(self, row: Row) -> list[float] | None:
        """Without parsing the observation that follows it, which is half of the file."""
        head, found, _ = row.get("/policy", b"").partition(b',"observation":')
        return [*from_json(head + b"}")["command"].values()] if found else None


def _padded(rows: Sequence[list[float] | None], width: int) -> Floats:
    return np.array([row or [np.nan] * width for row in rows], float).reshape(len(rows), width)


def _command_names(recording: Recording) -> list[str]:
    """Only the names, so that a policy file of another release will do."""
    try:
        commands = tomllib.loads(recording.files["policy.toml"]).get("commands", [])
        return [each if isinstance(each, str) else each["name"] for each in commands]
    except (ValueError, LookupError, TypeError):
        return []

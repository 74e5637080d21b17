"""From the loop's feed to warnings. In real time this is a process of its own."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reflexarc.runtime.drift.files import Baseline, GateRanges
from reflexarc.runtime.drift.motion import Row, Sampler
from reflexarc.runtime.drift.watches import JointWatch, ObservationWatch, Sign
from reflexarc.runtime.hal import Floats
from reflexarc.runtime.helper_process import Settings, serve
from reflexarc.runtime.shared_memory import SharedMemory
from reflexarc.runtime.telemetry.feed import EVENT, REPLAY_TIMES, TICK, Feed, Field, policy_topics
from reflexarc.runtime.telemetry.ring import Ring

FINDING_BYTES = 1024
FOLLOWING = (2, 3)  # the modes holding and running
_READ_EVERY_S = 0.1
_RAISED_AFTER, _ENDED_AFTER = 2, 10  # looks in a row: over the limit, and under half of it
Finding = dict[str, Any]


class Alarms:
    """Tells of each change once when it begins, and once when it has ended."""

    def __init__(self, tell: Callable[[Finding], None]) -> None:
        self._tell = tell
        self._over: dict[tuple[str, str], int] = {}
        self._calm: dict[tuple[str, str], int] = {}  # for each that has been raised

    def update(self, signs: Sequence[Sign]) -> None:
        now = {(sign.code, sign.subject): sign for sign in signs}
        self._over = {key: self._over.get(key, 0) + 1 for key, s in now.items() if s.strength > 1}
        for key, looks in self._over.items():
            if looks >= _RAISED_AFTER and key not in self._calm:
                self._calm[key] = 0
                self._tell({"code": key[0], "subject": key[1], "message": now[key].message})
        for key in list(self._calm):
            self._calm[key] = 0 if key in now and now[key].strength > 0.5 else self._calm[key] + 1
            if self._calm[key] >= _ENDED_AFTER:
                del self._calm[key]
                self._tell({"code": key[0], "subject": key[1]})


class Monitor:
    """`settings` are those of `drift.link.settings_for`."""

    def __init__(
        self, settings: Settings, fields: Sequence[Field], tell: Callable[[Finding], None]
    ) -> None:
        self._places, at = {}, 0
        for field in fields:
            self._places[field.topic, field.name] = slice(at, at + field.size)
            at += field.size
        self._topics, self._started_ns = policy_topics(settings["policies"]), settings["started_ns"]
        self._chosen, self._baseline, self._gate = settings["policies"][0], None, None
        self._of_joints, self._of_frames = settings.get("baseline", {}), settings.get("gate", {})
        if self._of_joints:
            self._baseline = Baseline.model_validate(self._of_joints["content"])
            self._joints, self._joint_alarms = JointWatch(self._baseline), Alarms(tell)
            self._sampler = Sampler(self._of_joints["rate_hz"])
        if self._of_frames:
            self._gate = ObservationWatch(GateRanges.model_validate(self._of_frames["content"]))
            self._frame_alarms = Alarms(tell)
        self._frames: list[Floats] = []

    def take(self, kind: int, message: bytes) -> None:
        if kind == EVENT:
            event = json.loads(message)
            if event["event"] == "policy":
                self._chosen = event["name"]
            elif event["event"] == "gap" and self._baseline:
                self._sampler.interrupt()
        elif kind == TICK:
            tick = np.frombuffer(message)
            mode, is_on, blend, stepped = (
                tick[self._places["loop", name]][0]
                for name in ("mode", "policy_is_on", "blend", "policy_ran")
            )
            playing = self._chosen if mode in FOLLOWING and is_on and blend == 1 else None
            if self._baseline and playing == self._of_joints["policy"]:
                self._watch_joints(tick, bool(stepped), self._baseline)
            elif self._baseline:
                self._sampler.interrupt()
            if self._gate and stepped and playing == self._of_frames["policy"]:
                self._watch_frames(tick, self._gate)

    def _block(self, tick: Floats, topic: str, last: str, rows: int) -> Floats:
        start, end = self._places[topic, "position"].start, self._places[topic, last].stop
        return tick[start:end].reshape(rows, -1).copy()

    def _watch_joints(self, tick: Floats, stepped: bool, baseline: Baseline) -> None:
        sent_ns = tick[self._places["replay", "times_ns"]][REPLAY_TIMES.index("sent")]
        imu = tick[self._places["sensors", baseline.imu] if baseline.imu else slice(0)].copy()
        joints = self._block(tick, "joints", "time_ns", 7)
        applied = self._block(tick, "applied", "torque", 5)
        command = tick[self._places[self._topics[self._chosen], "command"]].copy()
        self._sampler.add(Row(self._started_ns + sent_ns, stepped, joints, applied, imu, command))
        if self._sampler.has_a_second:
            self._joint_alarms.update(self._joints.look(*self._sampler.take()))

    def _watch_frames(self, tick: Floats, gate: ObservationWatch) -> None:
        observation = tick[self._places[self._topics[self._chosen], "observation"]]
        self._frames.append(observation[self._of_frames["newest"]])
        if len(self._frames) >= self._of_frames["rate_hz"]:
            self._frame_alarms.update(gate.look(np.array(self._frames)))
            self._frames = []


def _start(settings: Settings) -> tuple[Settings, Callable[[], None]]:
    feed, findings = Feed(settings), Ring(SharedMemory(settings["findings"]))

    def tell(finding: Finding) -> None:
        if len(json.dumps(finding)) > FINDING_BYTES:  # an escaped character takes up to 12 bytes
            finding = {key: text[:25] for key, text in finding.items()}
        findings.push(EVENT, json.dumps(finding).encode())

    monitor = Monitor(settings, feed.fields, tell)

    def work() -> None:
        os.nice(10)
        for batch in feed.batches(_READ_EVERY_S):
            for kind, message in batch:
                monitor.take(kind, message)

    return {}, work


if __name__ == "__main__":
    serve(_start)

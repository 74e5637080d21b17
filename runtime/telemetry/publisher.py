"""The loop's end of the rings: after each command has gone out, one copy for each reader."""

import array
import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S
from reflexarc.runtime.core.modes import MODES
from reflexarc.runtime.hal import Floats, JointCommand, Problem, RobotState, sensor_labels
from reflexarc.runtime.helper_process import HelperProcess, Settings
from reflexarc.runtime.loop import Loop
from reflexarc.runtime.policy.controller import PolicyController, runners_of
from reflexarc.runtime.policy.runner import PolicyRunner
from reflexarc.runtime.telemetry.feed import (
    BOOKMARK,
    EVENT,
    LOOP_VALUES,
    REPLAY_PACE,
    REPLAY_TIMES,
    SNAPSHOT,
    TICK,
    Field,
    policy_topics,
)
from reflexarc.runtime.telemetry.ring import Ring
from reflexarc.runtime.timing.stages import STAGES

_EVENT_BYTES = 2048
_RING_BYTES = 4 << 20
_COUNTS_EVERY_NS = NS_PER_S // 2
_SNAPSHOT_EVERY_NS = 5 * NS_PER_S
_TIMEOUT_S = 5.0  # for a lossless reader to make room, before it is treated as any other
Block = tuple[list[Field], np.ndarray]


class Reader:
    """A helper process and its ring. Ticks are dropped when it is slow; events wait."""

    def __init__(self, helper: HelperProcess, ring: Ring, lossless: bool) -> None:
        self.helper, self.ring, self.lossless = helper, ring, lossless
        self.has_ended = False
        self.wants_snapshots = False  # now and then, as places where a file can begin
        self.wants_bookmark = False  # as soon as one can be made
        self.dropped = 0
        self.gap = 0  # ticks dropped since the last that got through
        self.events: deque[bytes] = deque(maxlen=1024)

    def push(self, kind: int, message: bytes | memoryview) -> bool:
        if self.ring.push(kind, message):
            return True
        # In virtual time, waiting costs the robot nothing.
        give_up_s = time.monotonic() + _TIMEOUT_S
        while self.lossless:
            time.sleep(0.002)
            if self.ring.push(kind, message):
                return True
            self.lossless = time.monotonic() < give_up_s and self.helper.process.poll() is None
        return False

    def push_events(self) -> bool:
        while self.events and self.push(EVENT, self.events[0]):
            self.events.popleft()
        return not self.events


class Publisher:
    def __init__(
        self, loop: Loop, about: Settings, extras: Sequence[tuple[Field, Floats]] = ()
    ) -> None:
        self._loop, self._about = loop, about
        self._loop_values = np.zeros(len(LOOP_VALUES) + len(STAGES))
        self._sensor_times = np.zeros(len(loop.robot.sensors))
        self._policies = loop.controller if isinstance(loop.controller, PolicyController) else None
        self._runners = runners_of(loop.controller)
        self._turns = np.zeros((len(self._runners), 2))  # whether each observed, and acted
        self._for_replay = np.zeros(len(REPLAY_TIMES) + len(REPLAY_PACE) + 2 * len(self._runners))
        self.fields, self._parts = self._describe(extras)
        self._tick = np.concatenate(self._parts)
        self._tick_bytes = self._tick.data.cast("B")
        edges = np.cumsum([0, *(runner.pipeline.snapshot().size for runner in self._runners)])
        self._snapshot = np.zeros(edges[-1])
        self._snapshots = np.split(self._snapshot, edges)[1:-1]
        self._readers: list[Reader] = []
        self.taps: list[Callable[[int, bytes], None]] = []  # readers in this process
        self._counts_due_ns = self._snapshot_due_ns = 0
        self._reported_layout: object = None
        self._origins: dict[str, str] = {}

    def _describe(self, extras: Sequence[tuple[Field, Floats]]) -> tuple[list[Field], list[Floats]]:
        robot, state, output = self._loop.robot, self._loop.state, self._loop.core.output

        def by_joint(topic: str, names: Sequence[str]) -> list[Field]:
            return [Field(topic, name, list(robot.joints)) for name in names]

        singles = [Field("loop", name, None) for name in LOOP_VALUES]
        blocks: list[Block] = [
            ([*singles, Field("loop", "stage_ns", list(STAGES))], self._loop_values),
            (by_joint("joints", RobotState.JOINT_FIELDS), state.joints),
            *(
                ([Field("sensors", name, list(sensor_labels(sensor)))], state.sensors[name])
                for name, sensor in robot.sensors.items()
            ),
            ([Field("loop", "sensor_time_ns", list(robot.sensors))], self._sensor_times),
            (by_joint("requested", JointCommand.FIELDS), output.requested.values),
            (by_joint("applied", JointCommand.FIELDS), output.applied.values),
            (by_joint("applied", ["limited"]), output.limiter.acted),
            *self._policy_blocks(),
            *(([field], values) for field, values in extras),
            *self._replay_blocks(),
        ]
        parts = [values.reshape(-1) for _, values in blocks]
        return [field for fields, _ in blocks for field in fields], parts

    def _policy_blocks(self) -> Iterator[Block]:
        pipelines = {runner.pipeline.policy.name: runner.pipeline for runner in self._runners}
        for (name, topic), turn in zip(policy_topics(pipelines).items(), self._turns, strict=True):
            pipeline = pipelines[name]
            commands = [command.name for command in pipeline.policy.commands]
            yield [Field(topic, "observed", None), Field(topic, "acted", None)], turn
            yield [Field(topic, "steps", None)], pipeline.steps
            yield [Field(topic, "time_ns", None)], pipeline.time_ns
            yield [Field(topic, "command", commands)], pipeline.command
            yield [Field(topic, "observation", pipeline.observation.size)], pipeline.observation
            yield [Field(topic, "action", list(pipeline.policy.actions))], pipeline.action

    def _replay_blocks(self) -> Iterator[Block]:
        """What a tick depends on besides the state. It comes last, and so marks a whole tick."""
        sizes = {"times_ns": len(REPLAY_TIMES), "pace": len(REPLAY_PACE)}
        sizes |= dict.fromkeys(("results", "expiries"), len(self._runners))
        yield [Field("replay", name, size) for name, size in sizes.items()], self._for_replay
        for number, runner in enumerate(self._runners):
            command = runner.input.standing
            yield [Field("replay", f"command_{number}", command.size)], command

    def _note_for_replay(self) -> None:
        loop, core, zero_ns = self._loop, self._loop.core, self._loop.started_ns
        self._for_replay[:] = (
            loop.meter.times.asked_ns - zero_ns,
            loop.meter.times.received_ns - zero_ns,
            loop.meter.times.acted_ns - zero_ns,
            core.output.sent_ns - zero_ns,
            loop.reviewed_ns - zero_ns,
            core.guards.trends_due_ns - zero_ns,
            core.guards.wear_due_ns - zero_ns,
            loop.schedule.slot,
            loop.pacer.layout.lag_slots,
            loop.pacer.layout.polls,
            loop.schedule.missed_ns,
            *[runner.results for runner in self._runners],
            *[runner.input.expiries for runner in self._runners],
        )

    def _bookmark(self, runner: PolicyRunner) -> bytes:
        loop = self._loop
        requested = loop.core.requested.values.ravel().tolist()
        where = MODES.index(loop.core.mode), self._runners.index(runner)
        return array.array("d", [*where, *requested, *runner.save()]).tobytes()

    def add_reader(
        self,
        module: str,
        settings: Settings,
        descriptors: Sequence[int] = (),
        lossless: bool = False,
    ) -> Reader:
        """Start a helper process that reads a `Feed`. Only virtual time may be `lossless`."""
        bookmarks = [len(self._bookmark(runner)) for runner in self._runners]
        size = max(self._tick.nbytes, self._snapshot.nbytes, *bookmarks, _EVENT_BYTES)
        ring = Ring.create(max(_RING_BYTES // size, 64), size)
        shared = {"ring": ring.memory.descriptor, "fields": self.fields, "about": self._about}
        helper = HelperProcess.start(
            module, shared | settings, [ring.memory.descriptor, *descriptors]
        )
        self._readers.append(reader := Reader(helper, ring, lossless))
        return reader

    def publish(self) -> None:
        loop, state, policies = self._loop, self._loop.state, self._policies
        if loop.tick_ns >= self._counts_due_ns:
            self._counts_due_ns = loop.tick_ns + _COUNTS_EVERY_NS
            self._report_changes()
        self._loop_values[:] = (
            loop.tick_ns,
            MODES.index(loop.core.mode),
            loop.controller.is_on,
            loop.controller.has_stepped,
            policies.chosen.chunk_step if policies else math.nan,
            loop.meter.latency_ns / NS_PER_MS,
            loop.schedule.missed,
            policies.share if policies else 1,
            *loop.meter.stage_ns,
        )
        for turn, runner in zip(self._turns, self._runners, strict=True):
            turn[:] = runner.observed, runner.chunk_step >= 0
        self._sensor_times[:] = list(state.sensor_time_ns.values())
        self._note_for_replay()
        np.concatenate(self._parts, out=self._tick)
        self._queue_events()
        for reader in self._readers:
            self._push_tick(reader)
        for tap in self.taps:
            tap(TICK, self._tick.tobytes())

    def _push_tick(self, reader: Reader) -> None:
        if not reader.push_events():
            pushed = False
        elif reader.gap:  # in place of this tick, what a replay needs to go on from the next
            if self._push_snapshot(reader):
                event = self._loop.event("gap", ticks=reader.gap + 1)
                reader.events.append(json.dumps(event).encode())
                reader.gap, reader.wants_bookmark = -1, True
            pushed = False
        else:
            pushed = reader.push(TICK, self._tick_bytes)
            if pushed:
                self._push_resume_point(reader)
        if not pushed:
            reader.gap += 1
            reader.dropped += 1

    def _push_resume_point(self, reader: Reader) -> None:
        """A bookmark is of use only behind a snapshot of the same tick."""
        policies, now_ns = self._policies, self._loop.tick_ns
        if is_due := reader.wants_snapshots and now_ns >= self._snapshot_due_ns:
            self._snapshot_due_ns, reader.wants_bookmark = now_ns + _SNAPSHOT_EVERY_NS, True
        reader.wants_bookmark &= self._loop.controller.is_on
        is_governed = self._loop.core.output.governor.governed
        if reader.wants_bookmark and policies and policies.can_be_saved and not is_governed:
            reader.wants_bookmark = not (
                self._push_snapshot(reader)
                and reader.push(BOOKMARK, self._bookmark(policies.chosen))
            )
        elif is_due:
            self._push_snapshot(reader)

    def _push_snapshot(self, reader: Reader) -> bool:
        for runner, snapshot in zip(self._runners, self._snapshots, strict=True):
            runner.pipeline.snapshot(snapshot)
        return reader.push(SNAPSHOT, self._snapshot.data.cast("B"))

    def _report_changes(self) -> None:
        loop = self._loop
        for reader in self._readers:
            if not reader.has_ended and reader.helper.process.poll() is not None:
                reader.has_ended = True
                name = reader.helper.what
                loop.warn(Problem("helper_ended", name, f"the {name} process has ended"))
        if self._reported_layout is not loop.pacer.armed_layout:
            self._reported_layout = loop.pacer.armed_layout
            loop.report("budget", **loop.budget.as_dict(self._reported_layout))
        for what, subject, count in loop.tally.changes():
            loop.report("count", what=what, subject=subject, count=count)
        if len(self._origins) < len(loop.robot.joints) + len(self._sensor_times):
            for name, origin in sorted(loop.origins.items() - self._origins.items()):
                self._origins[name] = origin
                loop.report("device", name=name, origin=origin)

    def _queue_events(self) -> None:
        for event in self._loop.events:
            message = json.dumps(event).encode()
            if len(message) > _EVENT_BYTES:  # an escaped character takes up to 12 bytes
                cut = {k: v[:40] if isinstance(v, str) else v for k, v in event.items()}
                message = json.dumps(cut).encode()
            for reader in self._readers:
                reader.events.append(message)
            for tap in self.taps:
                tap(EVENT, message)

    def close(self) -> None:
        self._report_changes()
        self._queue_events()
        for reader in self._readers:
            reader.lossless = True  # the robot has stopped, so its last events can be waited for
            reader.push_events()
            reader.helper.close()
            reader.ring.memory.close()

"""The real loop, given one recorded tick after another."""

import math
from functools import partial

import numpy as np

from reflexarc.firmware_bridge.back_emf import note_back_emf
from reflexarc.hil.replay.cues import Cues
from reflexarc.hil.replay.files import Files
from reflexarc.hil.replay.stand_ins import (
    RecordedBackend,
    RecordedInference,
    RecordedPacer,
    SetClock,
)
from reflexarc.hil.replay.ticks import MODES, Message, Tick
from reflexarc.runtime.cast import Role
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.hal import JointCommand, Problem, RobotState
from reflexarc.runtime.loop import Loop
from reflexarc.runtime.policy.playback import fill
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.safety.supervisor import Mode
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.telemetry.feed import policy_topics

# What the guards find in the recorded state: before the command goes, and after it.
_FOUND_AT_ONCE = {"stale_joint", "stale_sensor", "non_finite", "outside_travel", "bad_orientation"}
_FOUND_AT_ONCE |= {"tilt", "drive_off", "estop", "stop", "late_loop", "out_of_actions"}
_ALSO_FOUND_LATER = {"stale_joint", "stale_sensor", "outside_travel"}
_FOUND_LATER = {"frozen", "limp", "tracking", "overspeed", "overruns"}
# These go by what the drives said of their cut-outs too, which is not recorded.
_OF_WEAR = {"temperature", "sustained_torque", "supply"}
_EARLIER = Problem("earlier", "recording", "a fault from before this part of the recording")


class Rerun:
    """One unbroken stretch of a recording. The guards run, but what they could not know from the
    recorded state, such as a drive's own fault, is taken from the recorded events.
    """

    def __init__(self, files: Files, repertoire: Repertoire, tick: Tick, tolerance: float) -> None:
        self._files, self._tolerance, self._tick = files, tolerance, tick
        self._clock, self._state = SetClock(), repertoire.state
        self._state.unanswered.fill(0)  # it is not recorded, so a fault that needed it is given
        if files.had_drivers:
            note_back_emf(files.robot, self._state)
        self._joints = list(files.robot.joints)
        self._beside = (tick.budget or {}).get("inference") == "beside"
        repertoire.choose(next(iter(repertoire.pipelines.values())))
        backend, pace = RecordedBackend(self._receive), partial(RecordedPacer, beside=self._beside)
        self.loop = loop = Loop(repertoire, backend, self._clock, Tally(), pace)
        assert isinstance(loop.pacer, RecordedPacer)
        self._pacer, self._roles = loop.pacer, list(loop.cast.roles.values())
        self.topics = dict(zip(self._roles, policy_topics(loop.cast.roles).values(), strict=True))
        self._inferences = []
        for role in self._roles:
            inference = RecordedInference(role.pipeline.network, partial(self._stay_close, role))
            role.player.inference = inference
            self._inferences.append(inference)
        loop.operators.append(self._operate)
        loop.witnesses.append(lambda event: self.events.append(event))
        self.events: list[Message] = []  # the last tick's
        self.given_faults: list[Message] = []  # likewise
        self.nudges: dict[str, float] = {}  # likewise, by joint and in its unit
        self.began_afresh = False  # whether a policy had to do without its memory
        self._has_history = True
        self._own_request = loop.pipeline.request.values.copy()

    # Beginning in the middle

    def take_up_after(self, tick: Tick, cues: Cues) -> None:
        """For a tick in which no policy played and nothing was under way."""
        requested = tick.rows("requested", JointCommand.FIELDS, self._joints)
        self._take_up(tick, cues, tick.mode, tick.chosen, requested)
        self._carry_over(cues)

    def take_up_before(self, tick: Tick, cues: Cues) -> None:
        """From the memory that precedes the tick, and from its bookmark where that fits."""
        assert tick.memory is not None
        files, saved = self._files, iter(tick.bookmark or ())
        requested, mode, name = np.zeros((5, len(self._joints))), tick.mode, tick.chosen
        if tick.bookmark:
            mode, name = MODES[int(next(saved))], files.policies[int(next(saved))].name
            fill(requested, saved)
        is_in_order = list(tick.topics["joints"]["position"]) == self._joints
        if not (tick.bookmark and is_in_order):
            requested = tick.rows("requested", JointCommand.FIELDS, self._joints)
        self._take_up(tick, cues, mode, name, requested)
        cast, rest = self.loop.cast, list(saved)
        cast.is_on = True
        cast.chosen.begin(cues.slot, cues.lag_slots)
        pipelines = [role.pipeline for role in self._roles]
        edges = np.cumsum([pipeline.snapshot().size for pipeline in pipelines])
        if edges[-1] != len(tick.memory):
            self.began_afresh = True
            return
        parts = np.split(np.array(tick.memory, float), edges[:-1])
        for pipeline, memory in zip(pipelines, parts, strict=True):
            pipeline.restore(memory)
        if is_in_order and len(rest) == len(cast.chosen.save()):
            cast.chosen.load(mode, iter(rest))
            if name in files.changed_policies:  # its own gains, and not the recorded ones
                self._hold_only_unlisted(requested)

    def _take_up(
        self, tick: Tick, cues: Cues, mode: Mode, policy: str | None, requested: np.ndarray
    ) -> None:
        loop, gate, self._has_history = self.loop, self.loop.safety.gate, False
        self._tick, self._pacer.cues = tick, cues
        self._receive()
        if policy:
            loop.cast.switch(policy, cues.slot, cues.lag_slots, gate.requested)
        self._own_request = loop.pipeline.request.values.copy()
        gate.requested.values[...], gate.sent_ns = requested, cues.ns["tick"]
        gate.applied.values[...] = tick.rows("applied", JointCommand.FIELDS, self._joints)
        self._hold_only_unlisted(requested)
        loop.safety.take_up(mode, _EARLIER if mode is Mode.FAULT else None)
        if loop.safety.is_armed or requested.any():
            gate.energise(stopped=not loop.safety.is_armed)
        if loop.safety.is_armed:
            gate.limiter.widen_travel(None)
        # The guards get a last good sample and a standing command. At that time, none is due.
        loop.safety.watch.check(cues.ns["received"], in_control=False)
        loop.safety.watch.review(-1, polls=True)

    def _hold_only_unlisted(self, requested: np.ndarray) -> None:
        pipeline = self.loop.pipeline
        is_listed = [name in pipeline.policy.joints for name in self._joints]
        pipeline.request.values[...] = np.where(is_listed, self._own_request, requested)

    # A tick

    def run(self, tick: Tick, cues: Cues) -> None:
        loop, self._tick, self._pacer.cues = self.loop, tick, cues
        self.events, self.given_faults, self.nudges = [], [], {}
        reviewed_ns = cues.ns.get("reviewed", cues.ns["tick"])
        self._pacer.reviews = reviewed_ns >= cues.ns["tick"]
        loop.schedule.missed = tick.loop["missed_deadlines"]
        for role, inference, due in zip(self._roles, self._inferences, cues.results, strict=True):
            inference.due = due if self._beside else math.inf
            if not due:
                self._stay_close(role)
        loop.tick()
        for event in self._faults():
            if self._is_out_of_reach(event["code"]):
                self._give(event)
        self._carry_over(cues)

    def _is_out_of_reach(self, code: str) -> bool:
        """Whether the guards, as they run here, may lack what it took to find such a fault."""
        if self._files.robot_is_changed:  # then it is for the new settings to find it, or not
            return code == "guardian"
        if code in _FOUND_LATER or code in _ALSO_FOUND_LATER:
            return not (self._has_history and self._files.is_this_release)
        return code == "guardian" or code in _OF_WEAR

    def _carry_over(self, cues: Cues) -> None:
        safety = self.loop.safety
        safety.gate.sent_ns = cues.ns["sent"]
        if "trends_due" in cues.ns:
            safety.watch.trends_due_ns = cues.ns["trends_due"]
            safety.watch.wear_due_ns = cues.ns["wear_due"]

    def _faults(self) -> list[Message]:
        return [event for event in self._tick.events if event["event"] == "fault"]

    def _give(self, fault: Message) -> None:
        safety, before = self.loop.safety, len(self.events)
        responses = {"park": safety.park_because, "sink": safety.sink_because}
        problem = Problem(fault["code"], fault["subject"], fault["message"])
        try:
            responses.get(fault["response"], safety.trip)(problem)
        except RefusedError:
            return
        if len(self.events) > before:
            self.given_faults.append(fault)

    def _operate(self) -> None:
        cues, tick = self._pacer.cues, self._tick
        for role, given, expiries in zip(self._roles, cues.commands, cues.expiries, strict=True):
            values = [
                min(max(given[bounds.name], bounds.low), bounds.high)
                if bounds.name in given
                else now
                for bounds, now in zip(
                    role.pipeline.policy.commands, role.input.standing, strict=True
                )
            ]
            role.input.set_command(values, expires=False)
            role.input.expiries = expiries
        self._fill_sensors(only_external=True)
        for event, following in zip(tick.events, [*tick.events[1:], {}], strict=False):
            if event["event"] == "order" and following.get("event") != "refused":
                self._order(event)
            elif event["event"] == "fault" and event["code"] == "control_lost":
                self._give(event)
        self._clock.ns = cues.ns["asked"]

    def _order(self, event: Message) -> None:
        try:
            if event["order"] == "switch":
                self.loop.switch(event["name"])
            else:
                self.loop.order(event["order"])
        except RefusedError:
            return  # it is among the events

    def _receive(self) -> None:
        state, tick = self._state, self._tick
        self._clock.ns = self._pacer.cues.ns["received"]
        state.joints[...] = tick.rows("joints", RobotState.JOINT_FIELDS, self._joints)
        np.copyto(state.time_ns, -np.inf, where=np.isnan(state.time_ns))
        self._fill_sensors()
        state.problems[0] = None
        for fault in self._faults():
            code, files = fault["code"], self._files
            # Another release may have had less patience than this one.
            is_its_own = code in _ALSO_FOUND_LATER | {"late_loop"} and not files.is_this_release
            is_unseen = code not in _FOUND_AT_ONCE | _FOUND_LATER | _OF_WEAR
            is_its_own |= code == "stale_joint"
            is_given = is_unseen or (is_its_own and not files.robot_is_changed)
            if is_given and fault["response"] != "park":
                state.problems[0] = Problem(code, fault["subject"], fault["message"])
                self.given_faults.append(fault)

    def _fill_sensors(self, only_external: bool = False) -> None:
        for name, sensor in self._files.robot.sensors.items():
            if sensor.external or not only_external:
                values = list(self._tick.topics["sensors"][name].values())
                self._state.sensors[name][:] = np.array(values, float)
                time_ns = self._tick.loop["sensor_time_ns"][name]
                self._state.sensor_time_ns[name] = -math.inf if time_ns is None else time_ns

    def _stay_close(self, role: Role) -> None:
        """An action within the tolerance becomes the recorded one. A policy sees its own actions,
        and with no robot to answer them, a difference in the last bits could grow without end.
        """
        pipeline, theirs = role.pipeline, self._tick.topics.get(self.topics[role], {}).get("action")
        step, actions = self._tick.loop.get("chunk_step") or 0, pipeline.policy.actions
        if not (self._tolerance and theirs) or pipeline.policy.name in self._files.changed_policies:
            return
        ours = pipeline.chunk.reshape(-1, len(actions))[step]
        recorded = np.array(list(theirs.values()), float)
        apart = np.abs((ours - recorded) * [action.scale for action in actions.values()])
        if (apart <= self._tolerance).all():
            ours[...] = recorded
            self.nudges |= dict(zip(actions, apart.tolist(), strict=True))

"""Steps the policy at its own rate, wherever inference runs. Time is counted in bus slots."""

import itertools
import math
from collections.abc import Iterator
from typing import Protocol

from reflexarc.runtime.hal import JointCommand, Problem
from reflexarc.runtime.policy.network import Network
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.playback import Origin, Playback
from reflexarc.runtime.statistics import Tally

_OUT_OF_ACTIONS = Problem(
    "out_of_actions", "policy", "the policy ran out of actions: inference is late or has ended"
)


class Inference(Protocol):
    def start(self) -> None:
        """Begin on the network's input and state as they are now."""

    def finish(self) -> bool:
        """If the result is there, put it in the network's output and state. Never waits for
        another process.
        """

    def cancel(self) -> None: ...


class InlineInference:
    def __init__(self, network: Network) -> None:
        self.start = network.run

    def finish(self) -> bool:
        return True

    def cancel(self) -> None:
        pass


class Player:
    """A result is a chunk of one or more actions, of which the first is for the step that was
    observed. Those whose step has passed when it comes are dropped.
    """

    def __init__(
        self, pipeline: Pipeline, playback: Playback, patience_slots: int, tally: Tally
    ) -> None:
        self.inference: Inference = InlineInference(pipeline.network)
        self._pipeline, self._playback, self._tally = pipeline, playback, tally
        self._slots, self._patience_slots = playback.slots_per_step, patience_slots
        self._chunk_steps, self._renew_after = pipeline.policy.chunk
        self.observed = False  # in this tick
        self.chunk_step = math.nan  # the place in its chunk of the action that this tick took
        self.results = 0  # of inference, in this tick
        self.begin(0, 0)

    @property
    def is_waiting(self) -> bool:
        return self._awaited is not None

    def begin(self, slot: int, lag_slots: int) -> None:
        """The pipeline is reset by the caller."""
        self._playback.clear()
        self.inference.cancel()
        self.next_step_slot, self._lag_slots = slot, lag_slots
        self._step = self._acted_step = -1
        self._renew_at_step = 0
        self._awaited: Origin | None = None
        self._playing: Origin | None = None
        self._is_new = False
        # Until the first chunk comes, the robot holds its pose.
        self._runs_out_slot = slot + lag_slots + self._chunk_steps * self._slots

    def save(self) -> list[float]:
        """For when it is not waiting."""
        playing = self._playing[:2] if self._playing else (-1, -1)
        slots = self.next_step_slot, self._lag_slots, self._runs_out_slot
        return [*slots, self._step, self._acted_step, self._renew_at_step, *playing]

    def load(self, saved: Iterator[float]) -> None:
        numbers = [int(number) for number in itertools.islice(saved, 8)]
        self.next_step_slot, self._lag_slots, self._runs_out_slot = numbers[:3]
        self._step, self._acted_step, self._renew_at_step, step, slot = numbers[3:]
        self._playing = Origin(step, slot, [], {}) if step >= 0 else None

    def renew(self) -> None:
        """Begin the next chunk as soon as can be. One under way is kept, or they might run out."""
        self._renew_at_step = self._step

    def rest(self) -> None:
        self.observed, self.chunk_step, self.results = False, math.nan, 0

    def advance(self, slot: int) -> Problem | None:
        self.observed, self.chunk_step = slot >= self.next_step_slot, math.nan
        self.results = 0
        self._playback.slot = slot
        if self._awaited and (problem := self._collect(slot)):
            return problem
        if self.observed and (problem := self._take_step(slot)):
            return problem
        return _OUT_OF_ACTIONS if slot > self._runs_out_slot + self._patience_slots else None

    def _take_step(self, slot: int) -> Problem | None:
        # A step whose slot was missed runs in the next, and counts as the nearest on its grid.
        steps = 1 + (2 * (slot - self.next_step_slot) + self._slots - 1) // (2 * self._slots)
        self._step += steps
        self.next_step_slot += steps * self._slots
        if problem := self._pipeline.observe():
            return problem
        if not self._awaited and self._step >= self._renew_at_step:
            state = self._pipeline.state
            self._renew_at_step = self._step + self._renew_after
            self._awaited = Origin(
                self._step, slot, state.time_ns.tolist(), state.sensor_time_ns.copy()
            )
            self.inference.start()
            if problem := self._collect(slot):
                return problem
        self._play(slot)
        return None

    def _collect(self, slot: int) -> Problem | None:
        if not self.inference.finish():
            return None
        self._playing, self._awaited, self._is_new = self._awaited, None, True
        self.results += 1
        if problem := self._pipeline.check_output():
            return problem
        self._play(slot)
        return None

    def _play(self, slot: int) -> None:
        """At most one action for each step, so that increments and rate limits keep their pace."""
        if not (origin := self._playing):
            return
        index = min(self._step - origin.step, self._chunk_steps - 1)
        if origin.step + index <= self._acted_step:
            return
        self._acted_step = origin.step + index
        due_slot = origin.slot + index * self._slots + self._lag_slots
        if slot >= due_slot + self._slots:
            if index == self._chunk_steps - 1:  # otherwise it has an action for the next step
                self._tally.add("late_actions", "policy")
            return
        self._pipeline.act(index)
        if self._is_new and index:
            origin = origin._replace(dropped_steps=index)
        self._playback.push(due_slot, origin if self._is_new else None)
        self._is_new, self.chunk_step, self._runs_out_slot = False, index, due_slot + self._slots


class Understudy:
    """Goes through a player's motions on the same pipeline, and leaves no trace in it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._playback = pipeline, Playback(pipeline, 1)
        self._player = Player(pipeline, self._playback, 0, Tally())
        self._request = JointCommand(len(pipeline.robot.joints))

    def rehearse(self) -> None:
        self._pipeline.rehearse(self._step)

    def _step(self) -> None:
        self._player.begin(0, 0)
        self._player.advance(0)
        self._playback.write(self._request)

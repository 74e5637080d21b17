"""The policies as the loop plays them: one at a time, or two while one hands over to the next."""

from collections.abc import Callable, Iterator

import numpy as np

from reflexarc.runtime.clock import Clock, Instant, to_ns
from reflexarc.runtime.hal import JointCommand, Problem
from reflexarc.runtime.operator_input import OperatorInput
from reflexarc.runtime.policy.blend import Blend
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.playback import Playback, fill
from reflexarc.runtime.policy.player import Player, Understudy
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.safety.supervisor import Mode
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.budget import Budget
from reflexarc.runtime.timing.rates import slots_for


class Role:
    """One policy, with its player and its own copy of the operator's command."""

    def __init__(
        self,
        pipeline: Pipeline,
        budget: Budget,
        action_age_ns: int,
        clock: Clock,
        tally: Tally,
        warn: Callable[[Problem], None],
    ) -> None:
        rates = budget.rates
        slots = slots_for(pipeline.policy, rates)
        patience_slots = (action_age_ns - rates.safety_ns) // rates.bus_ns
        if budget.beside:  # an action may come as late as the last tick of its step
            patience_slots = max(patience_slots, slots - 1)
        self.pipeline, self.playback = pipeline, Playback(pipeline, slots)
        self.player = Player(pipeline, self.playback, patience_slots, tally)
        self.understudy = Understudy(pipeline)
        self.input = OperatorInput(pipeline, clock, warn)
        self._regime = Mode.IDLE, 0

    def begin(self, slot: int, lag_slots: int) -> None:
        self.pipeline.reset()
        self.player.begin(slot, lag_slots)

    def advance(self, mode: Mode, slot: int, time_ns: int) -> Problem | None:
        pipeline = self.pipeline
        if mode is Mode.RUNNING:
            pipeline.command[...] = self.input.command()
        elif mode is Mode.HOLDING:
            pipeline.command[...] = self.input.rest
        else:  # a park leaves the values that are kept as the policy last had them
            np.copyto(pipeline.command, self.input.rest, where=self.input.not_kept)
        # A long chunk must not go on with a command that has expired, or been overruled.
        if (regime := (mode, self.input.expiries)) != self._regime:
            self._regime = regime
            self.player.renew()
        pipeline.time_ns[0] = time_ns
        return self.player.advance(slot)

    def save(self) -> list[float]:
        """What the next tick depends on, besides the pipeline's snapshot."""
        held = self.pipeline.request.values.ravel().tolist()
        own = [self._regime[1], *self.pipeline.command.tolist(), *held]
        return [*own, *self.player.save(), *self.playback.save()]

    def load(self, mode: Mode, saved: Iterator[float]) -> None:
        self._regime = mode, int(next(saved))
        fill(self.pipeline.command, saved)
        fill(self.pipeline.request.values, saved)
        self.player.load(saved)
        self.playback.load(saved)


class Cast:
    """Both policies run during a handover, since a robot that balances cannot wait for either."""

    def __init__(self, repertoire: Repertoire, roles: list[Role], clock: Instant) -> None:
        self.roles = {role.pipeline.policy.name: role for role in roles}
        self.chosen, self.is_on = roles[0], False
        self._has_started = False  # since the robot was last armed
        self.share = 1.0  # of the chosen policy, in the command
        self._repertoire, self._clock = repertoire, clock
        self._outgoing: Role | None = None
        self._blend_from_ns: int | None = None
        count = len(repertoire.robot.joints)
        self._blend, self._old, self._new = Blend(count), JointCommand(count), JointCommand(count)

    @property
    def can_be_saved(self) -> bool:
        """One policy plays, and no inference is under way."""
        return self.is_on and self._outgoing is None and not self.chosen.player.is_waiting

    def steps_by(self, slot: int) -> bool:
        outgoing = self._outgoing
        return slot >= self.chosen.player.next_step_slot or (
            outgoing is not None and slot >= outgoing.player.next_step_slot
        )

    def switch(self, name: str, slot: int, lag_slots: int, requested: JointCommand) -> None:
        """Once the safety layer has agreed."""
        before, self.chosen = self.chosen, self.roles[name]
        if not self.is_on:
            self._repertoire.choose(self.chosen.pipeline)
            return
        self._repertoire.choose(self.chosen.pipeline, before.pipeline)
        self._outgoing, self._blend_from_ns, self.share = before, None, 0.0
        self._old.values[...] = requested.values
        self.chosen.begin(slot + 1, lag_slots)  # this tick was not laid out for a step of its own

    def advance(self, mode: Mode, slot: int, lag_slots: int, time_ns: int) -> Problem | None:
        if not self.is_on:
            self.is_on = True
            self.chosen.begin(slot, lag_slots)
        if mode is Mode.RUNNING and not self._has_started:
            self._has_started = True
            for role in self.roles.values():
                role.input.forget_old_values()
        if self._outgoing and self.share == 1:
            self._end_handover()
        if self._outgoing and (problem := self._outgoing.advance(mode, slot, time_ns)):
            return problem
        return self.chosen.advance(mode, slot, time_ns)

    def rest(self) -> None:
        self.is_on = self._has_started = False
        self.chosen.player.rest()
        if self._outgoing:
            self._end_handover()

    def write(self, out: JointCommand) -> None:
        """`out` holds the last tick's request."""
        playback = self.chosen.playback
        if self._outgoing is None:
            playback.write(out)
            return
        self._outgoing.playback.write(self._old)
        if self._blend_from_ns is None:  # the blend begins with the new policy's first action
            self._new.values[...] = self._old.values
        playback.write(self._new)
        now_ns = self._clock.now_ns()
        if self._blend_from_ns is None and playback.began:
            self._blend_from_ns = now_ns
        if self._blend_from_ns is not None:
            blend_ns = to_ns(self.chosen.pipeline.policy.start.blend_s)
            x = min((now_ns - self._blend_from_ns) / blend_ns, 1.0) if blend_ns else 1.0
            self.share = x * x * (3 - 2 * x)
        self._blend.mix(self._old, self._new, self.share, out)

    def _end_handover(self) -> None:
        assert self._outgoing
        self._outgoing.player.rest()
        self._outgoing, self.share = None, 1.0
        self._repertoire.choose(self.chosen.pipeline)

"""Plays a recording's plan into the running loop, as its operator's command."""

import numpy as np

from reflexarc.hil.actuators.excitation import DONE, Exciter
from reflexarc.hil.actuators.plan import Plan
from reflexarc.hil.session import Session
from reflexarc.runtime.safety.supervisor import Mode

_BLEND_S = 1.0  # from the holding gains to the recording's
_ASTRAY_RAD = 0.35  # beyond its band, or from its pose


class Player:
    """Once it has left off, it stays off."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self._session, self._loop, self._bands = session, session.loop, plan.bands
        self._state, self._gains = session.pipeline.state, session.pipeline.request.gains
        self._places = {name: place for place, name in enumerate(plan.joints)}
        self._exciters: dict[str, Exciter] = {}
        self._script = plan.script(self._exciters, self._measure, self._announce)
        self._targets = session.pipeline.command.tolist()
        self._full_gains, self._first_gains = self._gains.copy(), self._gains.copy()
        self._blend_ticks = round(_BLEND_S * plan.rate_hz)
        self._low, self._high = np.array([_room(plan, name) for name in plan.joints]).T
        self.ticks, self.has_ended, self._is_released = 0, False, False
        self.finished: list[str] = []
        self._loop.operators.append(self._play)

    def _measure(self, name: str) -> tuple[float, float]:
        state, place = self._state, self._places[name]
        if spin := self._bands[name].spin_per_rad:
            return state.velocity.item(place) / spin, 0.0
        return state.position.item(place), state.velocity.item(place)

    def _announce(self, name: str, pattern: str) -> None:
        self._loop.report("excite", subject=name, what=pattern)
        self.finished += [name] * (pattern == DONE)

    def _play(self) -> None:
        loop = self._loop
        if loop.safety.mode is not Mode.RUNNING or self.has_ended:
            self.has_ended |= self.ticks > 0
            self._catch()
        elif loop.schedule.slot >= loop.player.next_step_slot or not self.ticks:
            self._step()
            self._watch()
        loop.input.set_command(self._targets, expires=False)

    def _catch(self) -> None:
        """A park ramps from the last command, and a joint that was let go would fall meanwhile."""
        if self._is_released:
            self._gains[...], self._is_released = self._full_gains, False
            if self._loop.safety.mode is not Mode.FAULT:
                self._loop.safety.gate.requested.gains[...] = self._full_gains

    def _step(self) -> None:
        if not self.ticks:
            self._first_gains[...] = self._loop.safety.gate.requested.gains
        self.ticks += 1
        if self.ticks < self._blend_ticks:
            share = self.ticks / self._blend_ticks
            self._gains[...] = (1 - share) * self._first_gains + share * self._full_gains
            return
        self._gains[...] = self._full_gains
        if (step := next(self._script, None)) is None:
            self.has_ended = True
            return
        (name, target), place = step, self._places[step[0]]
        self._targets[place] = self._exciters[name].target * (self._bands[name].spin_per_rad or 1)
        self._is_released = target is None
        if self._is_released:
            self._gains[:, place] = 0

    def _watch(self) -> None:
        position = self._state.position
        if (astray := (position < self._low) | (position > self._high)).any():
            name = list(self._places)[astray.argmax()]
            message = f"{name} has strayed to {position[astray][0]:.2f} rad. Raise its kp."
            self._session.note_failure("astray", name, message)
            self.has_ended = True


def _room(plan: Plan, name: str) -> tuple[float, float]:
    joint, band = plan.joints[name], plan.bands.get(name)
    if not joint.kp:
        return -np.inf, np.inf
    ends = [band.centre_rad + side * band.reach_rad for side in (-1, 1)] if band else []
    ends.append(joint.default_rad)
    return min(ends) - _ASTRAY_RAD, max(ends) + _ASTRAY_RAD

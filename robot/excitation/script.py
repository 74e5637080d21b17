"""Plays an excitation plan as a scripted motion."""

import numpy as np

from reflexarc.robot.excitation.patterns import DONE, Exciter
from reflexarc.robot.excitation.plan import ExcitationPlan
from reflexarc.robot.session import Session
from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.core.modes import Mode
from reflexarc.runtime.hal import JointCommand

_BLEND_S = 1.0  # from the holding gains to the recording's
_ASTRAY_RAD = 0.35  # beyond its band, or from its pose


class ExcitationScript:
    """Once it has left off, it stays off, and only holds the joints where they were sent."""

    def __init__(self, session: Session, plan: ExcitationPlan) -> None:
        self._session, self._state, self._bands = session, session.state, plan.bands
        self._places = {name: place for place, name in enumerate(plan.joints)}
        self._exciters: dict[str, Exciter] = {}
        self._steps = plan.steps(self._exciters, self._measure, self._announce)
        self._full_gains = np.array([(joint.kp, joint.kd) for joint in plan.joints.values()]).T
        self._first_gains = self._full_gains.copy()
        self._blend_ticks = round(_BLEND_S * plan.rate_hz)
        self._low, self._high = np.array([_room(plan, name) for name in plan.joints]).T
        self._has_ended, self.ticks = False, 0
        self.finished: list[str] = []

    @property
    def has_ended(self) -> bool:
        return self._has_ended or (self.ticks > 0 and self._session.mode is not Mode.RUNNING)

    def __call__(self, mode: Mode, command: JointCommand) -> None:
        if mode is Mode.RUNNING and not self._has_ended:
            self._step(command)
            self._watch()
        elif self.ticks >= self._blend_ticks:
            command.gains[...], command.velocity[...] = self._full_gains, 0

    def _step(self, command: JointCommand) -> None:
        if not self.ticks:
            self._first_gains[...] = command.gains
        self.ticks += 1
        share = min(self.ticks / self._blend_ticks, 1)
        command.gains[...] = (1 - share) * self._first_gains + share * self._full_gains
        if share < 1:
            return
        if (step := next(self._steps, None)) is None:
            self._has_ended = True
            return
        (name, target), place = step, self._places[step[0]]
        if spin := self._bands[name].spin_per_rad:
            command.velocity[place] = self._exciters[name].target * spin
        else:
            command.position[place] = self._exciters[name].target
        if target is None:  # it is let go
            command.gains[:, place] = 0

    def _measure(self, name: str) -> tuple[float, float]:
        state, place = self._state, self._places[name]
        if spin := self._bands[name].spin_per_rad:
            return state.velocity.item(place) / spin, 0.0
        return state.position.item(place), state.velocity.item(place)

    def _announce(self, name: str, pattern: str) -> None:
        loop = self._session.loop
        tick_s = round((loop.tick_ns - loop.started_ns) / NS_PER_S, 6)  # so that its sample counts
        loop.report("excite", subject=name, what=pattern, time_s=tick_s)
        if pattern == DONE:
            self.finished.append(name)

    def _watch(self) -> None:
        position = self._state.position
        if (astray := (position < self._low) | (position > self._high)).any():
            name = list(self._places)[astray.argmax()]
            message = f"{name} has strayed to {position[astray][0]:.2f} rad. Raise its kp."
            self._session.note_failure("astray", name, message)
            self._has_ended = True


def _room(plan: ExcitationPlan, name: str) -> tuple[float, float]:
    joint, band = plan.joints[name], plan.bands.get(name)
    if not joint.kp:
        return -np.inf, np.inf
    ends = [band.centre_rad + side * band.reach_rad for side in (-1, 1)] if band else []
    ends.append(joint.default_rad)
    return min(ends) - _ASTRAY_RAD, max(ends) + _ASTRAY_RAD

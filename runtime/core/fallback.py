"""The stop for when the loop is gone, within the same limits as any other command."""

import numpy as np

from reflexarc.runtime.core.limits import Limiter
from reflexarc.runtime.core.messages import Fallback
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import JointCommand, RobotState
from reflexarc.runtime.statistics import Tally


class FallbackMaker:
    def __init__(self, robot: Robot, state: RobotState) -> None:
        self._state, self._assumed = state, RobotState(robot)
        self._limiter = Limiter(robot, self._assumed, Tally())
        self._limited = JointCommand(len(robot.joints))
        self._made_from: tuple[object, ...] = ()

    def renew(self, behaviour: str, stop: JointCommand) -> Fallback | None:
        """None if the last one still stands. A hold that is to last is limited as if at rest, or
        it would stay as weak as one moment of braking made it.
        """
        np.copyto(self._assumed.joints, self._state.joints)
        self._limiter.widen_travel(stop)
        self._limiter.apply(stop, self._limited)
        made_from = behaviour, self._limited.values.tobytes(), self._state.enabled.tobytes()
        if made_from == self._made_from:
            return None
        self._made_from, first = made_from, self._limited.copy()
        if behaviour != "hold":
            return Fallback(behaviour, first)
        self._assumed.velocity.fill(0)
        self._limiter.apply(stop, self._limited)
        return Fallback(behaviour, first, self._limited.copy())

    def forget(self) -> bool:
        """Returns whether one stood."""
        stood, self._made_from = bool(self._made_from), ()
        return stood

"""The stop for when the loop is gone: kept ready for the guardian, or said at the loop's end."""

import numpy as np

from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Backend, JointCommand, RobotState
from reflexarc.runtime.safety.guardian import Words, speak
from reflexarc.runtime.safety.guardian_link import Guardian
from reflexarc.runtime.safety.limits import Limiter
from reflexarc.runtime.statistics import Tally

_REPEAT_S = {"damp": 2.0, "hold": 0.1, "release": 0.0}  # then it ends, or is left holding


class LastWords:
    def __init__(self, robot: Robot, state: RobotState, backend: Backend, clock: Clock) -> None:
        self.guardian: Guardian | None = None
        self.words: Words | None = None
        self._state, self._backend, self._clock = state, backend, clock
        self._assumed = RobotState(robot)
        self._limiter = Limiter(robot, self._assumed, Tally())
        self._moving, self._still = JointCommand(len(robot.joints)), JointCommand(len(robot.joints))
        self._made_from: tuple[object, ...] = ()

    def prepare(self, behaviour: str, stop: JointCommand) -> None:
        """The first frames are limited for the present state. A hold that is to last is limited
        as if at rest, or it would stay as weak as one moment of braking made it.
        """
        np.copyto(self._assumed.joints, self._state.joints)
        self._limiter.widen_travel(stop)
        self._limiter.apply(stop, self._moving)
        made_from = behaviour, self._moving.values.tobytes(), self._state.enabled.tobytes()
        if made_from == self._made_from:
            return
        self._made_from = made_from
        first, final = self._backend.last_words(self._moving, keep_holding=False)
        if behaviour == "hold":
            self._assumed.velocity.fill(0)
            self._limiter.apply(stop, self._still)
            _, final = self._backend.last_words(self._still, keep_holding=True)
        self._entrust((_REPEAT_S[behaviour] if first else 0.0, first, final))

    def withdraw(self) -> None:
        self._made_from = ()
        self._entrust(None)

    def feed(self) -> None:
        if self.guardian:
            self.guardian.feed(self._clock.now_ns())
            for first_descriptor, descriptor in self._backend.reopened():
                self.guardian.hand_over(first_descriptor, descriptor)

    def say(self) -> None:
        for wait_s in speak(self.words, self._backend.write) if self.words else ():
            self._clock.sleep_until(self._clock.now_ns() + to_ns(wait_s))
            self.feed()
        self.withdraw()

    def _entrust(self, words: Words | None) -> None:
        self.words = words
        self.feed()
        if self.guardian:
            self.guardian.entrust(words)

"""What takes more than one tick. Each motion is a generator: it leaves a tick's command in the
gate's `requested`, and yields.
"""

from collections.abc import Callable, Iterator

import numpy as np

from reflexarc.runtime.clock import NS_PER_S, Instant, to_ns
from reflexarc.runtime.hal import JointCommand, Problem
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.policy.repertoire import Repertoire
from reflexarc.runtime.safety.gate import Gate
from reflexarc.runtime.safety.postures import Postures, Ramp, ramp_time_s

_ENABLE_TICKS = 10  # each is a new try, so lost frames do not refuse an arming
_ENABLE_NS = to_ns(0.35)  # an ODrive may tell its state only ten times a second
_STILL_RAD_S = 0.2
_MAX_SINKING_NS = to_ns(3)
_LOWERED_RAD, _LOWERED_NS = 0.02, to_ns(0.5)  # a load that moves less in this time is down
_NUDGE_SHARE = 0.05  # of the torque limit
_MOST_HURRY, _HURRIED_RAD_S = 2.0, 2.0  # a hurried ramp is so many times as fast, up to this speed
_CATCHING_UP_NS = to_ns(2)


class Motions:
    def __init__(
        self,
        repertoire: Repertoire,
        gate: Gate,
        postures: Postures,
        clock: Instant,
        trip: Callable[[Problem], None],
        play: Callable[[JointCommand], None],
    ) -> None:
        robot, self._repertoire = repertoire.robot, repertoire
        self._gate, self._postures, self._clock, self._trip = gate, postures, clock, trip
        self._state, self._settings = repertoire.state, robot.safety
        self._names, self._play = list(robot.joints), play
        self.has_hold = False  # of every joint, since the robot was last idle
        self.is_hurried = False  # a drive may soon drop its load
        room = (_HURRIED_RAD_S * postures.scale / postures.ramp_speed).min()
        self._hurry = min(max(float(room), 1.0), _MOST_HURRY)
        self._has_a_gait = bool(robot.sensors_of("imu"))
        self._nudge_nm = _NUDGE_SHARE * np.array([j.max_torque_nm for j in robot.joints.values()])
        self._unlisted = {
            pipeline: np.array([name not in pipeline.policy.joints for name in robot.joints])
            for pipeline in repertoire.pipelines.values()
        }
        self._goal, self._ramp = JointCommand(len(self._names)), Ramp(len(self._names))

    def take_hold(self) -> Iterator[None]:
        """Enable every drive, then hold the measured pose with the force that it has now."""
        state, gate = self._state, self._gate
        was_holding = state.enabled > 0
        give_up_ns, tries = self._clock.now_ns() + _ENABLE_NS, 1
        gate.enable()
        while not state.enabled.all():
            if tries >= _ENABLE_TICKS and self._clock.now_ns() >= give_up_ns:
                name = self._names[state.enabled.argmin()]
                self._trip(Problem("drive_off", name, f"{name} did not switch on"))
            yield  # a fault does not come back here
            gate.enable()
            tries += 1
        self._postures.in_place(gate.requested)
        np.copyto(gate.requested.torque, state.torque, where=was_holding)
        gate.energise()
        self.has_hold = True
        yield

    def go_to_default(self) -> Iterator[None]:
        chosen = self._repertoire.chosen
        yield from self._ramp_to(self._postures.default(self._goal, chosen.policy))
        self._gate.limiter.widen_travel(None)
        np.copyto(chosen.request.values, self._goal.values, where=self._unlisted[chosen])

    def hold_unlisted_for(self, incoming: Pipeline) -> None:
        """A joint that was held already keeps its target, or its load would sag a second time."""
        outgoing, held = self._repertoire.chosen, self._postures.in_place(self._goal).values
        np.copyto(held, outgoing.request.values, where=self._unlisted[outgoing])
        np.copyto(incoming.request.values, held, where=self._unlisted[incoming])

    def far_from_default(self, pipeline: Pipeline) -> Problem | None:
        errors = self._postures.pose_error(pipeline.policy)
        limits = pipeline.policy.start.max_pose_error_rad * self._postures.scale
        worst = (errors / limits).argmax()
        name, error, limit = self._names[worst], errors[worst], limits[worst]
        message = f"{name} is {error:.2f} rad from the default pose; the policy allows {limit:.3g}"
        return Problem("pose", name, message) if error > limit else None

    def follow_policy(self) -> Iterator[None]:
        while True:
            self._play(self._gate.requested)
            yield

    def settle(self) -> Iterator[None]:
        """At the command's rest value, so that it comes to a standstill."""
        end_ns = self._clock.now_ns() + to_ns(self._settings.settle_s)
        while self._clock.now_ns() < end_ns and (self._has_a_gait or not self.is_hurried):
            self._play(self._gate.requested)
            yield

    def lie_down(self) -> Iterator[None]:
        """To the rest pose; then stiffness fades, and damping lasts until all is still."""
        if self._has_a_gait and np.isnan(self._postures.rest_rad).all():
            yield from self.sink()
            return
        requested = self._gate.requested
        for i, grip in self._postures.grips(requested).items():
            requested.values[:, i] = grip
        yield from self._ramp_to(self._postures.rest(self._goal, requested))
        give_up_ns = self._clock.now_ns() + _CATCHING_UP_NS
        while self._gate.governor.governed and self._clock.now_ns() < give_up_ns:
            yield
        yield from self._ramp_to(
            self._postures.damped(self._goal, requested.position), self._settings.fade_s
        )
        yield from self._until_still()

    def sink(self) -> Iterator[None]:
        """For a standing robot, which fading stiffness could topple: damping alone, at once."""
        self._postures.damped(self._gate.requested, 0.0)
        began_ns = self._clock.now_ns()
        while self._clock.now_ns() < began_ns + _LOWERED_NS:  # it starts slowly
            yield
        yield from self._until_still()

    def give_way(self) -> Iterator[None]:
        """Lower what a stopped robot holds. Each target follows its joint at the ramp's speed or
        less, so the load's own weight moves it, and nothing is pushed aside. A nudge towards the
        rest pose tips over what is balanced.

        It never ends: a joint that is still may not be down, and one that is down makes no heat.
        """
        gate, position, postures = self._gate, self._state.position, self._postures
        gate.take_over_stopped()
        target, kp = gate.requested.position, gate.requested.kp
        marked, marked_ns, grips = position.copy(), self._clock.now_ns(), postures.is_gripper
        while True:
            if (np.abs(position - marked) > _LOWERED_RAD * postures.scale).any():
                marked, marked_ns = position.copy(), self._clock.now_ns()
            grips = grips & (self._clock.now_ns() < marked_ns + _LOWERED_NS)
            nudge = self._nudge_nm / np.where(kp > 0, kp, np.inf)
            goal = position + np.clip(np.nan_to_num(postures.rest_rad - position), -nudge, nudge)
            most = postures.ramp_speed * max(self._clock.now_ns() - gate.sent_ns, 0) / NS_PER_S
            yields = (kp > 0) & np.isfinite(position) & ~grips
            np.add(target, np.clip(goal - target, -most, most), out=target, where=yields)
            yield

    def _until_still(self) -> Iterator[None]:
        give_up_ns = self._clock.now_ns() + _MAX_SINKING_NS
        still = _STILL_RAD_S * self._postures.scale
        while (np.abs(self._state.velocity) > still).any() and self._clock.now_ns() < give_up_ns:
            yield

    def _ramp_to(self, goal: JointCommand, duration_s: float | None = None) -> Iterator[None]:
        requested = self._gate.requested
        np.copyto(requested.position, self._state.position, where=requested.kp == 0)
        may_hurry = not duration_s
        duration_s = duration_s or ramp_time_s(requested, goal, self._postures.ramp_speed)
        self._ramp.begin(requested, goal, duration_s)
        last_ns = self._gate.sent_ns
        while True:
            elapsed_ns, last_ns = self._clock.now_ns() - last_ns, self._clock.now_ns()
            pace = self._hurry if may_hurry and self.is_hurried else 1.0
            if self._ramp.advance(round(pace * elapsed_ns), requested):
                return
            yield

"""`reflexarc actuator record`: excites joints one after another, through the ordinary loop."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, repeat

from reflexarc.hil import run as runs
from reflexarc.hil.actuators.excitation import DONE, PATTERNS, Band, Exciter, band_for, wheel_band
from reflexarc.hil.actuators.follower import follower
from reflexarc.hil.options import Options
from reflexarc.hil.session import Session
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.policy import Policy, PolicyJoint
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.safety.supervisor import Mode

_SIZES = 1.0, 0.55
_RATES_HZ = 100.0, 50.0
_LOOK_S = 5.0
_FOREVER_S = 1e9


@dataclass(frozen=True, kw_only=True)
class Wishes:
    joints: Sequence[str] = ()  # names or patterns; all by default
    patterns: Sequence[str] = PATTERNS
    policy: Policy | None = None  # for its pose and gains
    kp: float | None = None
    kd: float | None = None
    amplitude_rad: float = 0.4
    rate_hz: float | None = None


@dataclass(frozen=True)
class Plan:
    joints: dict[str, PolicyJoint]  # all of the robot's
    bands: dict[str, Band]  # of those to excite
    patterns: Sequence[str]
    rate_hz: float

    def describe(self) -> str:
        lines = [f"  {name}: {self._describe(name)}\n" for name in self.bands]
        what = f"About {self._seconds():.0f} s at {self.rate_hz:g} Hz: {', '.join(self.patterns)}"
        return f"{what}, twice.\n{''.join(lines)}"

    def _describe(self, name: str) -> str:
        band, joint = self.bands[name], self.joints[name]
        if spin_rad_s := band.reach_rad * band.spin_per_rad:
            return f"spins at up to {spin_rad_s:.3g} rad/s, kd {joint.kd:.3g}"
        low, high = band.centre_rad - band.reach_rad, band.centre_rad + band.reach_rad
        gains = f"kp {joint.kp:.3g}, kd {joint.kd:.3g}"
        return f"{low:.2f} to {high:.2f} rad, up to {band.speed_rad_s:.2g} rad/s, {gains}"

    def _seconds(self) -> float:
        """If every joint follows exactly."""
        exciters: dict[str, Exciter] = {}
        ticks = self.script(exciters, lambda name: (exciters[name].target, 0.0), lambda *_: None)
        return sum(1 for _ in ticks) / self.rate_hz

    def script(
        self,
        exciters: dict[str, Exciter],
        measure: Callable[[str], tuple[float, float]],
        announce: Callable[[str, str], None],
    ) -> Iterator[tuple[str, float | None]]:
        for name, band in self.bands.items():
            home = self.joints[name].default_rad
            exciters[name] = exciter = Exciter(band, 1 / self.rate_hz, home, partial(measure, name))
            yield from zip(repeat(name), exciter.glide(band.centre_rad))
            for size, pattern in product(_SIZES, self.patterns):
                announce(name, pattern)
                yield from zip(repeat(name), exciter.play(pattern, size))
            announce(name, DONE)
            yield from zip(repeat(name), exciter.glide(home))


def make_plan(robot: Robot, wishes: Wishes, options: Options) -> Plan:
    """Looks at the robot first, with no torque, to learn where it is."""
    chosen = {n for p in wishes.joints or ["*"] for n in matching(p, [*robot.joints], "--joint")}
    joints = {
        name: _gains(robot, name, wishes, name in chosen, options.has_real_motors)
        for name in robot.joints
    }
    rate_hz, measured = _look(robot, joints, wishes.rate_hz, options)
    bands = {}
    for name, joint in robot.joints.items():
        if joint.continuous:
            bands |= {name: wheel_band(joint, joints[name].kd)} if name in chosen else {}
            continue
        trained = wishes.policy.joints.get(name) if wishes.policy else None
        pose = trained.default_rad if trained and trained.kp else measured[name]
        pose = min(max(pose, joint.travel[0]), joint.travel[1])
        joints[name] = dataclasses.replace(joints[name], default_rad=pose)
        if name in chosen:
            bands[name] = band_for(name, joint, joints[name].kp, pose, wishes.amplitude_rad)
    return Plan(joints, bands, wishes.patterns, rate_hz)


def _gains(robot: Robot, name: str, wishes: Wishes, is_chosen: bool, is_real: bool) -> PolicyJoint:
    joint = robot.joints[name]
    trained = wishes.policy.joints.get(name) if wishes.policy else None
    choices = [
        (wishes.kp, wishes.kd) if is_chosen else (None, None),
        (trained.kp, trained.kd) if trained else (None, None),
        (joint.hold_kp, joint.hold_kd),
        (wishes.kp, wishes.kd),
    ]
    kp = next((kp for kp, _ in choices if kp), None)
    damping = next((kd for _, kd in choices if kd), None)
    if is_real and (damping if joint.continuous else kp) is None:
        raise InputError(
            f"{name} has no gains, and they are not guessed for real motors. "
            "Give --policy, or --kp and --kd, or `hold_kp` and `hold_kd` in the robot file."
        )
    if joint.continuous:  # driven by speed, since its position may wrap
        return PolicyJoint(0.0, 0.0, damping or joint.max_torque_nm / joint.max_velocity_rad_s)
    kp = kp or 1.5 * joint.max_torque_nm
    kd = next((kd for _, kd in choices if kd is not None), kp / 30)
    low, high = joint.travel
    return PolicyJoint(min(max(0.0, low), high), kp, kd)


def _look(
    robot: Robot, joints: Mapping[str, PolicyJoint], rate_hz: float | None, options: Options
) -> tuple[float, dict[str, float]]:
    """The rate that the buses allow, and the pose."""
    quiet = dataclasses.replace(options, record=None, view=False, console=False)
    bus_hz = robot.timing.bus_rate_hz or math.inf
    *faster, slowest = [rate_hz] if rate_hz else [min(hz, bus_hz) for hz in _RATES_HZ]
    for hz in faster:
        with contextlib.suppress(InputError, RefusedError):  # the slowest meets any other cause too
            return hz, _pose(Session(follower(robot, joints, hz), quiet))
    return slowest, _pose(Session(follower(robot, joints, slowest), quiet))


def _pose(session: Session) -> dict[str, float]:
    with session:
        _hang(session)
        safety, pipeline = session.loop.safety, session.pipeline
        session.run(_LOOK_S, lambda: safety.problem is None)
        if problem := safety.fault or safety.problem:
            raise RefusedError(f"the robot is not ready: {problem.message}")
        return dict(zip(pipeline.robot.joints, pipeline.state.position.tolist(), strict=True))


def _hang(session: Session) -> None:
    """The twin swings free of the floor, in steps fine enough to show a millisecond's delay."""
    if rig := session.rig:
        rig.lift()
        step_ns = NS_PER_MS if session.options.real_time else NS_PER_MS // 2
        rig.fit(session.loop.safety.max_kp, session.loop.safety.max_kd, step_ns)


def record(
    robot: Robot, plan: Plan, options: Options, interruptions: runs.Interruptions = lambda: 0
) -> runs.Summary:
    """With real motors it waits for an operator to arm and start."""
    with Session(follower(robot, plan.joints, plan.rate_hz), options) as session:
        _hang(session)
        player = _Player(session, plan)

        def should_end() -> bool:
            return bool(session.loop.faults) or interruptions() > 0 or player.has_ended

        if not options.has_real_motors:
            try:
                if runs.arm_when_ready(session, should_end):
                    session.order("start")
            except RefusedError as error:
                session.note_failure("refused", "operator", str(error))
        session.run(_FOREVER_S, should_end)
        player.has_ended = True
        runs.wind_down(session, lambda: interruptions() > 1)
        outcome = session.rig.outcome() if session.rig else {}
    measured = {key: outcome[key] for key in ("violations", "actuators") if key in outcome}
    timing = {"duration_s": round(player.ticks / plan.rate_hz, 2), "realtime_factor": None}
    done = {"excited": player.finished, "complete": player.finished == list(plan.bands)}
    return runs.summarize(session, measured | timing | done)


class _Player:
    """Gives the loop each step's command while it runs. Once it has left off, it stays off."""

    def __init__(self, session: Session, plan: Plan) -> None:
        self._loop, self._pipeline, self._bands = session.loop, session.pipeline, plan.bands
        self._places = {name: place for place, name in enumerate(plan.joints)}
        self._exciters: dict[str, Exciter] = {}
        self._script = plan.script(self._exciters, self._measure, self._announce)
        self._targets = self._pipeline.command.tolist()
        self._gains = self._pipeline.request.gains.copy()
        self.ticks, self.has_ended, self._has_parked = 0, False, False
        self.finished: list[str] = []
        self._loop.operators.append(self._play)

    def _measure(self, name: str) -> tuple[float, float]:
        state, place = self._pipeline.state, self._places[name]
        if spin := self._bands[name].spin_per_rad:
            return state.velocity.item(place) / spin, 0.0
        return state.position.item(place), state.velocity.item(place)

    def _announce(self, name: str, pattern: str) -> None:
        self._loop.report("excite", subject=name, what=pattern)
        self.finished += [name] * (pattern == DONE)

    def _play(self) -> None:
        loop, gains = self._loop, self._pipeline.request.gains
        if loop.safety.mode is not Mode.RUNNING or self.has_ended:
            if loop.safety.mode is Mode.PARKING and self.ticks and not self._has_parked:
                # A park ramps from the last command, and a joint that was let go would fall.
                loop.safety.gate.requested.gains[...], self._has_parked = self._gains, True
            gains[...] = self._gains
            self.has_ended |= self.ticks > 0
        elif loop.schedule.slot >= loop.player.next_step_slot or not self.ticks:
            gains[...] = self._gains
            if (step := next(self._script, None)) is None:
                self.has_ended = True
                return
            name, target = step
            scale = self._bands[name].spin_per_rad or 1
            self._targets[self._places[name]] = self._exciters[name].target * scale
            if target is None:
                gains[:, self._places[name]] = 0
            self.ticks += 1
        loop.input.set_command(self._targets, expires=False)

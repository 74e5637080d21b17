"""`reflexarc actuator record`: excites joints one after another, through the ordinary loop."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reflexarc.hil import run as runs
from reflexarc.hil.actuators.excitation import PATTERNS, Band, band_for, wheel_band
from reflexarc.hil.actuators.follower import follower
from reflexarc.hil.actuators.plan import Plan
from reflexarc.hil.actuators.player import Player
from reflexarc.hil.options import Options
from reflexarc.hil.session import Session
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.control import address
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.margins import margins_of
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.policy import Policy, PolicyJoint
from reflexarc.runtime.files.robot import Robot

_RATES_HZ = 100.0, 50.0
_LOOK_S = 5.0


@dataclass(frozen=True, kw_only=True)
class Wishes:
    joints: Sequence[str] = ()  # names or patterns; all by default
    patterns: Sequence[str] = PATTERNS
    policy: Policy | None = None  # for its pose and gains
    kp: float | None = None
    kd: float | None = None
    amplitude_rad: float = 0.4
    rate_hz: float | None = None


def make_plan(robot: Robot, wishes: Wishes, options: Options) -> Plan:
    """Looks at the robot first, with no torque, to learn where it is."""
    chosen = {n for p in wishes.joints or ["*"] for n in matching(p, [*robot.joints], "--joint")}
    joints = {
        name: _gains(robot, name, wishes, name in chosen, options.has_real_motors)
        for name in robot.joints
    }
    rate_hz, measured = _look(robot, joints, wishes.rate_hz, options)
    bands: dict[str, Band] = {}
    for name, joint in robot.joints.items():
        if not joints[name].kp:
            bands |= {name: wheel_band(joint, joints[name].kd)} if name in chosen else {}
            continue
        trained = wishes.policy.joints.get(name) if wishes.policy else None
        pose = trained.default_rad if trained and trained.kp else measured[name]
        pose = min(max(pose, joint.travel[0]), joint.travel[1])
        joints[name] = dataclasses.replace(joints[name], default_rad=pose)
        if name in chosen:
            allowed_rad = margins_of(joint, robot.safety).max_tracking_error_rad
            amplitude_rad = min(wishes.amplitude_rad, allowed_rad / 2)
            bands[name] = band_for(name, joint, joints[name].kp, pose, amplitude_rad)
    return Plan(joints, bands, wishes.patterns, rate_hz)


def _gains(robot: Robot, name: str, wishes: Wishes, is_chosen: bool, is_real: bool) -> PolicyJoint:
    joint = robot.joints[name]
    trained = wishes.policy.joints.get(name) if wishes.policy else None
    is_wheel = joint.continuous and not joint.hold_kp  # driven by speed: its position may wrap
    choices = [
        (wishes.kp, wishes.kd) if is_chosen else (None, None),
        (trained.kp, trained.kd) if trained and (trained.kp or is_wheel) else (None, None),
        (joint.hold_kp, joint.hold_kd),
        (wishes.kp, wishes.kd),
    ]
    kp = 0.0 if is_wheel else next((kp for kp, _ in choices if kp), None)
    kd = next((kd for _, kd in choices if kd or (kd == 0 and not is_wheel)), None)
    if is_real and None in (kp, kd):
        raise InputError(
            f"{name} lacks a gain, and gains are not guessed for real motors. "
            "Give --policy, or --kp and --kd, or `hold_kp` and `hold_kd` in the robot file."
        )
    kp = 1.5 * joint.max_torque_nm if kp is None else kp
    if kd is None:
        kd = kp / 30 or joint.max_torque_nm / joint.max_velocity_rad_s
    low, high = joint.travel
    return PolicyJoint(min(max(0.0, low), high), kp, kd)


def _look(
    robot: Robot, joints: Mapping[str, PolicyJoint], rate_hz: float | None, options: Options
) -> tuple[float, dict[str, float]]:
    """The rate that the buses allow, and the pose."""
    if options.socket:  # refused if a runtime has this robot already
        with address.listening(options.socket):
            pass
    # It takes no orders: its pose is not yet one that the robot may be armed into.
    quiet = dataclasses.replace(options, record=None, view=False, console=False, socket=None)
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
        player = Player(session, plan)

        def should_end() -> bool:
            return bool(session.loop.faults) or interruptions() > 0 or player.has_ended

        if not options.has_real_motors:
            try:
                if runs.arm_when_ready(session, should_end):
                    session.order("start")
            except RefusedError as error:
                session.note_failure("refused", "operator", str(error))
        session.run(runs.FOREVER_S, should_end)
        player.has_ended = True
        runs.wind_down(session, lambda: interruptions() > 1)
        outcome = session.rig.outcome() if session.rig else {}
    measured = {key: outcome[key] for key in ("violations", "actuators") if key in outcome}
    timing = {"duration_s": round(player.ticks / plan.rate_hz, 2), "realtime_factor": None}
    done = {"excited": player.finished, "complete": player.finished == list(plan.bands)}
    return runs.summarize(session, measured | timing | done)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.hil.actuators.recorded_runs import recorded_runs
from reflexarc.hil.actuators.scoring import score
from reflexarc.hil.run import run
from reflexarc.hil.session import hanging_session
from reflexarc.robot.excitation.patterns import PATTERNS, Exciter, band_for
from reflexarc.robot.excitation.record import RecordSettings, make_plan, record
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Joint, load_robot
from reflexarc.runtime.telemetry.recording import read_recording

from families import light_arm
from motor_bench import model_of
from support import REMOVE, change_scene

HIDDEN = {"delay_s": 0.008, "coulomb_nm": 0.2, "armature_kg_m2": 0.02, "viscous_nm_s": 0.1}


def recorded(files, world, interruptions=lambda: 0, **wishes):
    robot, options = (
        load_robot(files.robot),
        Options(on=world, record=files.robot.with_name("a.mcap")),
    )
    plan = make_plan(robot, RecordSettings(**wishes), options, hanging_session)
    return record(robot, plan, options, hanging_session, interruptions), options.record


def column(path, topic, field, joint):
    return np.array([m[field][joint] for _, m in read_recording(path).messages(topic)], float)


def error_mrad(runs, physics, drive="current"):
    return score(model_of(physics, drive), runs, lambda: None, print)["mae_mrad"]


@settings(max_examples=15)
@given(
    st.floats(0.4, 6), st.floats(0, 1), st.floats(0.5, 30), st.floats(1, 500), st.floats(0.25, 9)
)
def test_no_target_nears_a_stop_or_a_limit(width, place, speed, kp, amplitude):
    joint = Joint(range_rad=[0, width], max_torque_nm=10, max_velocity_rad_s=speed)
    band = band_for("j", joint, kp, place * width, amplitude)
    exciter = Exciter(band, 0.02, band.centre_rad, lambda: (exciter.target, 0.0))
    for pattern in PATTERNS:
        targets = np.array([t for t in exciter.play(pattern, 1) if t is not None])
        assert 0.149 < targets.min() <= targets.max() < width - 0.149
        assert np.abs(targets - place * width).max() <= amplitude + 1e-9
        most_change = 0.35 * 10 / kp if pattern == "steps" else 0.5 * speed * 0.02
        assert np.abs(np.diff(targets)).max() <= most_change * 1.001


def test_a_heavy_load_is_caught_and_a_resonance_is_backed_away_from(arm):
    arm.edit({"joints.shoulder.range_rad": [-1.6, 1.5], "defaults.*.hold_kd": 0.3})
    policy = arm.pipeline().policy  # it holds the arm out level, with 7 N m on the shoulder
    wishes = {"joints": ["shoulder"], "patterns": ["chirp", "release"], "policy": policy, "kd": 0.3}
    summary, path = recorded(arm, "sim", **wishes, kp=100.0)
    assert (summary["ok"], summary["complete"]) == (True, True)
    running = column(path, "/requested", "kp", "shoulder") == 100
    position, velocity = (
        column(path, "/joints", key, "shoulder") for key in ("position", "velocity")
    )
    first, last = np.flatnonzero(running)[[0, -1]]
    assert 0 < (~running[first:last]).sum() < 60
    assert -0.3 - 0.65 < position[first:last].min() < position[first:last].max() < -0.3 + 0.45
    assert np.abs(velocity[first:last]).max() < 6


def test_an_interruption_during_a_release_catches_the_joint_and_parks(arm, monkeypatch):
    releases, play = [], Exciter.play

    def watched(*arguments):
        for target in play(*arguments):
            releases.extend([None] * (target is None))
            yield target

    monkeypatch.setattr(Exciter, "play", watched)
    summary, path = recorded(arm, "wire", lambda: len(releases) > 4, patterns=["release"])
    assert (summary["ok"], summary["complete"], summary["faults"]) == (False, False, [])
    modes = [m["mode"] for _, m in read_recording(path).messages("/loop")]
    kp = column(path, "/requested", "kp", "shoulder")[modes.index(4) - 2 :]
    assert (kp[0], kp[3], modes[-1]) == (0, pytest.approx(150, abs=5), 0)


def test_a_full_disk_ends_the_motions_and_fails_the_recording(arm):
    robot, options = load_robot(arm.robot), Options(record=arm.robot.with_name("a.mcap"))

    def on_a_full_disk(motion, options):
        session = hanging_session(motion, options)
        session.helpers.fill_disk()
        return session

    plan = make_plan(robot, RecordSettings(), options, hanging_session)
    summary = record(robot, plan, options, on_a_full_disk)
    assert (summary["ok"], summary["complete"], summary["recording"]["complete"]) == (False,) * 3


def test_gains_are_not_guessed_for_real_motors(arm):
    robot = load_robot(arm.edit({"defaults.*.hold_kp": REMOVE}).robot)
    with pytest.raises(InputError, match="not guessed for real motors"):
        make_plan(robot, RecordSettings(), Options(on="hardware"), hanging_session)


@pytest.mark.parametrize("family", ["moteus", "dynamixel"])
def test_a_recording_over_the_wire_is_explained_best_by_the_hidden_delay(arm, family):
    light_arm(arm, family).edit({"joints.elbow.actuator": HIDDEN})
    summary, path = recorded(arm, "wire", joints=["elbow"], patterns=["steps"])
    assert summary["ok"]
    first, _ = recorded_runs(path, print)
    assert (list(first.traces), list(first.others), first.origin) == (
        ["elbow"],
        ["shoulder"],
        "emulated",
    )
    drive = first.traces["elbow"].drive.kind
    physics = (
        HIDDEN | {"stall_torque_nm": 3.0, "back_emf_nm_s": 3 / 8.1}
        if drive == "voltage"
        else HIDDEN
    )
    errors = [error_mrad([first], physics | {"delay_s": s}, drive) for s in (0.006, 0.008, 0.01)]
    assert errors[1] == min(errors)


def test_a_walk_is_fitted_where_a_leg_swings_free(go2):
    options = Options(duration_s=6, record=go2.robot.with_name("walk.mcap"))
    assert run(go2.edit({"timing.bus_rate_hz": 200}).pipeline(), options, [0.8, 0, 0])["ok"]
    legs = recorded_runs(options.record, print)
    assert [len(leg.traces) for leg in legs] == [3] * 4
    assert all(0.3 < leg.seconds < 3.6 for leg in legs)
    scenes = {"coulomb_nm": 0.2, "armature_kg_m2": 0.01, "viscous_nm_s": 0.1}
    assert error_mrad(legs, scenes) < 0.5 * error_mrad(legs, scenes | {"coulomb_nm": 1.0})


def test_wheels_that_never_leave_the_ground_cannot_be_fitted(balancer):
    options = Options(duration_s=1, record=balancer.robot.with_name("drive.mcap"))
    run(balancer.pipeline(), options)
    with pytest.raises(InputError, match="no limb is ever clear of the ground"):
        recorded_runs(options.record, print)


def test_a_light_servo_that_follows_a_sweep_is_not_taken_for_limp(arm):
    light_arm(arm, "feetech").edit({"defaults.*.max_torque_nm": 1.5})
    change_scene(arm, 'mass="0.1"', 'mass="0.005"')
    summary, _ = recorded(arm, "wire", joints=["elbow"], patterns=["sweep"])
    assert (summary["faults"], summary["complete"]) == ([], True)


def test_a_wheel_is_excited_by_its_speed(balancer):
    summary, path = recorded(balancer, "wire", joints=["left*"], patterns=["steps"], rate_hz=50)
    assert (summary["ok"], summary["excited"]) == (True, ["left_wheel"])
    left, right = (column(path, "/joints", "velocity", f"{s}_wheel") for s in ("left", "right"))
    assert 3 < np.nanmax(left) < 10 and np.nanmax(np.abs(right)) < 0.5


def test_gains_too_soft_for_the_load_end_the_recording_before_it_falls(arm):
    summary, path = recorded(arm, "sim", policy=arm.pipeline().policy, kp=4.0, kd=3.0)
    assert [(fault["code"], fault["subject"]) for fault in summary["faults"]] == [
        ("astray", "shoulder")
    ]
    modes = [message["mode"] for _, message in read_recording(path).messages("/loop")]
    assert column(path, "/joints", "position", "shoulder")[modes.index(4)] > -0.3 - 0.8


def test_a_joint_keeps_its_holding_gains_where_nothing_better_suits(arm):
    arm.edit(
        {"joints.shoulder.range_rad": REMOVE, "joints.shoulder.continuous": True},
        {"action.mode": "torque", "gains.kp": 0, "gains.kd": 0},
    )
    plan = make_plan(
        load_robot(arm.robot),
        RecordSettings(policy=arm.pipeline().policy),
        Options(),
        hanging_session,
    )
    shoulder = plan.joints["shoulder"]
    assert (shoulder.default_rad, shoulder.kp, shoulder.kd) == pytest.approx(
        (-1.57, 150, 4), abs=0.01
    )

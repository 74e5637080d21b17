"""The speed limit, judged by how fast the twin's joints really go."""

import numpy as np
import pytest

from body import Trace
from families import each, light_arm
from support import REMOVE, both_worlds, change_scene, counts, fault_of, true_positions

STEPS = [1, 0], [-1.2, 0], [0.5, 1.3], [0.5, -2.3], [-1.2, 1]


def limited(arm, rad_s, robot=None, policy=None):
    robot = {"defaults.*.max_velocity_rad_s": rad_s} | (robot or {})
    return arm.edit(robot, {"action.rate_limit": REMOVE} | (policy or {}))


def step_about(session, seconds):
    trace = Trace(session)
    for command in STEPS:
        session.set_command(command)
        session.run(seconds)
    assert not session.loop.faults
    return trace.top_speed


@both_worlds
def test_a_loaded_arm_that_is_stepped_down_is_braked_and_never_limp(running, arm, world):
    session = running(limited(arm, 2), world, command=[1, 0])
    trace, gains = Trace(session), []
    session.set_command([-1.2, 0])
    session.run(1.6, lambda: gains.append(session.loop.core.applied.gains[:, 0].tolist()))
    assert 0.9 * 2 < trace.top_speed < 1.25 * 2
    assert (np.min(gains, axis=0) >= [80, 3]).all()
    assert true_positions(session)[0] == pytest.approx(-1.5, abs=0.1)
    assert (session.mode, "shoulder" in counts(session)["velocity_limit"]) == ("running", True)


@pytest.mark.parametrize(
    ("rad_s", "load_kg", "robot", "policy"),
    [
        (1, 1, {}, {}),
        (4, 1, {}, {}),
        (2, 0.01, {}, {}),
        (2, 2.2, {}, {}),
        (2, 1, {}, {"gains.kd": 0.3}),
        (2, 1, {}, {"gains.kp": 300, "gains.kd": 4}),
        (2, 1, {"safety.tracking_s": 9}, {"gains.kp": 5, "gains.kd": 0.2}),
        (2, 1, {"timing.bus_rate_hz": 500}, {}),
        (2, 1, {"timing.bus_rate_hz": 200}, {"timing.interpolate": True}),
        (2, 1, {}, {"rate_hz": 10}),
        (2, 1, {}, {"action.mode": "velocity", "action.scale": 4, "gains.kp": 0, "gains.kd": 1}),
    ],
)
def test_the_limit_holds_for_other_loads_gains_and_rates(
    running, arm, rad_s, load_kg, robot, policy
):
    change_scene(arm, 'mass="1"', f'mass="{load_kg}"')
    session = running(limited(arm, rad_s, robot, policy), "sim")
    assert 0.85 * rad_s < step_about(session, 0.5 + 3 / rad_s) < 1.25 * rad_s


@pytest.mark.parametrize(
    ("rad_s", "kp", "bus_hz"), [(0.3, 400, 50), (0.5, 200, 50), (1, 200, 200), (3, 200, 50)]
)
def test_a_heavy_arm_with_little_damping_lifts_with_both_joints(running, arm, rad_s, kp, bus_hz):
    change_scene(arm, 'mass="1"', 'mass="4"')
    change_scene(arm, 'mass="0.5"', 'mass="2"')
    strong = {"device": "robstride/RS03", "max_torque_nm": 55, "hold_kp": 300, "hold_kd": 5}
    robot = {f"defaults.*.{key}": value for key, value in strong.items()}
    limited(arm, rad_s, robot | {"timing.bus_rate_hz": bus_hz}, {"gains.kp": kp, "gains.kd": 5})
    session, reach = running(arm, "sim"), min(rad_s, 1)
    trace = Trace(session)
    for command in reach * np.array([[1.6, 1], [-0.2, -0.5], [1, -1.5]]):
        session.set_command(command.tolist())
        session.run(3)
        goal = command + np.array([-0.3, 0.5])
        assert true_positions(session) == pytest.approx(goal, abs=0.15)
    assert (list(session.loop.faults), trace.top_speed < 1.25 * rad_s) == ([], True)


def test_a_stiff_joint_that_is_led_in_steps_is_no_tracking_fault(running, arm):
    change_scene(arm, 'mass="1"', 'mass="0.01"')
    session = running(limited(arm, 1, policy={"gains.kp": 300, "gains.kd": 1}), "sim")
    assert step_about(session, 4) < 1.35


@each()
def test_the_limit_holds_on_every_family_of_motors(running, arm, family):
    session = running(limited(light_arm(arm, family), 2))
    assert 0.85 * 2 < step_about(session, 1.7) < 1.25 * 2


def test_a_long_move_at_a_low_limit_is_no_tracking_fault(running, arm):
    session = running(limited(arm, 0.5), "sim")
    session.set_command([0, -2.4])
    session.run(6)
    assert (session.mode, true_positions(session)[1]) == ("running", pytest.approx(-1.9, abs=0.1))


def test_a_joint_that_is_pushed_along_is_braked_with_what_its_motor_has(running, arm):
    session = running(limited(arm, 1), "sim", command=[0, -2.2])
    session.run(2)
    session.set_command([0, 1.3])
    session.run(0.3)
    for torque_nm in np.linspace(0, 10, 25):
        session.rig.twin.data.qfrc_applied[1] = torque_nm
        session.tick()
    trace = Trace(session)
    session.run(1)
    assert (session.mode, trace.top_speeds[1] < 1.25) == ("running", True)


def test_overspeed_that_the_motor_cannot_brake_is_a_fault(running, balancer):
    session = running(balancer, "sim")
    session.rig.lift()
    session.rig.twin.data.qfrc_applied[session.rig.twin.velocity_index[0]] = 2.5
    assert session.run(10, lambda: session.loop.faults)
    assert fault_of(session) == ("overspeed", "left_wheel")


def test_a_ramp_keeps_under_a_speed_limit_that_is_lower_than_its_own(arm):
    with limited(arm, 0.6).session("sim") as session:
        session.run(0.1)
        session.order("arm")
        trace = Trace(session)
        assert session.run(6, lambda: session.mode == "holding")
        assert trace.top_speed < 0.6

"""A gripper may stall and keeps its force. A sliding joint's margins suit its travel."""

import math

import pytest

from reflexarc.hil.preflight.checks import preflight
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.margins import margins_of
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot

from body import Trace
from families import each, light_arm
from support import (
    REMOVE,
    change_scene,
    fault_of,
    true_positions,
    until_holding,
    until_running,
)

GRIP_NM = 0.8
CLOSED = [0, -1.9]


@pytest.fixture
def gripper(arm):
    """The elbow is the jaw, and its stop in the scene is a thick object."""
    change_scene(arm, 'name="elbow" range="-2 2"', 'name="elbow" range="0 2" axis="1 0 0"')
    change_scene(arm, 'qpos="-1.5708 0"', 'qpos="-1.5708 0.5"')
    jaw = {"gripper": True, "max_torque_nm": GRIP_NM, "rest_rad": REMOVE}
    return arm.edit({f"joints.elbow.{key}": value for key, value in jaw.items()})


def force_nm(session):
    session.rig.twin.sync()
    return -session.rig.twin.torque[1]


def gripping(running, files, world="wire"):
    session = running(files, world, command=CLOSED)
    session.run(0.5)
    assert force_nm(session) == pytest.approx(GRIP_NM, rel=0.05)
    return session


def test_a_gripper_squeezes_a_thick_object_for_as_long_as_it_is_told(running, gripper):
    session = gripping(running, light_arm(gripper, "robstride"), "sim")
    session.run(60)
    assert (session.mode, force_nm(session)) == ("running", pytest.approx(GRIP_NM, rel=0.05))
    session.set_command([0, 0.5])
    session.run(2)
    assert true_positions(session)[1] == pytest.approx(1, abs=0.02)


def test_another_joint_that_stalls_so_is_a_fault(running, gripper):
    files = gripper.edit({"joints.elbow.gripper": False, "joints.elbow.rest_rad": 0})
    session = running(files, "sim", command=CLOSED)
    session.run(1)
    assert fault_of(session) == ("tracking", "elbow")


@each()
def test_a_gripper_keeps_its_force_in_a_stop(running, gripper, family):
    session = gripping(running, light_arm(gripper, family))
    session.order("stop")
    session.run(1)
    assert force_nm(session) == pytest.approx(GRIP_NM, rel=0.1)


@pytest.mark.parametrize(
    ("stop", "end", "share"),
    [("damp", "stop", 1), ("release", "stop", 0), ("hold", "kill", 1), ("hold", "stall+1", 1)],
)
def test_only_a_stop_that_releases_lets_go(running, gripper, stop, end, share):
    session = gripping(running, gripper.edit({"safety.stop": stop}))
    (session.order if end == "stop" else session.inject)(end)
    session.run(1.5)
    assert force_nm(session) == pytest.approx(share * GRIP_NM, abs=0.05)


def test_a_gripper_that_is_still_closing_stops_where_it_is(running, gripper):
    session = running(gripper, command=[0, 1.2])
    session.set_command(CLOSED)
    session.run(0.3)
    session.order("stop")
    stopped_rad = true_positions(session)[1]
    session.run(1)
    assert true_positions(session)[1] == pytest.approx(stopped_rad, abs=0.05)


def test_a_park_keeps_the_grip_until_the_arm_is_down(running, gripper):
    session = gripping(running, gripper)
    session.order("park")
    assert session.run(3, lambda: force_nm(session) < 0.9 * GRIP_NM)
    assert true_positions(session)[0] == pytest.approx(-1.57, abs=0.1)


def test_a_gripper_whose_reading_freezes_as_it_opens_is_named(running, gripper):
    session = running(gripper, command=[0, -0.5])
    session.inject("freeze:elbow")
    session.set_command([0, -1.5])
    assert session.run(1.5, lambda: session.loop.faults)
    assert fault_of(session)[1] == "elbow"


def test_a_gripper_squeezes_no_harder_than_it_can_sustain(running, gripper):
    files = gripper.edit({"joints.elbow.sustained_torque_nm": 0.5})
    session = running(files, "sim", command=CLOSED)
    session.run(0.5)
    assert force_nm(session) == pytest.approx(0.5, rel=0.05)


def test_a_feetech_gripper_stays_under_its_own_overload_protection(running, gripper):
    files = light_arm(gripper, "feetech").edit({"joints.elbow.max_torque_nm": 4.9})
    session = running(files, command=CLOSED)
    session.run(4)
    assert (session.mode, force_nm(session) > 3.5) == ("running", True)


def sliding(arm, travel_m, says_so):
    slide = f'name="elbow" type="slide" axis="0 1 0" range="0 {travel_m}"'
    change_scene(arm, 'name="elbow" range="-2 2"', slide)
    rail = {"range_rad": [0, travel_m], "sliding": says_so, "max_torque_nm": 200}
    rail |= {"hold_kp": 5000, "hold_kd": 150, "device": REMOVE, "bus": REMOVE}
    arm.edit({"defaults.*.device": REMOVE, "defaults.*.bus": REMOVE, "safety.ramp_rad_s": REMOVE})
    robot = {f"joints.elbow.{key}": value for key, value in rail.items() if value is not REMOVE}
    gains = {"gains.kp": [80, 5000], "gains.kd": [3, 150]}
    return arm.edit(robot, gains | {"default_pose": [-1.5, 0.8 * travel_m]})


@pytest.mark.parametrize(
    ("travel_m", "says_so", "most_m_s"),
    [(0.3, True, 0.11), (2, True, 0.28), (0.04, False, 0.025), (0.3, False, 0.17)],
)
def test_a_slide_ramps_at_a_speed_that_suits_its_travel(arm, travel_m, says_so, most_m_s):
    with sliding(arm, travel_m, says_so).session("sim") as session:
        trace = Trace(session)
        until_holding(session)
        assert 0.7 * most_m_s < trace.top_speeds[1] < most_m_s


def test_a_slide_that_is_blocked_or_forced_by_centimetres_is_a_fault(arm):
    with sliding(arm, 0.3, says_so=True).session("sim") as session:
        until_running(session)
        session.rig.twin.model.dof_armature[1] = 1e9
        session.set_command([0, -0.15])
        session.run(1)
        assert fault_of(session) == ("tracking", "elbow")
    with arm.edit({"joints.elbow.range_rad": [0.02, 0.3], "joints.elbow.rest_rad": 0.1}).session(
        "sim"
    ) as session:
        session.run(0.2)
        assert session.loop.core.problem.code == "outside_travel"


def test_check_refuses_a_slide_that_does_not_say_so(arm):
    def complaints(files):
        report = preflight(load_robot(files.robot), load_policy(files.policy), drives=False)
        return [(f["subject"], f["level"]) for f in report["findings"] if f["code"] == "scene"]

    assert complaints(sliding(arm, 0.3, says_so=False)) == [("joints.elbow", "error")]
    assert complaints(arm.edit({"joints.elbow.sliding": True})) == []


def test_a_hinges_margins_are_as_given_and_a_joints_own_beat_all(arm):
    robot = load_robot(arm.robot)
    assert margins_of(robot.joints["elbow"], robot.safety) == (1, 2.0, 0.05, 0.1, 1)
    own = {"sliding": True, "range_rad": [0, 0.1 * math.pi], "ramp_rad_s": 0.5}
    robot = load_robot(arm.edit({f"joints.elbow.{key}": own[key] for key in own}).robot)
    expected = pytest.approx((0.1, 0.5, 0.005, 0.01, 0.1))
    assert margins_of(robot.joints["elbow"], robot.safety) == expected


def test_a_wheel_is_no_gripper(balancer):
    with pytest.raises(InputError, match="a sliding joint or a gripper has a travel"):
        load_robot(balancer.edit({"joints.left_wheel.gripper": True}).robot)

"""The safety rules, with the joints on the bridge. Every `running` robot is under the monitor."""

import numpy as np
import pytest
from mcu.robots import BUTTON, arm_on_a_board, balancer_on_a_board, balancer_on_two_boards
from mcu.toolchain import needs_cc  # noqa: F401

from reflexarc.hil.faults.sweep import run_scenario
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot

from body import SILENCE_S
from support import (
    PATIENT,
    counts,
    emulated_hardware,
    eventually,
    fault_of,
    noticed,
    restart,
    served,
    true_positions,
    until_holding,
    until_ready,
    until_running,
)

NO_TIMEOUT = {"safety.motor_timeout_s": 0, "safety.accept_no_motor_timeout": True}


@pytest.fixture
def arm(arm):
    return arm_on_a_board(arm, {"safety.ramp_rad_s": 6})


def are_on(session):
    return [joint.running for joint in session.rig.devices.emulators["elbow"].joints.values()]


@pytest.mark.parametrize(
    ("noise", "counted"),
    [
        ("lose,rate=0.05", {"lost_replies"}),
        ("corrupt,rate=0.05", {"lost_replies", "corrupt_frames"}),
        ("duplicate", set()),
        ("echo", set()),
        ("reorder,rate=0.3,ms=3", {"lost_replies"}),
        ("jitter,ms=2", {"lost_replies"}),
    ],
)
def test_a_noisy_line_is_ridden_through_and_counted(running, arm, noise, counted):
    session = running(arm)
    session.inject(noise)
    session.run(1)
    assert (session.mode, set(counts(session)) - {"torque_limit"}) == ("running", counted)


@pytest.mark.parametrize(
    ("fault", "named", "on_after"),
    [
        ("silent:elbow", ("stale_joint", "elbow"), [True, False]),
        ("silent", ("stale_joint", "shoulder"), [False, False]),
        ("unplug+0.5", ("stale_joint", "shoulder"), [False, False]),
        ("drive_fault:elbow", ("drive_fault", "elbow"), [True, False]),
        ("sag:elbow+0.1,volts=10", ("drive_fault", "elbow"), [True, False]),
        ("heat:elbow+0.1,per_s=1e5", ("drive_fault", "elbow"), [True, False]),
        ("reboot:elbow", ("stale_joint", "elbow"), [True, False]),
        ("power+0.3", ("stale_joint", "shoulder"), [False, False]),
    ],
)
def test_a_fault_is_named_and_nothing_comes_back_by_itself(running, arm, fault, named, on_after):
    session = running(arm)
    assert noticed(session, fault, SILENCE_S) == named
    session.run(1.2)
    assert are_on(session) == on_after


@pytest.mark.parametrize("fault", ["drive_fault:elbow", "reboot:elbow", "reboot", "unplug+0.3"])
def test_it_can_be_cleared_and_armed_again(running, arm, fault):
    session = running(arm)
    session.inject(fault)
    session.run(1)
    session.inject("lose+0.05")  # the first orders to clear
    session.order("clear")
    session.run(2)
    until_holding(session)


def test_a_switch_off_is_repeated_until_the_board_has_heard_it(running, arm):
    session = running(arm.edit(NO_TIMEOUT | {"safety.stop": "release"}))
    session.inject("lose+0.3")
    session.order("stop")
    session.run(0.2)
    assert are_on(session) == [True, True]
    session.run(0.15)
    assert are_on(session) == [False, False]


def test_commands_that_were_held_up_are_refused(running, arm):
    session = running(arm.edit({"safety.max_joint_age_s": 1, "safety.motor_timeout_s": 1}))
    law = session.rig.drives()["elbow"]["law"]
    session.inject("delay,ms=100")
    session.set_command([0, 1])
    session.run(0.4)
    assert counts(session)["refused_commands"]["board"] > 5
    assert session.rig.drives()["elbow"]["law"] == law


def test_a_line_that_lags_by_whole_ticks_refuses_arming(arm):
    with arm.session() as session:
        session.inject("delay,ms=40")
        session.run(1)
        with pytest.raises(RefusedError, match="silent for"):
            session.order("arm")


@pytest.mark.parametrize("cut_at_s", [0.018, 0.02, 0.0215, 0.03, 0.0405, 0.045])
def test_commands_in_flight_do_not_play_out_when_power_returns(arm, cut_at_s):
    with arm.edit({"safety.max_action_age_s": 5, "safety.hang_timeout_s": 6}).session() as session:
        until_ready(session)
        session.inject(f"reboot@{cut_at_s}", f"delay@{cut_at_s - 0.003:.4f}+0.1,ms=200")
        session.order("arm")
        session.run(0.1)
        assert not session.run(0.6, lambda: any(are_on(session)))
        assert (session.mode, session.rig.outcome()["violations"]) == ("fault", [])


@pytest.mark.parametrize("stop", ["damp", "release", "hold"])
def test_the_guardian_gives_each_stop_behaviour(running, arm, stop):
    session = running(arm.edit({"safety.stop": stop} | ({} if stop == "hold" else NO_TIMEOUT)))
    before = true_positions(session)
    assert noticed(session, "kill", 0.1) == ("loop_ended", "loop")
    session.run(1)
    assert are_on(session) == [stop != "release"] * 2
    session.run(1.5)
    assert are_on(session) == [stop == "hold"] * 2
    assert (np.abs(true_positions(session) - before).max() < 0.06) == (stop == "hold")


@pytest.mark.parametrize("stop", ["damp", "release", "hold"])
@pytest.mark.parametrize("ticks", [0, 25])
def test_an_arm_found_holding_is_left_alone_until_an_order(arm, stop, ticks):
    with arm.session() as session:
        until_running(session)
        session.order("stop")
        session.run(0.5)
        restart(session, arm.edit({"safety.stop": stop}))
        laws = session.rig.drives()
        for _ in range(ticks):
            session.tick()
        assert (session.rig.drives(), are_on(session)) == (laws, [True, True])
        session.order("stop")
        session.run(0.3)
        assert are_on(session) == [stop != "release"] * 2
        assert (session.rig.drives() == laws) == (stop == "hold")


def test_a_new_runtime_parks_an_arm_that_it_found_holding(running, arm):
    session = running(arm)
    restart(session, arm)
    session.loop.on_event.append(session._tell_monitor)
    until_ready(session)
    session.order("park")
    assert session.run(4, lambda: session.mode == "idle")
    assert (fault_of(session), true_positions(session)[0]) == (None, pytest.approx(-1.57, abs=0.2))


@pytest.mark.parametrize("robot", ["hold", "damp", "release", "one board", "two boards"])
def test_random_faults_break_no_rule(arm, balancer, robot):
    if "board" in robot:
        files = (balancer_on_a_board if robot == "one board" else balancer_on_two_boards)(balancer)
    else:
        files = arm.edit({"safety.stop": robot, "sensors.button": BUTTON})
    robot, policy = load_robot(files.robot), load_policy(files.policy)
    scenarios = [run_scenario(robot, policy, seed) for seed in range(10)]
    assert [scenario for scenario in scenarios if scenario.violations] == []
    assert sum(bool(scenario.announced) for scenario in scenarios) > 3


def test_the_real_guardian_leaves_the_arm_holding_when_the_real_loop_is_killed(arm, socket_path):
    def laws():
        return [drive["law"] for drive in rig.drives().values()]

    arm.edit(PATIENT)
    with (
        emulated_hardware(arm) as rig,
        served(arm, socket_path, "--on", "hardware") as (process, client),
    ):
        client.arm()
        eventually(lambda: client.status()["state"] == "holding")
        # On a busy machine the ramp can end before the arm has got there.
        eventually(lambda: client.status()["joints"]["shoulder"]["position"] > -0.6)
        client.start()
        eventually(lambda: all(law and law["kp"] < 100 for law in laws()))
        process.kill()
        eventually(lambda: all(law and law["kp"] == 150 for law in laws()))

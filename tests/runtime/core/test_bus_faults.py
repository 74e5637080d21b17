"""Buses that go wrong. docs/guards.md has the table."""

import numpy as np
import pytest

from reflexarc.runtime.clock import to_ns
from reflexarc.runtime.errors import RefusedError

from body import SILENCE_S
from support import (
    PERIOD_S,
    counts,
    fault_of,
    motors,
    noticed,
    true_positions,
    until_holding,
    until_ready,
)


@pytest.mark.parametrize(
    "noise",
    [
        "lose,rate=0.02",
        "corrupt,rate=0.05",
        "duplicate,rate=0.3",
        "reorder,rate=0.3,ms=3",
        "delay,ms=2",
    ],
)
def test_the_go2_keeps_walking_on_a_noisy_bus(running, go2, noise):
    session = running(go2, command=[0.5, 0, 0])
    session.inject(noise)
    session.run(6)
    assert (session.mode, session.rig.outcome()["distance_m"]) == (
        "running",
        pytest.approx(3, abs=0.3),
    )


def test_one_lost_reply_keeps_walking_and_is_counted(running, balancer):
    session = running(balancer)
    session.inject("lose:left_wheel@0.018+0.002")
    session.run(0.1)
    assert (session.mode, counts(session)) == ("running", {"lost_replies": {"left_wheel": 1}})
    assert session.loop.meter.latency.summary_ms()["max"] < 5  # the retry fitted inside the tick


@pytest.mark.parametrize("phase_s", [0, 0.0005, 0.002, 0.01, 0.0178, 0.0185, 0.0195])
def test_one_silent_motor_stops_the_go2_within_three_periods(running, go2, phase_s):
    session = running(go2, command=[0.5, 0, 0])
    silent_ns = session.loop.clock.now_ns() + to_ns(phase_s)
    session.inject(f"silent:RL_calf_joint@{phase_s}")
    session.run(0.1)
    assert fault_of(session) == ("stale_joint", "RL_calf_joint")
    stops = [
        drive["stopped_ns"]
        for name, drive in session.rig.drives().items()
        if name != "RL_calf_joint"
    ]
    assert silent_ns < min(stops) <= max(stops) <= silent_ns + to_ns(3 * PERIOD_S)


def test_a_silent_motor_is_named_in_sim_too(running, arm):
    assert noticed(running(arm, "sim"), "silent:elbow", 3 * PERIOD_S) == ("stale_joint", "elbow")


def test_a_long_silence_that_the_robot_file_allows_is_ridden_through(running, arm):
    session = running(arm.edit({"safety.max_joint_age_s": 0.3, "safety.motor_timeout_s": 0.5}))
    session.inject("silent:elbow+0.2")
    session.run(0.5)
    assert (session.mode, fault_of(session)) == ("running", None)


def test_replies_out_of_order_go_to_their_own_joints(running, arm):
    session = running(arm)
    session.inject("reorder:can,ms=5")
    state = session.pipeline.state
    assert not session.run(1, lambda: np.abs(state.position - true_positions(session)).max() > 0.01)


def test_a_slightly_slow_adapter_is_learned_and_not_asked_twice(running, arm):
    session = running(arm)
    session.inject("delay,ms=0.7")
    session.run(0.5)
    while_learning = counts(session)
    session.run(3)
    assert while_learning["lost_replies"] == counts(session)["lost_replies"]


def test_a_slow_adapter_that_lags_by_whole_ticks_refuses_arming(arm):
    with arm.session() as session:
        session.inject("delay,ms=40")
        session.run(3)
        with pytest.raises(RefusedError, match="keeps answering late"):
            session.order("arm")


def test_a_briefly_full_queue_is_ridden_through_and_a_lasting_one_is_a_fault(running, go2):
    session = running(go2)
    session.inject("queue_full:front@0.017+0.004")
    session.run(0.2)
    assert session.mode == "running"
    assert noticed(session, "queue_full:front", SILENCE_S)[0] == "stale_joint"
    assert (counts(session)["unsent_frames"]["front"] > 0, session.loop.schedule.missed) == (
        True,
        0,
    )


@pytest.mark.parametrize("kind", ["bus_off", "unplug"])
def test_a_bus_that_goes_down_stops_the_robot_and_comes_back_idle(running, balancer, kind):
    session = running(balancer)
    assert noticed(session, f"{kind}:wheels+0.5", SILENCE_S) == ("stale_joint", "left_wheel")
    session.run(2)
    assert not any(motor.running for motor in motors(session))  # by their own timeout
    assert ("bus_off" in counts(session)) == (kind == "bus_off")
    session.order("clear")
    until_holding(session)


def test_an_unplugged_serial_port_is_opened_again(running, balancer):
    session = running(balancer)
    assert noticed(session, "unplug:imu+0.7", SILENCE_S) == ("stale_sensor", "imu")
    session.run(2)
    session.order("clear")
    until_holding(session)


@pytest.mark.parametrize("cut_at_s", np.arange(0.0175, 0.064, 0.0025).round(4).tolist())
def test_old_commands_do_not_play_out_when_power_returns(arm, cut_at_s):
    with arm.edit({"safety.stop": "damp"}).session() as session:
        until_ready(session)
        session.inject(f"power@{cut_at_s}+0.3")  # in the middle of enabling, and just after
        session.order("arm")
        session.run(0.2)
        assert session.mode == "fault"
        twin = session.rig.twin  # a limp command codes as a thousandth of a newton metre
        assert not session.run(1, lambda: twin.sync() or np.abs(twin.torque).max() > 0.001)
        assert session.rig.outcome()["violations"] == []


def test_a_drive_that_restarted_unnoticed_is_not_armed_without_its_settings(arm):
    with arm.session() as session:
        until_ready(session)
        motors(session)[1]._boot()  # with no silence, and its announcement lost
        session.order("arm")
        session.run(0.1)
        assert (fault_of(session), session.rig.twin.torque.any()) == (
            ("drive_rebooted", "elbow"),
            False,
        )


def test_a_rebooted_drive_is_named_and_stays_off(running, balancer):
    session = running(balancer)
    assert noticed(session, "reboot:right_wheel", 3 * PERIOD_S)[1] == "right_wheel"
    session.run(1)
    assert [motor.running for motor in motors(session)] == [True, False]


def test_an_arm_that_holds_on_one_drive_takes_the_other_back(running, arm):
    session = running(arm)
    session.inject("reboot:elbow")
    session.run(4)
    session.order("clear")
    until_holding(session)
    assert true_positions(session) == pytest.approx([-0.3, 0.5], abs=0.07)


def test_a_second_controller_refuses_arming_or_stops_the_robot(running, balancer):
    session = running(balancer)
    assert noticed(session, "foreign+1", 2 * PERIOD_S) == ("foreign_command", "left_wheel")
    session.order("clear")
    session.run(0.5)
    with pytest.raises(RefusedError, match="commanded by another program"):
        session.order("arm")
    session.run(1)
    session.order("clear")
    until_holding(session)

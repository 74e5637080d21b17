"""What goes wrong in starting and in ending. docs/guards.md has the table."""

import contextlib

import numpy as np
import pytest

from reflexarc.runtime.errors import InputError, RefusedError

from support import (
    PERIOD_S,
    fault_of,
    motors,
    noticed,
    restart,
    true_positions,
    until_holding,
    until_ready,
    until_running,
)


def test_arming_does_not_start_the_gait(go2):
    with go2.session() as session:
        session.set_command([0.5, 0, 0])
        until_holding(session)
        session.run(2)
        assert (
            session.pipeline.steps[0],
            np.abs(session.pipeline.state.velocity).max() < 0.05,
        ) == (0, True)


@pytest.mark.parametrize("death", ["kill", "stall+5"])
@pytest.mark.parametrize(
    ("stop", "running_after"), [("damp", False), ("release", False), ("hold", True)]
)
def test_the_guardian_gives_each_stop_behaviour_with_no_help_from_the_motors(
    running, arm, death, stop, running_after
):
    no_timeout = {"safety.motor_timeout_s": 0, "safety.accept_no_motor_timeout": True}
    session = running(arm.edit({"safety.stop": stop} | (no_timeout if stop != "hold" else {})))
    before = true_positions(session)
    assert noticed(session, death, 0.13) == ("loop_ended", "loop")
    session.run(0.04)
    assert [motor.running for motor in motors(session)] == [stop != "release"] * 2
    session.run(4)
    assert [motor.running for motor in motors(session)] == [running_after] * 2
    assert (np.abs(true_positions(session) - before).max() < 0.06) == (stop == "hold")


def test_a_motor_without_a_timeout_must_be_acknowledged(arm):
    with pytest.raises(InputError, match="accept_no_motor_timeout: shoulder has no timeout"):
        arm.edit({"safety.motor_timeout_s": 0}).session()


def test_losing_the_guardian_parks_the_robot_and_refuses_arming(running, arm):
    session = running(arm)
    assert noticed(session, "kill_guardian", 2 * PERIOD_S) == ("guardian", "guardian")
    assert session.run(4, lambda: session.mode == "idle")
    session.run(0.5)
    with pytest.raises(RefusedError, match="the guardian process is gone"):
        session.order("arm")


@pytest.mark.parametrize(("stop", "running_after"), [("damp", False), ("hold", True)])
def test_a_loop_that_ends_while_armed_leaves_its_stop_behaviour(running, arm, stop, running_after):
    session = running(arm.edit({"safety.stop": stop}))
    session.stop_motors()
    session.was_killed = True
    session.run(2)
    assert (fault_of(session), [motor.running for motor in motors(session)]) == (
        ("exit", "loop"),
        [running_after] * 2,
    )


def test_parking_while_drives_are_being_enabled_just_switches_them_off(arm):
    with arm.session() as session:
        until_ready(session)
        session.order("arm")
        session.order("park")
        session.order("park")
        assert not session.run(0.5, lambda: session.rig.twin.torque.any())
        assert (session.mode, [motor.running for motor in motors(session)]) == ("idle", [False] * 2)


def test_a_push_is_ridden_out_and_a_fall_is_softened(running, go2):
    session = running(go2, command=[0.5, 0, 0])
    session.inject("push,vy=0.5")
    session.run(2)
    assert session.mode == "running"
    assert noticed(session, "push,vy=5", 2)[0] in ("tilt", "outside_travel")
    assert not session.loop.core.applied.kp.any()


def left_holding(arm, changes=()):
    """A new runtime that has not ticked yet, on an arm that an earlier one left holding."""
    session = arm.session()
    until_running(session)
    session.run(0.5)
    session.order("stop")
    session.run(0.5)
    restart(session, arm.edit(changes))
    return session


@pytest.mark.parametrize("ticks", range(9))
@pytest.mark.parametrize("trouble", ["none", "unknown turn", "unheard motor"])
def test_a_stop_leaves_an_arm_that_was_found_holding_exactly_as_it_is(arm, ticks, trouble):
    unknown_turn = {"joints.shoulder.wake_range_rad": [-1.7, -1.4]}
    with left_holding(arm, unknown_turn if trouble == "unknown turn" else ()) as session:
        before = true_positions(session)
        if trouble == "unheard motor":
            session.inject("silent:shoulder+0.3")
        for _ in range(ticks):
            session.tick()
        session.order("stop")
        assert not session.run(1, lambda: np.abs(true_positions(session) - before).max() > 0.002)


@pytest.mark.parametrize("ticks", [0, 20])
@pytest.mark.parametrize("run_mode", [0, 2])
@pytest.mark.parametrize("stop", ["damp", "release"])
def test_a_stop_reaches_motors_found_running_however_early_and_in_any_mode(
    arm, stop, run_mode, ticks
):
    with left_holding(arm, {"safety.stop": stop}) as session:
        for motor in motors(session):
            motor.parameters[0x7005] = run_mode
        for _ in range(ticks):
            session.tick()
        session.order("stop")
        session.run(0.5)
        assert all(drive["stopped_ns"] for drive in session.rig.drives().values())
        damped = stop == "damp" and run_mode == 0
        assert [motor.running for motor in motors(session)] == [damped] * 2


def test_the_hold_that_outlasts_a_crash_has_its_full_stiffness(running, arm):
    session = running(arm.edit(policy={"action.rate_limit": 7}))
    session.set_command([-1.5, 0])
    assert session.run(1, lambda: session.pipeline.state.velocity[0] < -5)
    session.inject("kill")
    session.run(1)
    assert session.rig.drives()["shoulder"]["law"]["kp"] == pytest.approx(150, abs=0.1)


def test_a_joint_just_outside_its_travel_is_held_there_and_then_ramped_in(arm):
    changes = {"joints.shoulder.range_rad": [-1.48, 1.5], "joints.shoulder.rest_rad": -1.48}
    with arm.edit(changes).session() as session:
        until_ready(session)
        session.order("arm")
        assert not session.run(0.06, lambda: abs(session.rig.twin.torque[0]) > 2)
        session.run(2)
        assert (session.mode, session.rig.outcome()["violations"]) == ("holding", [])


@pytest.mark.parametrize("order", ["arm", "park"])
def test_an_order_straight_after_a_park_is_no_fault(running, arm, order):
    session = running(arm)
    session.order("park")
    session.run(5, lambda: session.mode == "idle")
    with contextlib.suppress(RefusedError):
        session.order(order)
    session.run(0.2)
    assert (session.mode, list(session.loop.faults)) == ("idle", [])


@pytest.mark.parametrize("ending", ["expiry", "park"])
def test_a_command_that_is_a_position_can_be_kept_where_going_to_rest_would_be_a_move(
    running, arm, ending
):
    commands = [{"name": "shoulder", "keep": True}, {"name": "elbow", "rest": 0}]
    session = running(arm.edit({"safety.settle_s": 3}, {"commands": commands}))
    session.policies.chosen.input.set_command([0.5, 0.5], expires=True)
    session.run(0.3)
    if ending == "park":
        session.order("park")
    session.run(1)
    assert session.pipeline.command.tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("rate_hz", "timing"), [(1, {}), (5, {}), (25, {"delay_s": 0.08}), (30, {}), (400, {})]
)
def test_slow_and_fast_loops_arm_too(running, arm, rate_hz, timing):
    arm.edit(policy={"rate_hz": rate_hz, "timing": timing})
    assert running(arm).mode == "running"


def test_a_park_switches_nothing_on_once_every_holding_drive_has_dropped_out(running, arm):
    session = running(arm)
    session.inject("reboot")
    session.run(1)
    session.order("clear")
    until_ready(session)
    session.order("park")
    assert not session.run(0.5, lambda: any(motor.running for motor in motors(session)))


def test_a_second_stop_neither_replaces_the_first_fault_nor_lets_the_load_sag_again(running, arm):
    session = running(arm)
    assert noticed(session, "silent:elbow+0.08", 3 * PERIOD_S) == ("stale_joint", "elbow")
    session.run(1)
    session.order("stop")
    assert fault_of(session) == ("stale_joint", "elbow")
    before = true_positions(session)
    session.order("clear")
    session.order("stop")
    session.run(1)
    assert true_positions(session) == pytest.approx(before, abs=0.003)

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.protocol import Parameter
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot

from support import (
    fault_of,
    motors,
    refusal,
    true_positions,
    until_holding,
    until_ready,
    until_running,
)


def tell(motor, *command):
    """As an earlier program might have."""
    can_id, data = protocol.impedance(motor.id, protocol.RANGES["RS02"], *command)
    motor.receive(CanFrame(can_id, data))


def test_the_torque_cap_timeout_and_mode_are_set_before_arming(arm):
    with arm.edit({"joints.elbow.gear": 1.5}).session() as session:
        motors(session)[0].parameters[Parameter.RUN_MODE] = 2
        until_ready(session)
        expected = [
            {Parameter.RUN_MODE: 0, Parameter.TORQUE_CAP: cap, Parameter.TIMEOUT: 4000}
            for cap in (15, 10)
        ]
        assert [motor.parameters for motor in motors(session)] == expected
        session.run(0.2)
        assert session.pipeline.state.voltage.tolist() == [48, 48]


def test_a_motor_that_does_not_keep_its_settings_refuses_arming(arm):
    class Forgetful(dict):
        def __setitem__(self, key, value):
            pass

    with arm.session() as session:
        motors(session)[1].parameters = Forgetful(motors(session)[1].parameters)
        assert "elbow does not keep its settings" in refusal(session)


def test_a_wrong_id_is_named(arm):
    with arm.session() as session:
        motors(session)[1].id = 9
        assert "elbow has not answered" in refusal(session)


@pytest.mark.parametrize(
    "changes", [{}, {"gear": 1.5}, {"offset_rad": -1.9}, {"sign": 1, "offset_rad": 7}]
)
def test_sign_gear_offset_and_lost_turns_give_the_same_motion_as_sim(arm, changes):
    arm.edit({f"joints.elbow.{key}": value for key, value in changes.items()})
    reached = {}
    for world in ("sim", "wire"):
        with arm.session(world) as session:
            until_running(session, [0.2, -1.3])
            session.run(2)
            state = session.pipeline.state
            assert state.position == pytest.approx(true_positions(session), abs=0.001)
            reached[world] = np.r_[state.position, state.torque / 50]
    assert reached["wire"] == pytest.approx(reached["sim"], abs=0.003)


def test_a_joint_just_below_zero_wakes_near_a_full_turn_and_is_corrected(arm):
    with arm.edit({"joints.elbow.offset_rad": -0.05}).session() as session:
        assert motors(session)[1]._read(Parameter.POSITION) == pytest.approx(math.tau - 0.05)
        until_ready(session)
        assert session.pipeline.state.position[1] == pytest.approx(0, abs=0.001)


def test_an_ambiguous_pose_refuses_arming_until_a_wake_range_settles_it(arm):
    with arm.edit({"joints.elbow.device": "robstride/RS01"}).session() as session:
        assert "elbow could be at" in refusal(session)
    with arm.edit({"joints.elbow.wake_range_rad": [-0.3, 0.3]}).session() as session:
        until_holding(session)
        assert true_positions(session)[1] == pytest.approx(0.5, abs=0.05)


def test_a_pose_outside_the_travel_refuses_arming(arm):
    truth = load_robot(arm.robot)
    with arm.edit({"joints.elbow.offset_rad": 3}).session(twin_robot=truth) as session:
        assert "no whole number of turns" in refusal(session)


def test_the_emulator_keeps_its_own_models_ranges_when_the_file_is_wrong(arm):
    truth = load_robot(arm.edit({"defaults.*.device": "robstride/RS06"}).robot)
    arm.edit({"defaults.*.options": {"torque_range_nm": 60}})  # the maker's SDK's figure
    with arm.session(twin_robot=truth) as session:
        until_holding(session)
        session.run(1)
        assert session.pipeline.state.torque[0] / session.rig.twin.torque[0] == pytest.approx(
            60 / 36, rel=0.01
        )


def test_a_wheel_is_followed_across_the_wrap(balancer):
    with balancer.session(gantry=False) as session:
        until_running(session, {"vx": 1})
        offset = session.pipeline.state.position - true_positions(session)
        session.run(5)
        assert true_positions(session).min() > 16 * math.pi
        assert session.pipeline.state.position - true_positions(session) == pytest.approx(
            offset, abs=0.1
        )


def test_a_target_left_in_the_motor_is_not_obeyed_on_enabling(arm):
    with arm.session() as session:
        tell(motors(session)[1], 2, 0, 400, 1, 0)
        until_ready(session)
        session.order("arm")
        assert not session.run(0.08, lambda: abs(session.rig.twin.qvel[1]) > 0.3)


def test_motors_found_holding_are_left_alone_and_then_taken_over(arm):
    with arm.session() as session:
        for motor in motors(session):
            motor.running = True
            tell(motor, motor._read(Parameter.POSITION) + 0.8, 0, 150, 4, 0)
        session.run(3)
        held = true_positions(session)
        assert held == pytest.approx([-0.8, -0.8], abs=0.05)
        assert [motor.parameters[Parameter.TIMEOUT] for motor in motors(session)] == [0, 0]
        session.order("arm")
        session.run(0.04)
        assert true_positions(session) == pytest.approx(held, abs=0.005)
        session.run(2)
        assert session.mode == "holding", session.loop.faults
        assert [motor.parameters[Parameter.TIMEOUT] for motor in motors(session)] == [4000, 4000]


def test_old_firmware_with_the_gain_error_is_refused_or_corrected(arm):
    with arm.session() as session:
        motors(session)[0].version = (0, 2, 3, 5)
        assert "shoulder has firmware 0.2.3.5" in refusal(session)
    sags = []
    for factor in (1, 1.4167):
        with arm.edit({"defaults.*.options": {"gain_factor": factor}}).session() as session:
            until_holding(session)
            session.run(1)
            sags.append(-0.3 - true_positions(session)[0])
    assert sags[1] == pytest.approx(sags[0], rel=0.03)


def test_a_drive_fault_stops_the_robot_and_clearing_restores_the_drive(balancer):
    with balancer.session() as session:
        until_running(session)
        session.inject("heat:right_wheel+0.05,per_s=1e6")
        session.loop.tick()
        assert session.loop.core.fault.message == "right_wheel reports overtemperature"
        session.run(0.1)
        session.order("clear")
        until_holding(session)


def test_a_motor_that_lost_power_is_set_up_and_found_again(arm):
    with arm.edit({"safety.stop": "damp"}).session() as session:
        until_running(session, [0, -1])
        session.run(1)
        session.inject("reboot:elbow")
        session.run(0.06)
        assert fault_of(session) == ("stale_joint", "elbow")
        session.run(3)
        assert not motors(session)[1].running
        session.order("clear")
        until_holding(session)
        assert true_positions(session) == pytest.approx([-0.3, 0.5], abs=0.07)
        assert motors(session)[1].parameters[Parameter.TIMEOUT] == 4000


@pytest.mark.parametrize(
    ("robot", "policy", "message"),
    [
        ({"joints.elbow.device": "robstride/RS99"}, {}, "names no known model"),
        ({"defaults.*.device": "robstrid/RS02"}, {}, "Did you mean 'robstride'"),
        ({"joints.elbow.id": 200}, {}, "must be 1 to 127"),
        ({"joints.elbow.max_torque_nm": 20}, {}, "beyond the 17 that a robstride/RS02"),
        ({"joints.elbow.gear": 3}, {}, "Keep it within 6.3"),
        ({"joints.elbow.options": {"kp_rang": 5}}, {}, "Did you mean 'kp_range'"),
        ({"buses.can": {"port": "x", "baud": 9600}}, {}, "needs a can bus"),
        ({}, {"gains.kd": 6}, "needs kd = 6 at the motor, and a robstride/RS02 takes at most 5"),
    ],
)
def test_what_the_motor_cannot_do_is_refused_at_start_up(arm, robot, policy, message):
    with pytest.raises(InputError, match=message):
        arm.edit(robot, policy).session()


def test_a_continuous_joint_may_not_be_position_controlled(balancer):
    with pytest.raises(InputError, match="position wraps"):
        balancer.edit({"defaults.*.hold_kp": 5}).session()


def test_the_latency_reported_is_the_wire_time_of_a_poll_and_a_command(arm):
    with arm.session() as session:
        until_running(session)
        # From the first poll's arrival: one more poll, two replies and two commands.
        assert 5 * 160_000 <= session.loop.meter.latency_ns <= 5 * 160_000 + 200_000


kinds = st.sampled_from(list(protocol.Type))
ids = st.builds(
    lambda *p: p[0] << 24 | p[1] << 16 | p[2] << 8 | p[3],
    kinds,
    st.integers(0, 255),
    st.integers(0, 3),
    st.sampled_from([1, 0xFD, 0xFE]),
)
frames = st.builds(
    lambda can_id, data: CanFrame(can_id, data),
    st.builds(int.__or__, ids, st.sampled_from([0, 1 << 31, 1 << 31, 1 << 29])),
    st.binary(min_size=8, max_size=8) | st.binary(max_size=8),
)


@settings(max_examples=60)
@given(noise=st.lists(frames, min_size=1, max_size=12))
def test_no_frame_makes_the_driver_raise_or_switch_a_motor_on(arm, noise):
    with arm.session() as session:
        for frame in noise:
            session.rig.devices.wires["can"].node_send(frame)
            session.run(0.04)
        assert not any(motor.running for motor in motors(session))

"""What is particular to each CAN family. test_contract.py has what all must do."""

import math

import pytest

from reflexarc.firmware_bridge.damiao.protocol import Register
from reflexarc.firmware_bridge.moteus.motor import BOUNDS, KD, KP, TIMEOUT_MODE
from reflexarc.firmware_bridge.odrive.settings import TORQUE_CONSTANT, WATCHDOG_ON, WATCHDOG_TIMEOUT
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED
from reflexarc.hil.emulators.moteus import PREFIX
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.robot import load_robot

from families import AK80_6, CAN_FAMILIES, FAMILIES, FD, ODRIVE, each, light_arm
from support import (
    motors,
    noticed,
    refusal,
    restart,
    true_positions,
    until_holding,
    until_ready,
    until_running,
)


def sag(session):
    until_holding(session)
    session.run(1.5)
    assert session.pipeline.state.position == pytest.approx(true_positions(session), abs=0.002)
    return -0.3 - true_positions(session)[0]


USUAL_SAG = pytest.approx(0.053, abs=0.003)  # about 1 N m on a spring of 20


@each(*CAN_FAMILIES)
def test_a_wheel_is_followed_across_the_wrap(balancer, arm, family):
    bus, device, options = FAMILIES[family]
    options = ODRIVE if "odrive" in family else options
    wheels = {"defaults.*.device": device, "defaults.*.options": options, "buses.wheels": bus}
    wheels |= {"defaults.*.max_velocity_rad_s": 30, "safety.accept_no_motor_timeout": True}
    with balancer.edit(wheels).session(gantry=False) as session:
        until_running(session, {"vx": 0.8})
        offset = session.pipeline.state.position - true_positions(session)
        session.run(3.5)
        assert true_positions(session).min() > 9 * math.pi
        drift = session.pipeline.state.position - true_positions(session) - offset
        assert (drift, session.rig.outcome()["violations"]) == (pytest.approx([0, 0], abs=0.1), [])


@pytest.mark.parametrize(
    ("family", "robot", "policy", "message"),
    [
        ("damiao", {"joints.elbow.id": 16}, {}, "must be 1 to 15"),
        ("damiao", {"joints.elbow.max_torque_nm": 11}, {}, "beyond the 10"),
        ("damiao", {}, {"gains.kd": 6}, "takes at most 5"),
        ("cubemars", {"defaults.*.options": {}}, {}, "velocity_range_rad_s = 76, torque_range_nm"),
        ("cybergear", {"defaults.*.options": {}}, {}, "shoulder has no timeout"),
        ("odrive_0.5", {"defaults.*.options": {}}, {}, "torque_constant_nm_a: is missing"),
        ("odrive_0.5", {}, {"gains.kd": 0}, "no stiffness without damping"),
        (
            "odrive_0.5",
            {"defaults.*.options.watchdog_s": 1},
            {},
            "longer than safety.motor_timeout_s",
        ),
        ("odrive_0.5", {"defaults.*.device": "odrive"}, {}, "odrive/0.[56]"),
        ("odrive_0.6", {"defaults.*.options.endpoints": "scene.xml"}, {}, "not a flat_endpoints"),
        ("odrive_0.6", {"defaults.*.options.endpoints": "gone.json"}, {}, "gone.json"),
    ],
)
def test_what_a_motor_cannot_do_is_refused_at_start_up(arm, family, robot, policy, message):
    with pytest.raises(InputError, match=message):
        light_arm(arm, family).edit(robot, policy).session()


def test_a_damiao_is_coded_with_the_ranges_that_it_reports(arm):
    with light_arm(arm, "damiao").session() as session:
        for motor in motors(session):  # which also share the factory's master id
            motor.registers |= {
                21: 25.0,
                22: 12.0,
                23: 4.0,
                Register.MASTER_ID: 0,
                Register.MODE: 3,
            }
        assert sag(session) == USUAL_SAG
        assert motors(session)[0].registers[Register.TIMEOUT] == 4000
        assert motors(session)[0].stored[Register.TIMEOUT] == 0


@pytest.mark.parametrize(
    ("registers", "message"),
    [
        ({Register.TORQUE_RANGE: 2.0}, "has PMAX, VMAX and TMAX set to 12.5, 30 and 2"),
        ({Register.MASTER_ID: 0x101}, "answers on the identifier 0x101, which shoulder uses"),
        ({Register.BIT_RATE: 9}, "elbow has not answered"),  # in FD, on a classic bus
    ],
)
def test_a_damiao_that_is_set_otherwise_refuses_arming(arm, registers, message):
    with light_arm(arm, "damiao").session() as session:
        motors(session)[1].registers |= registers
        assert message in refusal(session)


def test_a_damiao_that_restarted_unnoticed_is_not_armed_without_its_timeout(arm):
    with light_arm(arm, "damiao").session() as session:
        until_ready(session)
        motors(session)[1]._boot()
        session.order("arm")
        session.run(0.1)
        assert session.loop.safety.fault[:2] == ("drive_rebooted", "elbow")


@pytest.mark.parametrize("reply_bytes", [6, 7, 8])
@pytest.mark.parametrize("is_original", [True, False])
def test_every_kind_of_cubemars_reply_is_understood(arm, reply_bytes, is_original):
    with light_arm(arm, "cubemars").session() as session:
        for motor in motors(session):
            motor.reply_bytes = reply_bytes
            motor.replies_on_own_id = motor.stores_while_off = not is_original
        assert sag(session) == USUAL_SAG
        celsius = 30 if reply_bytes == 8 else math.nan
        assert session.pipeline.state.temperature[0] == pytest.approx(celsius, nan_ok=True)


def test_a_cubemars_that_may_be_holding_is_not_asked_until_it_is_released(arm):
    files = light_arm(arm, "cubemars")
    with files.session() as session:
        until_running(session)
        session.order("stop")
        session.run(1.5)
        restart(session, files.edit({"defaults.*.options.release_at_start": False}))
        before = true_positions(session)
        session.run(1)
        with pytest.raises(RefusedError, match="cannot be asked without letting go"):
            session.order("arm")
        assert true_positions(session) == pytest.approx(before, abs=0.005)
        session.order("release")
        session.run(2)
        until_holding(session)


def test_a_cubemars_knows_its_angle_only_within_a_turn_of_its_rotor(arm):
    files = light_arm(arm, "cubemars").edit({"defaults.*.options": AK80_6})
    with files.session() as session:
        assert "shoulder could be at" in refusal(session)
    wakes = {
        "joints.shoulder.wake_range_rad": [-2, -1.2],
        "joints.elbow.wake_range_rad": [-0.4, 0.4],
    }
    with files.edit(wakes).session() as session:
        assert sag(session) == USUAL_SAG


def test_a_cubemars_with_the_other_protocol_is_named(arm):
    with light_arm(arm, "cubemars").session() as session:
        motors(session)[1].id = 99
        session.rig.devices.wires["can"].node_send(CanFrame(EXTENDED | 0x2902, bytes(8)))
        assert "elbow is in servo mode or has a V3 driver" in refusal(session)


@pytest.mark.parametrize(("family", "other"), [("odrive_0.5", "0.6"), ("odrive_0.6", "0.5")])
def test_an_odrive_of_the_other_firmware_line_is_named(arm, family, other):
    with light_arm(arm, family).session() as session:
        motors(session)[1].is_old = other == "0.5"
        assert f'Set its `device` to "odrive/{other}"' in refusal(session)


def test_an_odrives_watchdog_is_set_and_its_torque_constant_checked_through_its_endpoints(arm):
    with light_arm(arm, "odrive_0.6").session() as session:
        until_ready(session)
        expected = {WATCHDOG_ON: 1, WATCHDOG_TIMEOUT: 0.2, TORQUE_CONSTANT: 0.3}
        assert motors(session)[0].parameters == pytest.approx(expected)
    with arm.session() as session:
        motors(session)[1].parameters[TORQUE_CONSTANT] = 0.6
        assert "elbow has the torque constant 0.6" in refusal(session)


@each("odrive_0.5", "odrive_0.6")
def test_an_odrive_whose_stored_watchdog_has_long_expired_is_armed_and_times_out(
    running, arm, family
):
    files = light_arm(arm, family).edit({"defaults.*.options": ODRIVE | {"watchdog_s": 0.1}})
    with pytest.raises(InputError, match="the load would drop when the runtime ends"):
        files.session()
    with files.edit(
        {"safety.accept_no_motor_timeout": False, "safety.stop": "damp"}
    ).session() as session:
        session.loop.clock.sleep_until(10**9)
        assert all(motor.error for motor in motors(session))
        until_running(session)
        session.inject("unplug")
        session.run(0.15)
        assert not any(motor.running for motor in motors(session))


def test_an_odrive_whose_encoder_has_other_counts_is_given_no_torque(arm):
    with light_arm(arm, "odrive_0.5").session() as session:
        motors(session)[0].counts_per_turn = 9000
        until_ready(session)
        session.order("arm")
        assert not session.run(0.5, lambda: session.rig.twin.torque.any())
        assert "options.encoder_cpr" in session.loop.safety.fault.message


def test_a_moteus_gets_the_same_spring_whatever_gains_it_is_configured_with(arm):
    with light_arm(arm, "moteus").session() as session:
        motors(session)[0].console.values |= {KP: 400, KD: 0.003}
        session.inject("lose+2,rate=0.2", "duplicate+2,rate=0.3")
        session.run(2.1)
        assert sag(session) == USUAL_SAG


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({BOUNDS[0]: -0.01, BOUNDS[1]: 0.01}, "position limits of -0.01 to 0.01 turns"),
        ({KD: 0}, "kd above zero"),
    ],
)
def test_a_moteus_that_is_not_configured_refuses_arming(arm, config, message):
    with light_arm(arm, "moteus").session() as session:
        motors(session)[1].console.values |= config
        assert message in refusal(session)


def test_a_moteus_with_only_a_rotor_encoder_says_how_ambiguous_it_is(arm):
    truth = load_robot(
        light_arm(arm, "moteus").edit({"defaults.*.options.lost_turn_rad": 1.0}).robot
    )
    with arm.edit({"defaults.*.options": {}}).session(twin_robot=truth) as session:
        assert "shoulder could be at -1.57 or -0.57" in refusal(session)


@pytest.mark.parametrize("ending", ["park", "kill"])
def test_a_moteus_is_back_on_its_own_prefix_once_it_is_off(running, arm, ending):
    session = running(light_arm(arm, "moteus").edit({"safety.stop": "damp", "buses.can": FD}))
    assert [motor.console.values[PREFIX] for motor in motors(session)] == [0xA5] * 2
    session.inject("kill") if ending == "kill" else session.order("park")
    session.run(5)
    assert [motor.console.values[PREFIX] for motor in motors(session)] == [0] * 2


def test_without_its_armed_prefix_a_moteus_would_obey_a_command_from_before_a_power_cut(arm):
    files = light_arm(arm, "moteus").edit({"defaults.*.options.armed_prefix": 0})
    with files.edit(policy={"timing.delay_s": 0.012}).session() as session:
        until_running(session)
        session.run(0.5)
        session.inject("power@0.012+0.3")
        session.run(1)
        assert {violation["rule"] for violation in session.rig.outcome()["violations"]} >= {1}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_moteus_that_holds_by_its_own_timeout_is_left_holding(arm, restarts):
    files = light_arm(arm, "moteus")
    with files.session() as session:
        for motor in motors(session):
            motor.console.values |= {TIMEOUT_MODE: 10, KP: 600, KD: 6}
        until_running(session)
        assert noticed(session, "unplug+0.5", 0.06)[0] == "stale_joint"
        session.run(0.3)
        if restarts:
            session.was_killed = True
            restart(session, files)
            session.was_killed = False
        session.run(3)
        assert true_positions(session) == pytest.approx([-0.35, 0.5], abs=0.1)
        assert session.pipeline.state.problems[0].code == "other_mode"


def test_a_moteus_that_another_program_left_holding_is_not_taken_over_unprotected(arm):
    files = light_arm(arm, "moteus").edit({"defaults.*.options.armed_prefix": 0})
    with files.session() as session:
        until_running(session)
        restart(session, files.edit({"defaults.*.options": {}}))
        session.run(3)
        with pytest.raises(RefusedError, match="Support it, and release"):
            session.order("arm")


@each("cubemars", "odrive_0.5")
def test_silence_alone_never_moves_a_joint_by_a_turn(running, arm, family):
    options = FAMILIES[family][2] | {"lost_turn_rad": 1.05}
    wakes = {
        "joints.shoulder.wake_range_rad": [-2, -1.2],
        "joints.elbow.wake_range_rad": [-0.5, 0.5],
    }
    files = light_arm(arm, family).edit(wakes | {"defaults.*.options": options})
    session = running(files.edit({"safety.stop": "damp"}), command=[0, 0.6])
    session.rig.twin.model.dof_frictionloss[1] = 5  # it stays a whole turn from where it woke
    session.inject("unplug+0.5")
    session.run(2)
    session.order("clear")
    assert "elbow was silent, and may have forgotten whole turns" in refusal(session)


def test_an_odrive_that_was_silent_for_long_gets_no_target_in_what_may_be_new_turns(running, arm):
    session = running(light_arm(arm, "odrive_0.5"))
    session.inject("silent:elbow+0.6")
    session.run(0.5)
    motors(session)[1].shaft.set_zero(5.0)  # as if it had restarted, straight into closed loop
    motors(session)[1]._input = 5.0, 0, 0
    before = true_positions(session)
    session.run(1)
    assert true_positions(session) == pytest.approx(before, abs=0.05)
    assert "may have restarted" in session.pipeline.state.problems[1].message


def test_an_odrive_0_5_arms_behind_an_adapter_that_is_slow(arm):
    with light_arm(arm, "odrive_0.5").session() as session:
        session.inject("delay,ms=0.5")
        assert sag(session) == USUAL_SAG

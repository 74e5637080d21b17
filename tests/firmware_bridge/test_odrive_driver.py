import pytest

from reflexarc.firmware_bridge.odrive.settings import TORQUE_CONSTANT, WATCHDOG_ON, WATCHDOG_TIMEOUT
from reflexarc.runtime.errors import InputError

from families import ODRIVE, USUAL_SAG, each, light_arm, sag
from support import (
    motors,
    refusal,
    true_positions,
    until_ready,
    until_running,
)


@pytest.mark.parametrize(("family", "other"), [("odrive_0.5", "0.6"), ("odrive_0.6", "0.5")])
def test_an_odrive_of_the_other_firmware_line_is_named(arm, family, other):
    firmware = {"joints.elbow.emulator.firmware": "0.5.6" if other == "0.5" else "0.6.11"}
    with light_arm(arm, family).edit(firmware).session() as session:
        assert f'Set its `device` to "odrive/{other}"' in refusal(session)


def test_an_odrives_watchdog_is_set_and_its_torque_constant_checked_through_its_endpoints(arm):
    with light_arm(arm, "odrive_0.6").session() as session:
        until_ready(session)
        expected = {WATCHDOG_ON: 1, WATCHDOG_TIMEOUT: 0.2, TORQUE_CONSTANT: 0.3}
        parameters = motors(session)[0].parameters
        assert {name: parameters[name] for name in expected} == pytest.approx(expected)
    with arm.session() as session:
        motors(session)[1].parameters[TORQUE_CONSTANT] = 0.6
        assert "elbow has the torque constant 0.6" in refusal(session)


@each("odrive_0.5", "odrive_0.6")
def test_an_odrive_whose_stored_watchdog_has_long_expired_is_armed_and_times_out(
    running, arm, family
):
    files = light_arm(arm, family).edit(
        {"defaults.*.options": ODRIVE | {"watchdog_s": 0.1}, "safety.motor_timeout_s": 0.1}
    )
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
        assert not session.run(0.5, lambda: abs(session.rig.twin.torque).max() > 0.001)
        assert "options.encoder_cpr" in session.loop.core.fault.message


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

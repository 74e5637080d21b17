"""RobStride and CyberGear motors whose firmware does not tell all."""

import numpy as np
import pytest

from reflexarc.hil.emulators.robstride import CybergearEmulator
from reflexarc.hil.monitor.drive import Law
from reflexarc.runtime.files.robot import load_robot

from families import light_arm
from set_up import facts_of
from support import fault_of, motors, refusal, until_holding, until_ready

DAMP = {"safety.stop": "damp", "safety.ramp_rad_s": 20}


def with_firmware(arm, firmware, changes=()):
    return light_arm(arm, "robstride").edit(
        {"defaults.*.emulator.firmware": firmware, **DAMP, **dict(changes)}
    )


def goes_limp_when_cut_off(session, within_s=0.25):
    session.inject("unplug")
    session.run(within_s)
    session.rig.twin.sync()
    return not session.rig.twin.torque.any()


def until_on_trial(session):
    assert session.run(3, lambda: motors(session)[1].running)


@pytest.mark.parametrize("firmware", ["timeout_read_fails", "timeout_read_ignored"])
def test_a_timeout_that_cannot_be_read_is_proved_without_torque(arm, firmware):
    with with_firmware(arm, firmware).session() as session:
        torques, twin = [], session.rig.twin
        session.rig.clock.call_every(10**6, lambda: (twin.sync(), torques.append(+twin.torque)))
        until_on_trial(session)
        until_ready(session)
        assert np.abs(torques).max() <= 0.01
        assert not any(motor.running for motor in motors(session))
        is_proved, text = facts_of(session)["elbow"]["settings"]
        assert is_proved and "timeout tried at 0.2 s: off after" in text
        until_holding(session)
        assert goes_limp_when_cut_off(session)
        assert session.rig.outcome()["violations"] == []


def test_a_target_that_the_motor_will_not_forget_makes_no_torque_in_the_trial(arm):
    with with_firmware(arm, "timeout_read_fails").session() as session:
        elbow, twin = motors(session)[1], session.rig.twin
        obey = elbow.shaft.obey
        elbow.shaft.obey = lambda law, sent_ns: obey(Law(0, 0, 0, 0, 5), None)
        until_on_trial(session)
        session.run(0.1)
        twin.sync()
        assert 0 < abs(twin.torque[1]) <= 0.0101


def test_a_timeout_that_does_not_trip_is_refused_unless_that_is_accepted(arm):
    with with_firmware(arm, "no_timeout").session() as session:
        assert "of silence when its timeout of 0.2 s was tried" in refusal(session, 2.5)
    with arm.edit({"safety.accept_no_motor_timeout": True}).session() as session:
        until_holding(session)
        assert not facts_of(session)["elbow"]["settings"].is_proved


@pytest.mark.parametrize("meanwhile", ["release", "restart"])
def test_a_motor_that_goes_off_for_another_reason_has_proved_nothing(arm, meanwhile):
    with with_firmware(arm, "no_timeout").session() as session:
        elbow = motors(session)[1]
        until_on_trial(session)
        session.run(0.06)
        if meanwhile == "release":
            session.order("release")
        else:  # so quickly that nothing shows
            elbow._switch_off()
            elbow._boot()
        session.run(3)
        assert "was still on" in session.pipeline.state.problems[1].message


def test_a_motor_that_restarts_in_a_fault_stays_off_until_that_is_cleared(arm):
    with with_firmware(arm, "timeout_read_fails").session() as session:
        until_holding(session)
        session.inject("reboot:elbow")
        session.run(0.1)
        assert not session.run(1.5, lambda: motors(session)[1].running)
        session.order("clear")
        until_holding(session)
        assert goes_limp_when_cut_off(session)


def test_an_unnoticed_restart_shows_even_if_the_cap_is_the_factorys(arm):
    files = with_firmware(arm, "timeout_read_fails", {"defaults.*.max_torque_nm": 17})
    with files.session() as session:
        until_ready(session)
        motors(session)[0]._boot()
        session.order("arm")
        session.run(0.1)
        assert fault_of(session) == ("drive_rebooted", "shoulder")


def test_a_long_timeout_is_tried_at_a_short_value_and_then_set(arm):
    files = with_firmware(arm, "timeout_read_fails", {"safety.motor_timeout_s": 1.5})
    with files.session() as session:
        until_holding(session)
        assert session.time_s < 2
        assert not goes_limp_when_cut_off(session, 1.4)
        assert goes_limp_when_cut_off(session)


@pytest.mark.parametrize("firmware", CybergearEmulator.FIRMWARES)
def test_a_cybergear_that_ignores_reads_has_its_timeout_proved(arm, firmware):
    files = light_arm(arm, "cybergear").edit(DAMP | {"defaults.*.emulator.firmware": firmware})
    with files.session() as session:
        until_holding(session)
        assert facts_of(session)["elbow"]["settings"].is_proved
        assert goes_limp_when_cut_off(session)


@pytest.mark.parametrize("family", ["cybergear", "robstride"])
def test_a_motor_of_another_model_is_refused_before_its_scales_do_harm(arm, family):
    files = light_arm(arm, family)
    text = files.robot.read_text()
    rs03 = {"defaults.*.device": "robstride/RS03", "defaults.*.options": {}}
    truth = load_robot(files.edit(rs03).robot)
    files.robot.write_text(text)
    with files.session(twin_robot=truth) as session:
        assert "firmware 0.3.1.10, which is an RS03's" in refusal(session, 0.5)


@pytest.mark.parametrize(
    ("firmware", "options", "message"),
    [
        ("gain_error", {}, "has firmware 0.2.3.4, and before 0.2.3.6 gains are applied"),
        ("no_version", {}, "does not tell its version, and before 0.2.3.6"),
        ("current", {"gain_factor": 1.4167}, "whose gains are right. Remove options.gain_factor"),
    ],
)
def test_gains_that_would_be_wrong_are_refused(arm, firmware, options, message):
    with with_firmware(arm, firmware, {"defaults.*.options": options}).session() as session:
        assert message in refusal(session, 1)


def test_the_version_proves_the_model_and_nothing_proves_the_ranges(arm):
    with arm.session() as session:
        until_ready(session)
        facts = facts_of(session)["elbow"]
    assert (facts["firmware"], facts["model"].is_proved) == ((True, "0.2.3.9"), True)
    assert (facts["settings"].is_proved, facts["ranges"].is_proved) == (True, False)

import pytest

from reflexarc.firmware_bridge.damiao.protocol import Register
from reflexarc.runtime.errors import InputError

from families import USUAL_SAG, light_arm, sag
from set_up import facts_of
from support import (
    motors,
    refusal,
    until_ready,
)


def test_a_damiao_is_coded_with_the_ranges_that_it_reports(arm):
    with light_arm(arm, "damiao").session() as session:
        for motor, master_id in zip(motors(session), (0, 0x40), strict=True):
            motor.registers |= {21: 25.0, 22: 12.0, 23: 4.0, 7: master_id, Register.MODE: 3}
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
        motors(session)[1].stored |= registers
        motors(session)[1]._boot()
        assert message in refusal(session)


def test_a_damiao_that_restarted_unnoticed_is_not_armed_without_its_timeout(arm):
    with light_arm(arm, "damiao").session() as session:
        until_ready(session)
        motors(session)[1]._boot()
        session.order("arm")
        session.run(0.1)
        assert session.loop.core.fault[:2] == ("drive_rebooted", "elbow")


@pytest.mark.parametrize(
    ("emulator", "message"),
    [
        ({"stored": {"master_id": 0x11}}, "on the identifier 0x11, which shoulder uses too"),
        ({"stored": {"firmware_number": 5117}}, "elbow has firmware 5117, which is a DM4340's"),
        ({"firmware": "no_parameters"}, "Firmware before 5013 does not answer"),
    ],
)
def test_a_damiao_that_cannot_be_used_is_refused_with_the_cause(arm, emulator, message):
    with light_arm(arm, "damiao").edit({"joints.elbow.emulator": emulator}).session() as session:
        assert message in refusal(session, 0.6)


def test_what_a_damiao_tells_is_proved_and_the_rest_is_assumed(arm):
    files = light_arm(arm, "damiao").edit({"joints.elbow.device": "damiao/DM6006"})
    with files.session() as session:
        until_ready(session)
        facts = facts_of(session)
    assert facts["shoulder"] == {
        "model": (True, "DM4310, by its firmware number"),
        "firmware": (True, "5017"),
        "ranges": (True, "12.5 rad, 30 rad/s and 10 N m"),
        "settings": (True, "MIT mode, master id 0x11, timeout 0.2 s"),
    }
    assert not facts["elbow"]["model"].is_proved


def test_a_setting_that_no_damiao_could_hold_is_refused(arm):
    files = light_arm(arm, "damiao").edit({"joints.elbow.emulator.stored.torque_range_nm": 0})
    with pytest.raises(InputError, match=r"stored\.torque_range_nm: cannot be 0"):
        files.session()

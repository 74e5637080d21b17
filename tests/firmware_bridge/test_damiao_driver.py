import pytest

from reflexarc.firmware_bridge.damiao.protocol import Register

from families import USUAL_SAG, light_arm, sag
from support import (
    motors,
    refusal,
    until_ready,
)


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
        motors(session)[1].stored |= registers
        motors(session)[1]._boot()
        assert message in refusal(session)


def test_a_damiao_that_restarted_unnoticed_is_not_armed_without_its_timeout(arm):
    with light_arm(arm, "damiao").session() as session:
        until_ready(session)
        motors(session)[1]._boot()
        session.order("arm")
        session.run(0.1)
        assert session.loop.safety.fault[:2] == ("drive_rebooted", "elbow")

"""The emulator as a CyberGear: under RobStride's SDK, and where the two motors differ."""

import math

import pytest
from robstride_dynamics import Motor, RobstrideBus

from support import golden
from witnesses import ELBOW, CanDesk

ENABLE, DISABLE = (kind << 24 | 0xFD00 | ELBOW for kind in (3, 4))


@pytest.fixture
def desk(arm):
    return CanDesk(arm, "cybergear")


def send_golden(desk, name):
    vector = next(v for v in golden("robstride")["vectors"] if v["name"] == name)
    can_id = int(vector["arbitration_id"], 16) & ~0xFF | ELBOW
    return desk.send(can_id, bytes.fromhex(vector["data"]))


def test_robstrides_sdk_moves_it_but_with_its_own_ranges(desk):
    sdk = RobstrideBus("unused", {"elbow": Motor(ELBOW, "rs-02")})
    sdk.channel_handler = desk.bus
    sdk.enable("elbow")
    sdk.write_operation_frame("elbow", 0.5, kp=10, kd=0.5, torque=1.7)
    desk.wait(2)
    sdk.channel_handler = None
    assert desk.angle == pytest.approx(0.5 * 12.5 / (4 * math.pi) + 1.2 / 10, abs=0.003)


def test_a_golden_command_moves_it_until_the_golden_timeout_ends(desk):
    send_golden(desk, "cybergear_write_timeout")
    desk.send(ENABLE, bytes(8))
    send_golden(desk, "cybergear_impedance_negative")
    desk.wait(0.09)
    assert (desk.angle < -0.5, desk.elbow.running) == (True, True)
    desk.wait(0.02)
    assert not desk.elbow.running


def test_the_frame_that_saves_on_a_robstride_sets_its_bit_rate(desk):
    (reply,) = send_golden(desk, "manual_save")  # whose first byte happens to mean 1 Mbit/s
    assert reply.arbitration_id == ELBOW << 8 | 0xFE
    desk.send(22 << 24 | 0xFD00 | ELBOW, b"\x02" + bytes(7))
    assert desk.send(DISABLE, bytes(8)) == []


def test_robstrides_question_for_the_version_disables_it(desk):
    desk.send(ENABLE, bytes(8))
    (reply,) = desk.send(DISABLE, b"\0\xc4" + bytes(6))
    assert (reply.data[:3] == b"\0\xc4\x56", desk.elbow.running) == (False, False)


def test_it_announces_itself_at_power_up(desk):
    desk.inject("reboot:elbow")
    assert [message.arbitration_id for message in desk.heard(0.5)] == [ELBOW << 8 | 0xFE]

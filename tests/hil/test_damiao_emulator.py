"""The emulator under the damiao-motor client, and the traps of the real motor."""

import pytest
from damiao_motor import DaMiaoMotor

from witnesses import ELBOW, CanDesk, can_vectors

MASTER_ID, TIMEOUT, MODE, PMAX, BIT_RATE = 0x12, 9, 10, 21, 35


@pytest.fixture
def desk(arm):
    return CanDesk(arm, "damiao")


@pytest.fixture
def motor(desk):
    """Without the client's controller, whose thread would run on the wall clock."""
    return DaMiaoMotor(ELBOW, MASTER_ID, desk.bus, motor_type="4310")


def listen(desk, motor, within_s=0.002):
    for message in (messages := desk.heard(within_s)):
        motor.process_feedback_frame(bytes(message.data), message.arbitration_id)
    return messages


def state_after(desk, motor, seconds=0):
    desk.heard(seconds + 0.002)
    motor.request_motor_feedback()
    assert listen(desk, motor)
    return motor.get_states()


def read(desk, motor, register):
    motor.request_register_reading(register)
    listen(desk, motor)
    return motor.get_register(register)


def pull_to(motor, position):
    """The client's own `send_cmd_mit` would enable it first."""
    motor.send_raw(motor.encode_cmd_msg(position, 0, 0, kp=10, kd=0.5))


@pytest.mark.parametrize("family", ["damiao", "damiao_fd"])
def test_the_client_reads_enables_and_moves_the_motor(arm, family):
    desk = CanDesk(arm, family)
    motor = DaMiaoMotor(ELBOW, MASTER_ID, desk.bus, motor_type="4310")
    assert [read(desk, motor, r) for r in (7, 8, 10, 21, 22, 23)] == [0x12, 2, 1, 12.5, 30, 10]
    motor.enable()
    motor.send_cmd_mit(-0.8, stiffness=10, damping=0.5, feedforward_torque=0.3)
    state = state_after(desk, motor, 0.04)
    assert state["vel"] == pytest.approx(desk.truth()[1], abs=0.3) and state["vel"] < -3
    desk.load(1)
    state = state_after(desk, motor, 3)
    assert desk.truth() == pytest.approx((-0.8 + 1.3 / 10, 0, -1), abs=0.02)
    assert (state["pos"], state["torq"]) == pytest.approx(desk.truth()[::2], abs=0.02)
    assert (state["status"], state["t_rotor"]) == ("ENABLED", 30)


def test_captured_requests_get_the_captured_replies(arm):
    desk = CanDesk(arm, "damiao_fd")
    frames = {name: (can_id, data) for name, can_id, data, *_ in can_vectors("damiao", 34)}
    for request, reply in (
        ("save", "capture_save"),
        *((f"capture_{name}",) * 2 for name in ("read_master_id", "write_motor_id")),
        ("capture_write_master_id",) * 2,
    ):
        (message,) = desk.send(*frames[request])
        assert (message.arbitration_id, message.data) == frames[f"{reply}_reply"]
        assert message.is_fd and message.bitrate_switch
        desk.wait(0.03)


def test_the_coding_ranges_are_settings(desk, motor):
    motor.write_register(PMAX, 25)
    motor.enable()
    pull_to(motor, 0.4)
    assert state_after(desk, motor, 2)["pos"] == pytest.approx(0.4, abs=0.01)
    assert desk.angle == pytest.approx(0.8, abs=0.01)


def test_a_command_at_the_top_of_its_ranges_enables_the_motor(desk, motor):
    motor.send_cmd_mit(12.5, 30, 500, 5, 9.987)
    assert state_after(desk, motor)["status"] == "ENABLED"


def test_parameter_replies_and_feedback_share_an_identifier(desk, motor):
    motor.request_register_reading(MODE)
    motor.request_motor_feedback()
    assert [message.arbitration_id for message in desk.heard()] == [MASTER_ID] * 2


def test_clearing_a_fault_also_disables(desk, motor):
    motor.enable()
    assert state_after(desk, motor)["status"] == "ENABLED"
    motor.clear_error()
    assert (state_after(desk, motor)["status"], desk.elbow.running) == ("DISABLED", False)


def test_a_motor_set_above_one_megabit_is_not_heard_by_a_classic_interface(desk, motor):
    motor.write_register(BIT_RATE, 9)
    assert len(desk.heard()) == 1  # that write is still answered at the old rate
    motor.enable()
    assert (desk.heard(), desk.elbow.running) == ([], True)


def test_a_timeout_latches_and_only_commands_put_it_off(desk, motor):
    motor.set_can_timeout(100)
    desk.wait(0.3)
    motor.enable()
    desk.wait(0.09)
    pull_to(motor, 0)
    assert state_after(desk, motor, 0.09)["status"] == "ENABLED"
    assert state_after(desk, motor, 0.02)["status"] == "LOST_COMM"
    motor.disable()
    motor.enable()
    assert state_after(desk, motor)["status"] == "LOST_COMM"
    motor.clear_error()
    motor.enable()
    assert state_after(desk, motor)["status"] == "ENABLED"


def test_a_command_to_a_disabled_motor_is_answered_and_forgotten(desk, motor):
    pull_to(motor, 1)
    assert len(desk.heard()) == 1
    motor.enable()
    assert state_after(desk, motor, 0.5)["pos"] == pytest.approx(0, abs=0.005)


def test_a_change_of_mode_drops_the_command_and_later_ones_are_ignored(desk, motor):
    motor.enable()
    pull_to(motor, 1)
    desk.heard(0.01)
    assert desk.truth()[2] > 1
    motor.write_register(MODE, 3)
    pull_to(motor, 1)
    assert (len(desk.heard(0.01)), desk.truth()[2]) == (2, 0)


def test_setting_zero_also_zeroes_the_target(desk, motor):
    motor.enable()
    pull_to(motor, 0.5)
    desk.load(1)
    desk.wait(2)
    motor.set_zero_position()
    assert state_after(desk, motor, 2)["pos"] == pytest.approx(0.1, abs=0.01)
    assert desk.angle == pytest.approx(0.7, abs=0.01)


def test_only_a_disabled_motor_saves_and_it_is_deaf_meanwhile(desk, motor):
    motor.write_register(TIMEOUT, 8000)
    motor.enable()
    desk.heard()
    motor.store_parameters()
    assert desk.heard() == []
    motor.disable()
    motor.store_parameters()
    motor.request_motor_feedback()
    assert [len(message.data) for message in desk.heard(0.03)] == [8, 4]
    motor.write_register(TIMEOUT, 1)
    desk.wait(0.002)
    desk.inject("reboot:elbow", 0.5)
    assert read(desk, motor, TIMEOUT) == 8000


@pytest.mark.parametrize(
    ("request_hex", "reply_hex"),
    [
        ("5509d2040000", "5509d2040000"),  # a timeout of 1234
        ("550a09000000", "550a01000000"),  # no such mode: the old one
        ("550200004842", "55020000c842"),  # 50 C is too low: still 100
        ("550d78563412", "550d00000000"),  # read-only
        ("556401000000", "556400000000"),  # no such register
        ("332500000000", "332500000000"),
        ("330e00000000", "330e35303137"),  # a DM4310's firmware, "5017"
    ],
)
def test_parameters_are_answered_as_real_motors_answered_them(desk, request_hex, reply_hex):
    """As in enactic/openarm_can 18e5410, test/cli/damiao_behavior.md."""
    (reply,) = desk.send(0x7FF, bytes.fromhex(f"0200{request_hex}"))
    assert reply.data.hex() == f"0200{reply_hex}"

"""The traps of the real motor. CubeMars clients reach for real interfaces, so a Damiao client,
whose commands have the same layout, drives the emulator.
"""

import pytest
from damiao_motor import DaMiaoMotor

from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.runtime.errors import RefusedError

from families import light_arm
from witnesses import ELBOW, CanDesk, can_vectors


@pytest.fixture
def desk(arm):
    return CanDesk(arm, "cubemars")


def client(desk, max_torque_nm=12):
    ranges = {"v_min": -76, "v_max": 76, "t_min": -max_torque_nm, "t_max": max_torque_nm}
    return DaMiaoMotor(ELBOW, ELBOW, desk.bus, motor_type="4310", **ranges)


@pytest.fixture
def motor(desk):
    return client(desk)


def replies(desk):
    return [message for message in desk.heard() if not message.is_extended_id]


def test_a_client_enables_moves_and_reads_the_motor(desk, motor):
    motor.enable()
    desk.load(1)
    for _ in range(2):
        desk.heard(2)
        motor.send_cmd_mit(0.6, stiffness=10, damping=0.5, feedforward_torque=-0.3)
    (reply,) = replies(desk)
    state = motor.decode_sensor_feedback(reply.data)
    assert desk.truth() == pytest.approx((0.6 + 0.7 / 10, 0, -1), abs=0.02)
    assert (state["pos"], state["torq"]) == pytest.approx(desk.truth()[::2], abs=0.02)
    assert (reply.arbitration_id, *reply.data[6:]) == (ELBOW, 30 + 40, 0)


def test_older_firmware_replies_with_six_bytes_on_identifier_zero(desk, motor):
    desk.elbow.reply_bytes, desk.elbow.replies_on_own_id = 6, False
    motor.disable()
    assert [(m.arbitration_id, len(m.data), m.data[0]) for m in replies(desk)] == [(0, 6, ELBOW)]


def test_a_v3_command_is_another_protocol(desk, motor):
    motor.enable()
    desk.heard()
    _, can_id, data, *_ = next(v for v in can_vectors("mit-cubemars", 26) if v[0].startswith("v3"))
    assert (desk.send(can_id & ~0xFF | ELBOW, data), desk.truth()[2]) == ([], 0)


def test_a_v3_status_frame_makes_the_driver_refuse(arm):
    *_, (_, can_id, data, _, _) = can_vectors("mit-cubemars", 26)
    with light_arm(arm, "cubemars").session() as session:
        wire = session.rig.devices.wires["can"]
        wire.nodes.remove(session.rig.devices.emulators["elbow"])
        wire.node_send(CanFrame(1 << 31 | can_id & ~0xFF | ELBOW, data))
        session.run(0.5)
        with pytest.raises(RefusedError, match=r"elbow .* V3 driver"):
            session.order("arm")


def test_a_client_with_another_revisions_range_gets_another_torque_and_cannot_tell(desk):
    motor = client(desk, max_torque_nm=18)
    motor.enable()
    for _ in range(2):
        desk.heard(0.005)
        motor.send_cmd_mit(feedforward_torque=1.5)
    told = motor.decode_sensor_feedback(replies(desk)[0].data)["torq"]
    assert (told, desk.truth()[2]) == pytest.approx((1.5, 1), abs=0.05)


@pytest.mark.parametrize(("stores_while_off", "replayed_nm"), [(False, 1), (True, 0)])
def test_enabling_replays_the_last_command(desk, motor, stores_while_off, replayed_nm):
    desk.elbow.stores_while_off = stores_while_off
    motor.enable()
    motor.send_cmd_mit(feedforward_torque=1)
    motor.disable()
    motor.set_zero_command()
    motor.enable()
    desk.wait(0.01)
    assert desk.truth()[2] == pytest.approx(replayed_nm, abs=0.01)


def test_it_holds_its_last_command_however_long_the_host_is_silent(desk, motor):
    motor.enable()
    motor.send_cmd_mit(0, stiffness=10, damping=0.5)
    desk.load(1)
    desk.wait(20)
    assert desk.truth() == pytest.approx((0.1, 0, -1), abs=0.01)


def test_no_reply_says_whether_it_is_enabled(desk, motor):
    motor.enable()
    motor.disable()
    on, off = (motor.decode_sensor_feedback(message.data) for message in replies(desk))
    for key in "can_id", "status_code", "t_mos", "t_rotor":
        assert on[key] == off[key]


def test_damiaos_frame_to_clear_a_fault_is_full_torque_here(desk, motor):
    motor.enable()
    motor.clear_error()
    desk.wait(0.005)
    assert desk.truth()[2] == pytest.approx(12)

"""Changing ids, held to the golden frames and the makers' SDKs."""

import dynamixel_sdk
import moteus
import pytest
import scservo_sdk
from odrive_can.utils import get_dbc

from reflexarc.firmware_bridge.feetech.scan import FAMILY as FEETECH
from reflexarc.firmware_bridge.scan.renumber import set_id
from reflexarc.firmware_bridge.scan.survey import searches_of
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.runtime.errors import DeviceError, InputError, RefusedError
from reflexarc.runtime.files.robot import load_robot

from families import SERVOS, each, light_arm
from scanning import Workshop, access_to
from support import golden, restart, until_holding
from witnesses import sdk_port

SETTABLE = "robstride", "cybergear", "damiao", "odrive_0.6", "moteus", *SERVOS
WRONG_ID = {"joints.elbow.id": 9}


def tapped(shop):
    """The CAN frames that are sent from now on."""
    wire, sent = shop.rig.devices.wires["can"], []
    send = wire.host_send
    wire.host_send = lambda frame: (send(frame), sent.append(can_frame.split(frame)[:2]))
    return sent


def vector(family, name):
    (found,) = [v for v in golden(family)["vectors"] if v["name"] == name]
    flags = (
        can_frame.EXTENDED * found["flags"]["extended"] | can_frame.REMOTE * found["flags"]["rtr"]
    )
    return int(found["arbitration_id"], 16) | flags, bytes.fromhex(found["data"])


@each(*SETTABLE)
def test_a_wrong_id_is_named_and_its_fix_outlasts_a_power_cut(arm, family):
    shop = Workshop(arm, family, WRONG_ID)
    (difference,) = shop.differences()
    assert (difference.kind, difference.names, difference.found_id) == ("wrong_id", ["elbow"], 9)
    assert difference.text.endswith("add --set-id 9=elbow")
    change = shop.set_id("elbow")
    assert (change.old_id, change.new_id) == (9, 2)
    shop.inject("power:elbow@0+0.01", 0.6)
    assert (shop.emulators["elbow"].id, shop.emulators["elbow"].running) == (2, False)
    assert shop.rig.outcome()["violations"] == []


@each(*SETTABLE)
def test_a_motor_that_is_on_keeps_its_id(arm, family):
    shop = Workshop(arm, family, WRONG_ID)
    motor = shop.emulators["elbow"]
    motor.running = True
    if family in SERVOS:
        motor[40 if family == "feetech" else 64] = 1
    elif family == "moteus":
        motor.mode = 10
    with pytest.raises(RefusedError, match="is on"):
        shop.set_id("elbow")
    assert (motor.id, motor.running) == (9, True)


@pytest.mark.parametrize(
    ("family", "arguments", "error", "words"),
    [
        ("robstride", (1, 9), RefusedError, "id 1 is taken"),
        ("feetech", (1, 9), RefusedError, "id 1 is taken"),
        ("robstride", (5, 4), RefusedError, "nothing answers on id 4, only id 1, id 9"),
        ("robstride", (128, 9), InputError, "Use 1 to 127"),
        ("damiao", (16, 9), InputError, "Use 1 to 15"),
        ("dynamixel", (2, 9, 250_000), InputError, "has no baud rate 250000"),
        ("odrive_0.5", ("elbow",), RefusedError, "with odrivetool"),
        ("cubemars", ("elbow",), RefusedError, "Use CubeMars's tool"),
        ("bridge", ("elbow",), RefusedError, "its channels"),
    ],
)
def test_a_change_that_cannot_be_right_is_refused(arm, family, arguments, error, words):
    with pytest.raises(error, match=words):
        Workshop(arm, family, WRONG_ID).set_id(*arguments)


def test_a_change_that_the_servo_ignores_is_reported_and_leaves_it_locked(arm):
    shop = Workshop(arm, "feetech", WRONG_ID)
    servo = shop.emulators["elbow"]
    write = servo._write
    servo._write = lambda address, *rest: address == 5 or write(address, *rest)
    with pytest.raises(DeviceError, match="did not confirm"):
        shop.set_id("elbow")
    assert (servo.id, servo[55]) == (9, 1)


@each(*SERVOS)
def test_the_makers_sdk_finds_a_new_servo_at_its_joints_id_and_rate(arm, family):
    shop = Workshop(arm, family)
    servo, id_at = shop.emulators["elbow"], {"feetech": 5, "dynamixel": 7}[family]
    for table in servo.table, servo.stored:  # the shoulder's id, at another rate
        table[id_at : id_at + 2] = 1, 1
    change = shop.set_id("elbow")
    assert (change.old_id, change.old_baud) == (
        1,
        {"feetech": 500_000, "dynamixel": 57_600}[family],
    )
    shop.inject("power:elbow@0+0.01", 0.6)
    shop.wire, shop.clock = shop.rig.devices.wires["can"], shop.rig.clock
    if family == "feetech":
        sdk = scservo_sdk.sms_sts(sdk_port(scservo_sdk.PortHandler, shop))
        assert sdk.ping(2) == (2825, 0, 0)
        assert sdk.read1ByteTxRx(2, scservo_sdk.SMS_STS_BAUD_RATE)[0] == scservo_sdk.SMS_STS_1M
    else:
        port = sdk_port(dynamixel_sdk.PortHandler, shop)
        assert dynamixel_sdk.PacketHandler(2.0).ping(port, 2) == (1030, 0, 0)
    assert shop.differences() == []


def test_feetech_frames_are_the_golden_ones():
    requests = {
        e["name"]: bytes.fromhex(e["request"]["hex"]) for e in golden("feetech")["exchanges"]
    }
    assert FEETECH.write(1, FEETECH.lock_at, 0) == requests["unlock_eeprom"]
    assert FEETECH.write(254, FEETECH.id_at, 1) == requests["broadcast_set_id"]


def test_damiao_frames_are_the_captured_ones(arm):
    sent = tapped(shop := Workshop(arm, "damiao"))
    shop.set_id(10, 1)
    shop.set_id(1, 10)
    assert {vector("damiao", "capture_write_motor_id"), vector("damiao", "save")} <= {*sent}


@each("robstride", "cybergear")
def test_robstride_frames_are_the_golden_ones_and_none_is_a_save(arm, family):
    sent = tapped(shop := Workshop(arm, family, {"joints.elbow.id": 127}))
    shop.set_id(5, 127)
    can_id, zeros = vector("robstride", "set_id")
    data = bytes([family == "cybergear"]) + zeros[1:]
    assert {vector("robstride", "el05_ping"), (can_id | 0xFD00, data)} <= {*sent}
    assert {can_id >> 24 & 0x1F for can_id, _ in sent} == {0, 7, 17, 18}


def test_an_odrive_from_its_box_gets_an_id_by_the_makers_frames(arm):
    shop = Workshop(arm, "odrive_0.6")
    drive, sent = shop.emulators["elbow"], tapped(shop)
    drive.id, drive.stored_id, drive.serial = 63, 63, 0x3461355B3432
    shop.set_id(3)
    names = "v06_discover", "v06_assign_address", "v06_save_and_reboot"
    assert {vector("odrive", name) for name in names} <= {*sent}
    assert drive._reading(6) == vector("odrive", "v06_address")[1]
    decoded = get_dbc("odrive-cansimple-0.6.10").decode_message("Axis0_Address", drive._reading(6))
    assert decoded == {"Node_ID": 3, "Serial_Number": drive.serial}


def test_moteus_frames_are_those_of_its_makers_client(arm):
    sent = tapped(shop := Workshop(arm, "moteus", WRONG_ID))
    shop.set_id("elbow")
    client = moteus.Controller(9)
    commands = (
        client.make_custom_query({moteus.Register.FIRMWARE_VERSION: moteus.INT32}),
        client.make_diagnostic_write(b"conf "),
        client.make_diagnostic_read(5),
    )
    assert {(can_frame.EXTENDED | 0x8009, command.data) for command in commands} <= {*sent}
    assert max(len(data) for _, data in sent) == 8


@each("robstride", "feetech")
def test_a_mended_robot_arms(arm, family):
    session = light_arm(arm, family).edit(WRONG_ID | {"safety.ramp_rad_s": 20}).session()
    searches = searches_of(load_robot(arm.edit({"joints.elbow.id": 2}).robot))
    set_id("can", searches["can"], access_to(session.rig), "elbow", old_id=9)
    restart(session, arm)
    session.loop.on_event.append(session._tell_monitor)
    until_holding(session)
    assert session.rig.outcome()["violations"] == []


def test_a_moteus_that_was_left_on_the_armed_prefix_is_not_saved_there(arm):
    shop = Workshop(arm, "moteus", WRONG_ID)
    shop.emulators["elbow"].console.values["can.prefix"] = 0xA5
    with pytest.raises(RefusedError, match="on the CAN prefix 0xa5"):
        shop.set_id("elbow")

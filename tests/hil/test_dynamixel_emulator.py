"""The emulator under ROBOTIS's SDK and rustypot, and the traps of the real servo."""

import math
import struct
from functools import partial

import dynamixel_sdk
import pytest
import rustypot

from families import light_arm
from support import emulated_hardware, eventually, golden
from witnesses import ELBOW, Desk, sdk_port

RETURN_DELAY, DRIVE_MODE, MODE, OFFSET, TORQUE, HARDWARE_ERROR = 9, 10, 11, 20, 64, 70
P_GAIN, WATCHDOG, GOAL_PWM, PROFILE, GOAL, STATE, POSITION = 84, 98, 100, 112, 116, 126, 132
OK = 0, 0  # the SDK's result, and the servo's error


class Sdk:
    """The SDK's packet handler, with its port filled in."""

    def __init__(self, desk):
        self.port = sdk_port(dynamixel_sdk.PortHandler, desk)
        self.packets = dynamixel_sdk.PacketHandler(2.0)

    def __getattr__(self, name):
        return partial(getattr(self.packets, name), self.port)

    def group(self, kind, *block):
        return kind(self.port, self.packets, *block)

    def hold(self, goal, servo=ELBOW):
        assert self.write4ByteTxRx(servo, GOAL, goal) == self.write1ByteTxRx(servo, TORQUE, 1) == OK

    def send_goals(self, goals):
        group = self.group(dynamixel_sdk.GroupSyncWrite, GOAL, 4)
        for servo, goal in goals.items():
            group.addParam(servo, list(struct.pack("<i", goal)))
        assert group.txPacket() == 0

    def positions(self, ids, fast=False):
        group = self.group(dynamixel_sdk.GroupSyncRead, POSITION, 4)
        for servo in ids:
            group.addParam(servo)
        assert (group.fastSyncRead if fast else group.txRxPacket)() == 0
        return [group.getData(servo, POSITION, 4) for servo in ids]


@pytest.fixture
def desk(arm):
    return Desk(arm, "dynamixel")


@pytest.fixture
def sdk(desk):
    return Sdk(desk)


@pytest.mark.parametrize("fast", [False, True])
def test_the_sdk_finds_moves_and_reads_the_servos(desk, sdk, fast):
    assert sdk.ping(ELBOW) == (1030, *OK)
    sdk.hold(800, servo=1)
    sdk.hold(2048)
    sdk.send_goals({1: 1000, ELBOW: 2500})
    desk.wait(1.5)
    assert desk.ticks == pytest.approx(2500, abs=1)
    assert desk.rig.twin.qpos[0] - 0.4 == pytest.approx(-1048 * math.tau / 4096, abs=0.002)
    assert sdk.positions([ELBOW, 1], fast) == pytest.approx([2500, 1000], abs=1)


def test_a_broadcast_ping_finds_every_servo(sdk):
    sdk.write1ByteTxRx(ELBOW, 7, 40)
    assert sdk.broadcastPing() == ({1: [1030, 48], 40: [1030, 48]}, 0)


def test_bulk_writes_and_reads_reach_a_register_of_each_servo(desk, sdk):
    sdk.hold(2048)
    write, read = sdk.group(dynamixel_sdk.GroupBulkWrite), sdk.group(dynamixel_sdk.GroupBulkRead)
    write.addParam(1, 65, 1, [1])
    write.addParam(ELBOW, GOAL, 4, [0, 9, 0, 0])
    write.txPacket()
    desk.wait(1)
    blocks = (ELBOW, 144, 2), (1, 65, 1)
    for block in blocks:
        read.addParam(*block)
    assert read.txRxPacket() == 0
    assert ([read.getData(*block) for block in blocks], round(desk.ticks)) == ([120, 1], 0x900)


def test_rustypot_moves_the_twin_through_a_pty(arm):
    with emulated_hardware(light_arm(arm, "dynamixel")) as rig:
        bus = rustypot.Xl430PyController(rig.robot.buses["can"].port, 1_000_000, 20)
        bus.sync_write_raw_data([1, ELBOW], GOAL, [[0, 3, 0, 0], [0, 9, 0, 0]])
        bus.sync_write_torque_enable([1, ELBOW], [True, True])
        true_angles = pytest.approx([0.4 - 5 * math.tau / 16, -math.tau / 16], abs=0.02)
        eventually(lambda: rig.pose.tolist() == true_angles, 8)
        bus.write_raw_data(1, 108, [0xFF, 0xFF, 0xFD, 0])  # unlike the SDK, it stuffs this
        for fast in False, True:
            bus.set_fast_sync_read(fast)
            read = bus.sync_read_raw_data([1, ELBOW], 108, 4)
            assert list(map(bytes, read)) == [b"\xff\xff\xfd\0", bytes(4)]


@pytest.mark.parametrize(
    "names",
    [
        ["reg_write", "action", "clear_multi_turn", "homing_offset_negative", "reboot"],
        ["torque_on", "error_access_eeprom_with_torque_on", "error_on_read_without_data"],
        ["error_data_range", "error_data_length", "error_data_limit", "factory_reset_keep_id"],
        ["watchdog_100ms", "torque_on", None, "watchdog_tripped", "watchdog_clear"],
        ["drive_fault", "alert_on_write", "hardware_error_overload", "broadcast_torque_off"],
    ],
)
def test_golden_requests_get_the_golden_replies(desk, sdk, names):
    exchanges = {exchange["name"]: exchange for exchange in golden("dynamixel")["exchanges"]}
    for name in names:
        if name is None:
            desk.wait(0.11)
        elif name == "drive_fault":
            desk.inject("drive_fault:shoulder")
        else:
            sdk.port.ser.write(bytes.fromhex(exchanges[name]["request"]["hex"]))
            desk.wait(0.002)
            expected = "".join(reply["hex"] for reply in exchanges[name]["replies"])
            assert sdk.port.ser.read(99) == bytes.fromhex(expected), name


@pytest.mark.parametrize(("option", "id_afterwards"), [(0x01, ELBOW), (0xFF, 1)])
def test_a_factory_reset_forgets_what_was_stored(desk, sdk, option, id_afterwards):
    sdk.write1ByteTxRx(ELBOW, RETURN_DELAY, 0)
    assert sdk.factoryReset(ELBOW, option) == OK
    desk.wait(1)
    assert (desk.elbow.id, desk.elbow[RETURN_DELAY]) == (id_afterwards, 250)


def test_a_reply_is_stuffed_now_and_then_while_it_moves_backwards(desk, sdk):
    sdk.hold(0x810)
    desk.wait(1)
    lengths = set()
    for goal in range(0x810, 0x7E0, -1):
        sdk.send_goals({ELBOW: goal})
        desk.wait(0.004)
        sdk.port.ser.heard = b""
        data, *outcome = sdk.readTxRx(ELBOW, STATE, 10)
        _, speed, position = struct.unpack("<hii", bytes(data))
        assert (position, *outcome) == (pytest.approx(desk.ticks, abs=2), *OK)
        assert speed * 0.02398 == pytest.approx(desk.truth()[1], abs=0.1)
        lengths.add(len(sdk.port.ser.heard))
    assert lengths == {21, 22}


def test_what_the_sdk_fails_to_stuff_arrives_a_byte_short(sdk):
    assert sdk.writeTxRx(ELBOW, PROFILE, 4, [0xFF, 0xFF, 0xFD, 0xFD]) == (0, 5)


@pytest.mark.parametrize(("fast", "bytes_of_the_first"), [(False, 15), (True, 16)])
def test_a_silent_servo_silences_those_after_it(sdk, fast, bytes_of_the_first):
    group = sdk.group(dynamixel_sdk.GroupSyncRead, POSITION, 4)
    for servo in 1, 7, ELBOW:
        group.addParam(servo)
    assert (group.fastSyncRead if fast else group.txRxPacket)() != 0
    assert len(sdk.port.ser.heard) == bytes_of_the_first


def test_a_tripped_watchdog_holds_and_refuses_goals_until_it_is_cleared(desk, sdk):
    sdk.write1ByteTxRx(ELBOW, WATCHDOG, 5)
    desk.wait(0.3)  # it counts only while the torque is on
    sdk.hold(2048)
    for _ in range(4):  # and a read feeds it
        desk.wait(0.09)
        assert sdk.read1ByteTxRx(ELBOW, WATCHDOG) == (5, *OK)
    desk.wait(0.11)
    sdk.send_goals({ELBOW: 2500})
    assert sdk.write4ByteTxRx(ELBOW, GOAL, 2500) == (0, 4)
    desk.load(0.1)
    desk.wait(1)
    assert (desk.ticks, desk.truth()[2]) == (pytest.approx(2048, abs=9), pytest.approx(-0.1, 0.1))
    assert sdk.write1ByteTxRx(ELBOW, WATCHDOG, 0) == sdk.write4ByteTxRx(ELBOW, GOAL, 2500) == OK
    desk.wait(1)
    assert desk.ticks == pytest.approx(2500, abs=9)


def test_a_change_of_mode_resets_gains_profiles_and_the_ceiling(sdk):
    registers = 80, P_GAIN, GOAL_PWM, PROFILE
    before = [sdk.read2ByteTxRx(ELBOW, register)[0] for register in registers]
    for register in registers:
        size = 4 if register == PROFILE else 2
        assert sdk.writeTxRx(ELBOW, register, size, [77, 0, 0, 0][:size]) == OK
    sdk.write1ByteTxRx(ELBOW, MODE, 4)
    assert [sdk.read2ByteTxRx(ELBOW, register)[0] for register in registers] == before


def test_as_it_leaves_the_factory_it_waits_half_a_millisecond_to_reply(desk, sdk):
    def ping_ns():
        start_ns = desk.clock.now_ns()
        sdk.ping(ELBOW)
        return desk.clock.now_ns() - start_ns

    slow_ns = ping_ns()
    sdk.write1ByteTxRx(ELBOW, RETURN_DELAY, 0)
    assert slow_ns - ping_ns() == 500_000


def test_an_alert_comes_with_valid_data_and_only_a_reboot_ends_it(desk, sdk):
    sdk.hold(2048)
    desk.inject("drive_fault:elbow")
    assert sdk.read4ByteTxRx(ELBOW, POSITION) == (pytest.approx(2048, abs=1), 0, 0x80)
    sdk.write1ByteTxRx(ELBOW, TORQUE, 1)
    assert sdk.read1ByteTxRx(ELBOW, TORQUE) == (0, 0, 0x80)
    sdk.reboot(ELBOW)
    desk.wait(1)
    sdk.hold(2048)
    assert (sdk.read1ByteTxRx(ELBOW, HARDWARE_ERROR), desk.elbow.running) == ((0, *OK), True)


@pytest.mark.parametrize(("drive_mode", "reached"), [(0, 2048), (0x08, 2300)])
def test_a_goal_switches_the_torque_on_only_in_that_drive_mode(desk, sdk, drive_mode, reached):
    sdk.write1ByteTxRx(ELBOW, DRIVE_MODE, drive_mode)
    sdk.send_goals({ELBOW: 2300})
    desk.wait(1)
    assert desk.ticks == pytest.approx(reached, abs=1)


@pytest.mark.parametrize(
    ("mode", "offset", "added"), [(3, -900, -900), (3, 1100, 0), (4, 1100, 1100)]
)
def test_the_homing_offset_is_added_unless_too_large_for_one_turn(sdk, mode, offset, added):
    sdk.write1ByteTxRx(ELBOW, MODE, mode)
    sdk.writeTxRx(ELBOW, OFFSET, 4, list(struct.pack("<i", offset)))
    assert sdk.positions([ELBOW]) == pytest.approx([2048 + added], abs=1)


def test_with_many_turns_a_goal_may_be_negative(desk, sdk):
    sdk.write1ByteTxRx(ELBOW, MODE, 4)
    sdk.writeTxRx(ELBOW, OFFSET, 4, list(struct.pack("<i", -2048)))
    sdk.hold(-300)
    desk.wait(1)
    assert desk.ticks == pytest.approx(2048 - 300, abs=1)

"""The emulator under Feetech's SDK and rustypot, and the traps of the real servo."""

import math

import pytest
import rustypot
import scservo_sdk

from families import light_arm
from support import emulated_hardware, eventually, golden
from witnesses import ELBOW, Desk, sdk_port

PHASE, P_GAIN, OFFSET, TORQUE, GOAL, TORQUE_LIMIT = 18, 21, 31, 40, 42, 48
OK = 0, 0  # the SDK's result, and the servo's status


@pytest.fixture
def desk(arm):
    return Desk(arm, "feetech", {"defaults.*.emulator.stored.acceleration_multiplier": 0})


@pytest.fixture
def sdk(desk):
    return scservo_sdk.sms_sts(sdk_port(scservo_sdk.PortHandler, desk))


def group_read(sdk, ids):
    group = scservo_sdk.GroupSyncRead(sdk, 56, 2)
    for servo in ids:
        group.addParam(servo)
    group.txRxPacket()
    return {i: group.getData(i, 56, 2) for i in ids if group.isAvailable(i, 56, 2)[0]}


def test_the_sdk_finds_moves_and_reads_the_servos(desk, sdk):
    assert sdk.ping(ELBOW) == (2825, *OK)
    assert sdk.ping(3)[1] == scservo_sdk.COMM_RX_TIMEOUT
    sdk.SyncWritePosEx(1, 1000, 0, 0)
    sdk.SyncWritePosEx(ELBOW, 2500, 0, 0)
    sdk.groupSyncWrite.txPacket()
    desk.wait(1)
    assert desk.ticks == pytest.approx(2500, abs=1)
    assert desk.rig.twin.qpos[0] - 0.4 == pytest.approx(-1048 * math.tau / 4096, abs=0.002)
    assert group_read(sdk, [ELBOW, 1]) == pytest.approx({1: 1000, ELBOW: 2500}, abs=1)
    assert sdk.readTxRx(ELBOW, 62, 2) == ([120, 30], *OK)


def test_rustypot_moves_the_twin_through_a_pty(arm):
    with emulated_hardware(light_arm(arm, "feetech")) as rig:
        bus = rustypot.Sts3215PyController(rig.robot.buses["can"].port, 1_000_000, 20)
        bus.sync_write_goal_position([1, ELBOW], [-1.9, 0.5])
        true_angles = pytest.approx([-1.9 + 0.4, -0.5], abs=0.02)
        eventually(lambda: rig.pose.tolist() == true_angles, 8)
        angles = pytest.approx([-1.9, 0.5], abs=0.02)
        eventually(lambda: bus.sync_read_present_position([1, ELBOW]) == angles, 8)


def test_golden_requests_without_data_in_their_reply_get_the_golden_reply(desk, sdk):
    port, count = sdk.portHandler.ser, 0
    for exchange in golden("feetech")["exchanges"]:
        replies = [reply["hex"] for reply in exchange["replies"]]
        if replies in ([], ["FF FF 01 02 00 FC"]) and exchange["name"] != "broadcast_set_id":
            port.write(bytes.fromhex(exchange["request"]["hex"]))
            desk.wait(0.002)
            assert port.read(99) == bytes.fromhex("".join(replies)), exchange["name"]
            count += 1
    assert count == 20


@pytest.mark.parametrize("in_a_group", [False, True])
def test_a_goal_switches_the_torque_on_even_just_after_it_was_switched_off(desk, sdk, in_a_group):
    assert sdk.write1ByteTxRx(ELBOW, TORQUE, 0) == OK
    if in_a_group:
        sdk.syncWriteTxOnly(GOAL, 2, [ELBOW, 0, 9], 3)
    else:
        sdk.write2ByteTxRx(ELBOW, GOAL, 0x900)
    desk.wait(1)
    assert (sdk.read1ByteTxRx(ELBOW, TORQUE)[0], round(desk.ticks)) == (1, 0x900)


def test_it_holds_its_last_goal_however_long_the_host_is_silent(desk, sdk):
    sdk.WritePosEx(ELBOW, 2048, 0, 0)
    desk.load(0.5)
    desk.wait(20)
    assert desk.truth()[2] == pytest.approx(-0.5, abs=0.01)
    assert desk.angle == pytest.approx(0.5 / (32 * 0.166 * 4.9), rel=0.02)


def test_negative_numbers_are_a_sign_and_a_magnitude(desk, sdk):
    assert sdk.write2ByteTxRx(ELBOW, OFFSET, sdk.scs_toscs(-709, 11)) == OK
    assert sdk.ReadPos(ELBOW)[0] == pytest.approx(2048 + 709, abs=1)
    sdk.WritePosEx(ELBOW, 1709, 0, 0)
    desk.wait(0.06)
    ticks_s = desk.truth()[1] * 4096 / math.tau
    assert sdk.ReadSpeed(ELBOW)[0] == pytest.approx(ticks_s, abs=100) and ticks_s < -1000
    desk.wait(1)
    assert desk.ticks == pytest.approx(1000, abs=1)
    desk.load(-0.49)
    desk.wait(1)
    assert sdk.scs_tohost(sdk.read2ByteTxRx(ELBOW, 60)[0], 10) == pytest.approx(-100, abs=8)


@pytest.mark.parametrize(
    ("acceleration", "multiplier", "ticks"), [(0, 1, 225), (0, 2, 450), (20, 0, 90), (0, 0, 1000)]
)
def test_an_acceleration_of_zero_leaves_the_factorys_limit(
    desk, sdk, acceleration, multiplier, ticks
):
    sdk.write1ByteTxRx(ELBOW, 86, multiplier)
    sdk.WritePosEx(ELBOW, 3048, 0, acceleration)
    desk.wait(0.33)  # the shaft lags its target by about 0.03 s
    assert desk.ticks - 2048 == pytest.approx(ticks, rel=0.12)
    desk.wait(1.5)
    assert desk.ticks == pytest.approx(3048, abs=1)


def test_an_echo_passes_for_a_reply_with_the_sdk(desk, sdk):
    desk.inject("echo")
    assert sdk.ReadPos(ELBOW) == (568, 0, 2)


@pytest.mark.parametrize(("lock", "gain_after_a_restart"), [(0, 16), (1, 32)])
def test_a_gain_is_stored_for_good_while_the_lock_is_open(desk, sdk, lock, gain_after_a_restart):
    (sdk.LockEprom if lock else sdk.unLockEprom)(ELBOW)
    sdk.write1ByteTxRx(ELBOW, P_GAIN, 16)
    assert sdk.read1ByteTxRx(ELBOW, P_GAIN)[0] == 16
    desk.inject("reboot:elbow", 2)
    assert sdk.read1ByteTxRx(ELBOW, P_GAIN)[0] == gain_after_a_restart
    assert desk.elbow.stored_writes == 1 - lock


def test_the_phase_sets_the_unit_of_speed(desk, sdk):
    desk.load(1)
    desk.wait(0.2)
    ticks_s = desk.truth()[1] * 4096 / math.tau
    for phase, unit in (0x04, 1), (0, 50):
        sdk.write1ByteTxRx(ELBOW, PHASE, phase)
        assert sdk.ReadSpeed(ELBOW)[0] * unit == pytest.approx(ticks_s, rel=0.1)


@pytest.mark.parametrize(("phase", "reached"), [(0x08, 2300), (0, 2048)])
def test_the_phase_says_whether_speed_zero_is_full_speed_or_a_stop(desk, sdk, phase, reached):
    sdk.write1ByteTxRx(ELBOW, PHASE, phase)
    sdk.WritePosEx(ELBOW, 2300, 0, 0)
    desk.wait(1)
    assert desk.ticks == pytest.approx(reached, abs=1)


@pytest.mark.parametrize(("phase", "reading"), [(0x10, -951), (0, 4096 - 951)])
def test_the_phase_says_whether_the_position_wraps(desk, sdk, phase, reading):
    sdk.WritePosEx(1, 1049, 0, 0)
    desk.wait(1)
    sdk.write1ByteTxRx(1, TORQUE, 0)
    sdk.write1ByteTxRx(1, PHASE, phase)
    sdk.write2ByteTxRx(1, OFFSET, 2000)
    assert sdk.ReadPos(1)[0] == pytest.approx(reading, abs=1)


def test_a_goal_beyond_its_limits_is_clamped_and_nothing_shows_it(desk, sdk):
    sdk.write2ByteTxRx(ELBOW, 11, 2200)
    assert sdk.WritePosEx(ELBOW, 3000, 0, 0) == OK
    desk.wait(1)
    assert (round(desk.ticks), sdk.read2ByteTxRx(ELBOW, GOAL)[0]) == (2200, 3000)


def test_an_overloaded_servo_sags_and_goes_on_answering(desk, sdk):
    sdk.WritePosEx(ELBOW, 2048, 0, 0)
    desk.load(4.4)
    statuses = []
    for _ in range(24):
        desk.wait(0.1)
        statuses.append(sdk.ReadPos(ELBOW)[1:])
    assert (statuses[18], statuses[-1]) == (OK, (0, 0x20))
    assert desk.truth()[2] == pytest.approx(-0.2 * 4.9, abs=0.01)


@pytest.mark.parametrize(("waits", "answering"), [(True, {1}), (False, {1, ELBOW})])
def test_a_servo_may_or_may_not_answer_after_a_missing_one(desk, sdk, waits, answering):
    desk.elbow.waits_for_its_turn = waits
    assert group_read(sdk, [1, 7, ELBOW]).keys() == answering


def test_two_servos_with_one_id_spoil_the_replies(desk, sdk):
    sdk.write1ByteTxRx(ELBOW, 5, 1)
    sdk.ReadPos(1)
    assert desk.wire.collisions == 1

"""The emulator under the maker's own SDK, so that it is not only our driver that it agrees with."""

import math

import pytest
from robstride_dynamics import Motor, ParameterType, RobstrideBus

from reflexarc.hil.wire.virtual_ports import VirtualCanBus
from reflexarc.runtime.clock import to_ns

from support import bare_rig


@pytest.fixture
def sdk_on_rig(arm):
    rig = bare_rig(arm)
    clock = rig.clock
    sdk = RobstrideBus("unused", {"shoulder": Motor(1, "rs-02")})
    with VirtualCanBus(rig.devices.wires["can"], clock) as sdk.channel_handler:
        yield sdk, rig, lambda seconds: clock.sleep_until(clock.now_ns() + to_ns(seconds))
    sdk.channel_handler = None


def test_the_sdk_finds_reads_and_moves_the_motor(sdk_on_rig):
    sdk, rig, wait = sdk_on_rig
    assert sdk.ping_by_id(1, timeout=0.1)[0] == 1
    start = sdk.read("shoulder", ParameterType.MECHANICAL_POSITION)
    assert start == pytest.approx(-1.5708 - 0.4 + math.tau, abs=1e-4)
    sdk.enable("shoulder")
    for _ in range(2):
        sdk.write_operation_frame("shoulder", start + 0.5, kp=200, kd=4)
        position, velocity, torque, temperature = sdk.read_operation_frame("shoulder")
        wait(8)
    rig.twin.sync()
    assert position - start == pytest.approx(rig.twin.qpos[0] + 1.5708, abs=0.005)
    assert torque == pytest.approx(200 * (start + 0.5 - position), abs=0.5)
    assert (torque > 1, velocity, temperature) == (True, pytest.approx(0, abs=0.05), 30)


def test_the_motors_own_timeout_switches_it_off(sdk_on_rig):
    sdk, rig, wait = sdk_on_rig
    motor = rig.devices.emulators["shoulder"]
    sdk.write("shoulder", ParameterType.CAN_TIMEOUT, 2000)
    sdk.enable("shoulder")
    wait(0.09)
    sdk.read("shoulder", ParameterType.VBUS)  # which does not restart the timer
    assert motor.running
    wait(0.02)
    assert not motor.running


def test_the_torque_cap_holds_whatever_is_asked(sdk_on_rig):
    sdk, rig, wait = sdk_on_rig
    sdk.write("shoulder", ParameterType.TORQUE_LIMIT, 2.0)
    sdk.enable("shoulder")
    sdk.write_operation_frame("shoulder", 0, kp=0, kd=0, torque=10)
    wait(0.02)
    rig.twin.sync()
    assert rig.twin.torque[0] == pytest.approx(2)


def test_the_version_reply_passes_for_feedback_from_the_end_of_the_range(sdk_on_rig):
    sdk, _, _ = sdk_on_rig
    sdk.transmit(4, sdk.host_id, 1, b"\0\xc4" + bytes(6))
    assert sdk.read_operation_frame("shoulder")[0] == pytest.approx(-12.49, abs=0.01)


def test_saving_is_answered_like_a_ping(sdk_on_rig):
    sdk, _, _ = sdk_on_rig
    sdk.transmit(22, sdk.host_id, 1, bytes(range(1, 9)))
    assert sdk.channel_handler.recv(0.01).arbitration_id == 0x1FE


@pytest.mark.parametrize(("version", "factor"), [((0, 2, 3, 5), 1.4167), ((0, 2, 3, 6), 1)])
def test_old_firmware_applies_its_gains_too_strongly(sdk_on_rig, version, factor):
    sdk, rig, wait = sdk_on_rig
    rig.devices.emulators["shoulder"].version = version
    target = sdk.read("shoulder", ParameterType.MECHANICAL_POSITION) + 1
    sdk.enable("shoulder")
    sdk.write_operation_frame("shoulder", target, kp=2, kd=0)
    wait(0.005)
    rig.twin.sync()
    assert rig.twin.torque[0] == pytest.approx(2 * factor, rel=0.01)


def test_feedback_wraps_and_the_position_parameter_does_not(sdk_on_rig):
    sdk, rig, _ = sdk_on_rig
    rig.devices.emulators["shoulder"].shaft.set_zero(13.019)
    sdk.write_operation_frame("shoulder", 0, kp=0, kd=0)
    assert sdk.read_operation_frame("shoulder")[0] == pytest.approx(-12.114, abs=0.01)
    unwrapped = sdk.read("shoulder", ParameterType.MECHANICAL_POSITION)
    assert unwrapped == pytest.approx(13.019, abs=0.001)

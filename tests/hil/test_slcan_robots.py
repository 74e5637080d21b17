"""Whole robots behind slcan adapters, judged by their emulated motors and their bodies."""

import contextlib
import signal
import subprocess
import time

import pytest

from reflexarc.hil.faults.spec import parse_fault
from reflexarc.hil.preflight.devices import wire_budget
from reflexarc.runtime.errors import InputError

import scanning
from families import CAN_FAMILIES, each, light_arm
from support import (
    PATIENT,
    emulated_hardware,
    eventually,
    fault_of,
    motors,
    served,
    until_holding,
)

USB, UART = "/dev/ttyACM0@115200", "/dev/ttyUSB0"
both_adapters = pytest.mark.parametrize("channel", [USB, UART])


def on_slcan(arm, family="cubemars", channel=USB):
    keys = {"buses.can.interface": "slcan", "buses.can.channel": channel}
    return light_arm(arm, family).edit(keys)


@each(*CAN_FAMILIES)
@pytest.mark.parametrize("channel", [USB, f"{UART}@1000000"])
def test_every_family_runs_and_is_switched_off_when_the_loop_dies(running, arm, family, channel):
    session = running(on_slcan(arm, family, channel).edit({"safety.stop": "damp"}))
    assert (session.mode, session.loop.tally.as_dict().get("lost_replies")) == ("running", None)
    assert session.rig.devices.adapter("can").is_open
    session.inject("kill")
    session.run(3)
    assert not any(motor.running for motor in motors(session))


def test_wire_goes_through_the_adapter(arm):
    with on_slcan(arm).session() as session:
        until_holding(session)
        session.rig.devices.adapter("can").is_open = False
        session.run(0.3)
        assert fault_of(session)[0] == "stale_joint"


@both_adapters
def test_an_adapter_that_was_unplugged_is_set_up_again(running, arm, channel):
    session = running(on_slcan(arm, "robstride", channel).edit({"safety.stop": "damp"}))
    session.inject("unplug+0.3")
    session.run(4)
    assert fault_of(session)[0] == "stale_joint"
    session.order("clear")
    until_holding(session)


@each(*CAN_FAMILIES)
@pytest.mark.parametrize("channel", [USB, f"{UART}@460800"])
def test_the_budget_has_the_time_of_the_serial_line(arm, family, channel):
    on_can = wire_budget(light_arm(arm, family).pipeline())
    arm.edit({"buses.can.interface": "slcan", "buses.can.channel": channel})
    assert wire_budget(arm.pipeline()).exchange_ns > on_can.exchange_ns


@both_adapters
def test_a_scan_finds_the_motors_through_the_adapter(arm, channel):
    assert scanning.Workshop(on_slcan(arm, "robstride", channel)).differences() == []


def test_a_serial_line_that_is_too_slow_is_refused(arm):
    with pytest.raises(InputError, match="the baud rate after an @"):
        on_slcan(arm, channel=f"{UART}@19200").session()


def test_a_quadruped_walks_as_far_as_on_socketcan(running, go2):
    def walk():
        session = running(go2, command=[0.5, 0, 0])
        session.run(1)
        assert session.mode == "running"
        return session.rig.twin.base_pose[0]

    on_can = walk()
    for number, name in enumerate(["front", "rear"]):
        go2.edit({f"buses.{name}": {"interface": "slcan", "channel": f"/dev/ttyACM{number}"}})
    assert walk() == pytest.approx(on_can, rel=0.03)


@contextlib.contextmanager
def real_loop(files, socket_path):
    files.edit(PATIENT | {"safety.hang_timeout_s": 2, "safety.motor_timeout_s": 3})
    with (
        emulated_hardware(files) as rig,
        served(files, socket_path, "--on", "hardware") as (process, client),
    ):
        assert rig.robot.buses["can"].interface == "slcan"
        client.arm()
        eventually(lambda: client.status()["state"] == "holding")
        yield rig, process, client


def laws(rig):
    return [drive["law"] for drive in rig.drives().values()]


# At 115,200 baud, a busy computer's round trip would be too long to arm.
@pytest.mark.parametrize("channel", [USB, f"{UART}@1000000"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_cubemars_motors_stop_when_the_real_loop_is_killed_or_frozen(
    arm, socket_path, channel, number
):
    files = on_slcan(arm, channel=channel).edit({"safety.stop": "damp"})
    with real_loop(files, socket_path) as (rig, process, _):
        assert all(law["kp"] > 10 for law in laws(rig))
        process.send_signal(number)
        assert process.wait(20) == -signal.SIGKILL
        eventually(lambda: not any(laws(rig)))
        eventually(lambda: rig.pose[0] < -1)  # the arm has sunk


@pytest.mark.parametrize("family", ["cubemars", "robstride"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_an_arm_holds_when_the_real_loop_is_killed_or_frozen(arm, socket_path, family, number):
    with real_loop(on_slcan(arm, family), socket_path) as (rig, process, _):
        sagged = pytest.approx(-0.35, abs=0.02)
        eventually(lambda: rig.pose[0] == sagged)
        process.send_signal(number)
        process.stderr.read()  # until the guardian has ended too
        time.sleep(3.5)  # longer than the motors' own timeout
        assert laws(rig)[0]["position"] < -0.32  # the guardian's target, and not the loop's -0.3
        assert rig.pose[0] == pytest.approx(-0.4, abs=0.1)


def test_a_frozen_loop_is_spared_while_only_it_can_open_the_port_again(arm, socket_path):
    with real_loop(on_slcan(arm).edit({"safety.stop": "damp"}), socket_path) as (rig, process, _):
        process.send_signal(signal.SIGSTOP)
        rig.inject(parse_fault("unplug+0.2", rig.robot))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3)
        process.send_signal(signal.SIGCONT)
        eventually(lambda: not any(law and law["kp"] for law in laws(rig)))

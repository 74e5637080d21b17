"""Whole robots behind each kind of CAN adapter, judged by their motors and their bodies."""

import os
import signal
import time

import pytest

from reflexarc.firmware_bridge.backend import DeviceBackend
from reflexarc.hil.faults.spec import parse_fault
from reflexarc.hil.faults.sweep import run_scenario
from reflexarc.hil.preflight.devices import wire_budget
from reflexarc.hil.wire.emulation import Emulation
from reflexarc.hil.wire.virtual_ports import VirtualPorts
from reflexarc.robot.calibration.poller import Poller
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import Bus, load_robot
from reflexarc.runtime.statistics import Tally

from adapter_desk import ADAPTERS
from families import light_arm
from support import (
    PATIENT,
    bare_rig,
    counts,
    emulated_hardware,
    eventually,
    fault_of,
    motors,
    noticed,
    served,
    true_positions,
    until_holding,
)

BUSES = ADAPTERS | {
    "socketcan": {"channel": "can0"},
    "slow": {"interface": "slcan", "channel": "/dev/ttyUSB0"},
}
both_makers = pytest.mark.parametrize("adapter", ["robstride", "damiao"])
every_kind = pytest.mark.parametrize("adapter", ["socketcan", "canable", "robstride", "damiao"])


def behind(arm, adapter, family, stop="damp"):
    return light_arm(arm, family).edit({"buses.can": BUSES[adapter], "safety.stop": stop})


@both_makers
@pytest.mark.parametrize("family", ["robstride", "damiao", "cubemars"])
def test_motors_run_and_the_arm_sinks_when_the_loop_dies(running, arm, adapter, family):
    session = running(behind(arm, adapter, family))
    assert (session.mode, counts(session).get("lost_replies")) == ("running", None)
    session.inject("kill")
    session.run(3)
    assert not any(motor.running for motor in motors(session))
    assert true_positions(session)[0] < -1


@pytest.mark.parametrize(
    ("adapter", "family", "seconds"),
    [
        ("robstride", "robstride", 2),
        ("damiao", "damiao", 2),
        ("canable", "cubemars", 6),
        ("slow", "cubemars", 6),
    ],
)
@pytest.mark.parametrize("ending", ["kill", "stall+5"])
def test_an_arm_holds_its_load_when_the_loop_dies_or_hangs(
    running, arm, adapter, family, seconds, ending
):
    session = running(behind(arm, adapter, family, "hold"))
    before = true_positions(session)
    session.inject(ending)
    session.run(seconds)
    assert session.was_killed
    assert true_positions(session) == pytest.approx(before, abs=0.08)


@every_kind
@pytest.mark.parametrize("ending", ["kill", "stall+5"])
def test_an_adapter_that_is_plugged_in_again_is_in_the_guardians_reach(
    running, arm, adapter, ending
):
    session = running(behind(arm, adapter, "robstride"))
    assert noticed(session, "unplug+0.3", 0.11)[0] == "stale_joint"
    session.run(3)
    assert not any(motor.running for motor in motors(session))
    session.order("clear")
    until_holding(session)
    session.inject(ending)
    session.run(0.25)
    assert [drive["law"]["kp"] for drive in session.rig.drives().values()] == [0, 0]


@every_kind
def test_a_motor_with_no_timeout_hears_only_the_stop_when_its_adapter_is_back(
    running, arm, adapter
):
    session, heard = running(behind(arm, adapter, "cubemars")), []
    session.inject("queue_full+0.1", "unplug@0.05+0.3")  # commands are waiting when it is pulled
    session.run(0.3)
    motor = motors(session)[0]
    receive = motor.receive

    def listen(frame):
        receive(frame)
        heard.append(session.rig.drives()["shoulder"]["law"])

    motor.receive = listen
    session.run(2)
    assert heard and not any(law and law["kp"] for law in heard)
    assert true_positions(session)[0] < -1


@every_kind
def test_what_was_open_before_an_unplug_stays_dead(arm, adapter):
    rig, bus = bare_rig(behind(arm, adapter, "robstride")), Bus(**BUSES[adapter])
    ports = VirtualPorts(rig.devices, rig.clock)
    write = (
        ports.open_bus("can", bus).frames.send
        if adapter == "socketcan"
        else ports.open_port("can", bus).write
    )
    rig.inject(parse_fault("unplug+0.001", rig.robot))
    rig.clock.sleep_until(10**8)
    with pytest.raises(OSError, match=r"No such device|Input/output"):
        write(bytes(16))


def test_damiaos_adapter_is_put_back_on_the_bus_after_a_bus_off(running, arm):
    session = running(behind(arm, "damiao", "damiao"))
    assert noticed(session, "bus_off+0.3", 0.11)[0] == "stale_joint"
    session.run(3)
    session.order("clear")
    until_holding(session)
    assert counts(session)["bus_off"]["can"] > 0


@pytest.mark.parametrize("adapter", ["canable", "slow"])
def test_the_budget_is_what_an_emulated_slcan_line_takes(arm, adapter):
    took_ns, budget_ns = exchange_and_budget_ns(behind(arm, adapter, "robstride"))
    assert took_ns == pytest.approx(budget_ns, rel=0.1)


@both_makers
def test_the_budget_is_what_the_emulated_adapter_takes(go2, adapter):
    go2.edit({"buses.front": BUSES[adapter] | {"port": "/dev/ttyUSB5"}})
    took_ns, budget_ns = exchange_and_budget_ns(go2)
    assert took_ns == pytest.approx(budget_ns, rel=0.15)


def exchange_and_budget_ns(files):
    pipeline, rig = files.pipeline(), bare_rig(files)
    rig.twin.sync, ports = lambda: None, VirtualPorts(rig.devices, rig.clock)
    backend = DeviceBackend(pipeline.robot, pipeline.state, rig.clock, Tally())
    backend.open(pipeline.robot.buses, ports.open_bus, ports.open_port)
    poller = Poller(backend, rig.clock, 50_000_000)
    for _ in range(30):
        poller.tick()
    rig.clock.sleep_until(rig.clock.now_ns() + 10**8)
    asked_ns = backend.request(True)
    return backend.receive(asked_ns + 10**8) - asked_ns, wire_budget(pipeline).exchange_ns


def test_a_quadruped_walks_behind_two_of_robstrides_adapters(running, go2):
    for number, name in enumerate(["front", "rear"], 5):
        go2.edit({f"buses.{name}": {"port": f"/dev/ttyUSB{number}", "baud": 921_600}})
    session = running(go2, command=[0.5, 0, 0])
    session.run(1)
    assert (session.mode, counts(session).get("lost_replies")) == ("running", None)
    assert session.rig.twin.base_pose[0] > 0.6


def test_a_line_too_slow_to_bring_a_stop_in_time_is_refused(go2):
    go2 = go2._replace(robot=go2.robot.with_name("robot-cubemars.toml"))
    go2.edit({"buses.front": {"interface": "slcan", "channel": "/dev/ttyUSB5"}})
    with pytest.raises(InputError, match=r"a stop would take 11\.9 ms .* raise the baud rate"):
        go2.session()
    with go2.edit({"buses.front.channel": "/dev/ttyUSB5@140000"}).session() as session:
        until_holding(session)
        session.inject("adapter_stall+0.05")
        session.run(0.3)
        assert fault_of(session) is None
        session.order("stop")
        session.run(0.1)
        assert session.rig.outcome()["violations"] == []


def test_replies_that_pile_up_in_a_slow_adapter_do_not_pass_for_fresh(running, arm):
    session = running(behind(arm, "slow", "damiao"))
    assert noticed(session, "duplicate+5,rate=1", 0.16)[0] == "stale_joint"
    assert counts(session)["stale_frames"]["can"] > 0


@pytest.mark.parametrize("fault", ["duplicate+5,rate=0.2", "adapter_stall+0.05"])
@pytest.mark.parametrize("family", ["cubemars", "robstride"])
def test_a_slow_adapter_that_catches_up_stops_nothing(running, arm, family, fault):
    session = running(behind(arm, "slow", family))
    session.inject(fault)
    session.run(2)
    assert fault_of(session) is None


@pytest.mark.parametrize(
    ("adapter", "family"), [("slow", "cubemars"), ("robstride", "robstride"), ("damiao", "damiao")]
)
def test_random_faults_break_no_rule(arm, adapter, family):
    files = behind(arm, adapter, family)
    robot, policy = load_robot(files.robot), load_policy(files.policy)
    scenarios = [run_scenario(robot, policy, seed) for seed in range(8, 14)]
    assert [scenario for scenario in scenarios if scenario.violations] == []


@both_makers
def test_emulate_serves_the_adapter_on_a_pty_or_its_motors_on_a_channel(arm, adapter):
    light_arm(arm, adapter).edit({"buses.can": {"port": "/dev/ttyUSB0", "baud": 921_600}})
    with Emulation(load_robot(arm.robot)) as emulation:
        bus = load_robot(emulation.robot_file).buses["can"]
        assert (bus.interface, os.path.realpath(bus.port)[:9]) == (adapter, "/dev/pts/")
    with Emulation(load_robot(arm.robot), places=["can=virtual:bench"]) as emulation:
        bus = load_robot(emulation.robot_file).buses["can"]
        assert bus == Bus(interface="virtual", channel="bench")


@pytest.mark.parametrize(
    ("adapter", "number"),
    [("socketcan", signal.SIGKILL), ("robstride", signal.SIGSTOP), ("damiao", signal.SIGKILL)],
)
def test_the_real_guardian_stops_motors_through_an_adapter_that_was_plugged_in_again(
    arm, socket_path, adapter, number
):
    files = behind(arm, adapter, "cubemars").edit(PATIENT | {"safety.hang_timeout_s": 2})
    with (
        emulated_hardware(files) as rig,
        served(files, socket_path, "--on", "hardware") as (process, client),
    ):
        rig.inject(parse_fault("unplug+0.3", rig.robot))
        time.sleep(2)
        eventually(lambda: not client.status()["waiting_for"])
        client.arm()
        eventually(lambda: client.status()["state"] != "arming")
        assert client.status()["faults"] == []
        eventually(lambda: rig.pose[0] > -0.5)
        process.send_signal(number)
        assert "The motors were sent their stop" in process.stderr.read()
        eventually(lambda: not any(drive["law"] for drive in rig.drives().values()))
        eventually(lambda: rig.pose[0] < -1)  # the arm has sunk

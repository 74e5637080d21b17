import json
import os

import pytest

from reflexarc.deploy.agent.machine import Machine
from reflexarc.robot.doctor import computer
from reflexarc.robot.doctor.checks import run_checks
from reflexarc.runtime import realtime
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.files.robot import Timing

GOVERNOR = "sys/devices/system/cpu/cpufreq/policy0/scaling_governor"
TIMER = "sys/bus/usb-serial/devices/ttyUSB0/latency_timer"
FIT = {GOVERNOR: "performance\n", "dev/ttyUSB0": "", TIMER: "1\n"}


class Computer(Machine):
    def __init__(self, root, files, flags=("UP",), bitrate=10**6, state="ERROR-ACTIVE", queue=10):
        super().__init__(root)
        for name, text in (FIT | files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if text is not None:
                (root / name).write_text(text)
        timing = {"state": state, "bittiming": {"bitrate": bitrate}, "bittiming_const": {"a": 1}}
        link = {"ifname": "can0", "link_type": "can", "flags": flags, "mtu": 16, "txqlen": queue}
        self.links = [link | {"linkinfo": {"info_kind": "can", "info_data": timing}}]

    def run(self, *command):
        return json.dumps(self.links)


class LateClock(VirtualClock):
    def sleep_until(self, deadline_ns):
        super().sleep_until(deadline_ns + 3_000_000)


def complaints(machine, files, clock=None, pipeline=None):
    pipeline = pipeline or files.pipeline()
    found = run_checks(machine, pipeline.robot, pipeline, clock or VirtualClock())
    here = ("priority", "memory")  # which depend on who runs the tests
    return [f for f in found if f.status in ("warning", "failed") and f.name not in here]


def test_slcan_is_examined_as_a_port_and_an_unguarded_interface_fails(arm, tmp_path):
    arm.edit({"buses.can": {"interface": "slcan", "channel": "/dev/ttyUSB0@2000000"}})
    assert complaints(Computer(tmp_path, {}), arm) == []
    assert "latency_timer" in complaints(Computer(tmp_path, {TIMER: "16"}), arm)[0].fix
    arm.edit({"buses.can": {"interface": "pcan", "channel": "PCAN_USBBUS1"}})
    assert [found.status for found in complaints(Computer(tmp_path, {}), arm)] == ["failed"]


def test_a_fit_computer_has_no_complaint(balancer, tmp_path):
    assert complaints(Computer(tmp_path, {}), balancer) == []


@pytest.mark.parametrize(
    ("files", "can", "status", "words"),
    [
        ({GOVERNOR: "ondemand"}, {}, "warning", "echo performance | sudo tee"),
        ({TIMER: "16"}, {}, "warning", f"echo 1 | sudo tee /{TIMER}"),
        ({"dev/ttyUSB0": None, "dev/ttyACM0": ""}, {}, "failed", "that are: /dev/ttyACM0"),
        ({"sys/class/tty/console/active": "tty1 ttyUSB0"}, {}, "failed", "serial-getty@ttyUSB0"),
        ({"proc/7/comm": "ModemManager\n"}, {}, "warning", "mask --now ModemManager"),
        ({"sys/devices/platform/soc/soc:firmware/get_throttled": "50000"}, {}, "warning", "sagged"),
        ({}, {"flags": []}, "failed", "sudo ip link set can0 up"),
        (
            {},
            {"bitrate": 500_000},
            "failed",
            "down; sudo ip link set can0 type can bitrate 1000000",
        ),
        ({}, {"state": "BUS-OFF"}, "failed", "60 ohms"),
        ({}, {"queue": 1000}, "warning", "sudo ip link set can0 txqueuelen 10"),
    ],
)
def test_what_is_wrong_comes_with_its_fix(balancer, tmp_path, files, can, status, words):
    (found,) = complaints(Computer(tmp_path, files, **can), balancer)
    assert (found.status, words in f"{found.text} {found.fix}") == (status, True)


def test_a_port_that_is_not_permitted_is_named(balancer, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    (found,) = complaints(Computer(tmp_path, {}), balancer)
    assert (found.name, found.fix[:4]) == ("/dev/ttyUSB0", "sudo")


def test_denied_permissions_come_with_their_limits():
    priority, memory = computer.permissions(["priority"], Timing())
    assert ("rtprio 50" in priority.fix, memory.status) == (True, "ok")


def test_each_thing_that_real_time_is_denied_is_a_finding(monkeypatch):
    for name in ("set_priority", "_pin", "_keep_awake", "_lock_memory"):
        monkeypatch.setattr(realtime, name, lambda *_: None)
    with realtime.real_time(core=1, keep_awake=True) as denied:
        found = [f.name for f in computer.permissions(denied, Timing()) if f.status != "ok"]
    assert found == ["priority", "memory", "core", "keep_awake"]


def test_late_ticks_and_slow_inference_are_measured(balancer, tmp_path):
    clock, pipeline = LateClock(), balancer.pipeline()
    pipeline.network.run = lambda: clock.sleep_until(clock.now_ns() + 16_000_000)
    jitter, inference = complaints(Computer(tmp_path, {}), balancer, clock, pipeline)
    assert (jitter.status, "3.00 ms late" in jitter.text) == ("warning", True)
    assert (inference.status, "19.00 ms, 95%" in inference.text) == ("failed", True)


def test_nothing_is_timed_beside_an_armed_robot(tmp_path):
    machine = Computer(tmp_path, {})
    machine.status = lambda: {"state": "running"}
    names = [finding.name for finding in run_checks(machine, None, None)]
    assert names == ["governor", "timing", "/dev/ttyUSB0", "can0"]

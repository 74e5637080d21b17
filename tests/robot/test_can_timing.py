"""Sample points, jump widths and restarts, on adapters with the limits of their Linux drivers."""

import json

import pytest

from reflexarc.deploy.agent.machine import Machine
from reflexarc.robot.can_settings import can_settings
from reflexarc.robot.doctor.checks import run_checks
from reflexarc.robot.service.can_up import changes_for
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.files.robot import load_robot

from families import light_arm


def limits(name, tseg1, tseg2, sjw, brp):
    maxima = {"tseg1": tseg1, "tseg2": tseg2, "sjw": sjw, "brp": brp}
    return {"name": name, "brp_inc": 1} | {k: {"min": 1, "max": v} for k, v in maxima.items()}


def phase(bitrate, quanta, after, sjw):
    before = quanta - 1 - after
    segments = {"phase_seg1": before - before // 2, "phase_seg2": after, "sjw": sjw}
    return {"bitrate": bitrate, "sample_point": f"{(quanta - after) / quanta:.3f}"} | segments


KERNELS_OWN = phase(10**6, 40, 10, 1), phase(5 * 10**6, 8, 2, 1)
FOR_MOTEUS = phase(10**6, 40, 14, 10), phase(5 * 10**6, 8, 3, 2)


def link(phases, clock=40_000_000, name="mcp251xfd", most_sjw=128, restart_ms=100):
    timing = {
        "state": "ERROR-ACTIVE",
        "restart_ms": restart_ms,
        "clock": clock,
        "bittiming": phases[0],
        "bittiming_const": limits(name, 256, 128, most_sjw, 256),
        "data_bittiming": phases[1],
        "data_bittiming_const": limits(name, 32, 16, min(most_sjw, 16), 256),
    }
    head = {"ifname": "can0", "link_type": "can", "flags": ["UP"], "mtu": 72, "txqlen": 10}
    return head | {"linkinfo": {"info_kind": "can", "info_data": timing}}


def changes(robot, found):
    return [" ".join(words) for words in changes_for(found, *can_settings(robot, "can"))]


def finding(robot, found, root):
    machine = Machine(root)
    machine.run, machine.status = lambda *_: json.dumps([found]), lambda: {"state": "running"}
    (only,) = [f for f in run_checks(machine, robot, None, VirtualClock()) if f.name == "can0"]
    return only


@pytest.fixture
def moteus(arm):
    return load_robot(light_arm(arm, "moteus").robot)


@pytest.mark.parametrize(
    ("adapter", "sjw", "dsjw"),
    [
        ({"clock": 80_000_000}, 10, 5),
        ({"clock": 40_000_000}, 10, 2),  # a bit of 8 quanta has a phase segment of 2
        ({"clock": 80_000_000, "most_sjw": 4}, 4, 4),
    ],
)
def test_a_moteus_bus_gets_its_makers_timing_within_the_adapters_limits(moteus, adapter, sjw, dsjw):
    assert changes(moteus, link(KERNELS_OWN, **adapter)) == [
        "down",
        f"type can bitrate 1000000 sample-point 0.666 sjw {sjw} "
        f"dbitrate 5000000 dsample-point 0.666 dsjw {dsjw} fd on",
        "type can restart-ms 100",
        "up",
    ]


@pytest.mark.parametrize(
    ("phases", "status"),
    [
        (FOR_MOTEUS, "ok"),
        (KERNELS_OWN, "failed"),
        ((FOR_MOTEUS[0] | {"sjw": 1}, FOR_MOTEUS[1]), "failed"),
        ((FOR_MOTEUS[0], KERNELS_OWN[1] | {"sjw": 2}), "failed"),
    ],
)
def test_the_doctor_checks_sample_points_and_jump_widths(moteus, tmp_path, phases, status):
    found = finding(moteus, link(phases), tmp_path)
    assert (found.status, bool(changes(moteus, link(phases)))) == (status, status == "failed")
    if status == "failed":
        assert "A moteus needs 0.666" in found.text and "dsample-point 0.666" in found.fix


def test_other_families_keep_the_kernels_timing(arm, tmp_path):
    robot = load_robot(light_arm(arm, "damiao_fd").robot)
    assert changes(robot, link(KERNELS_OWN)) == []
    assert finding(robot, link(KERNELS_OWN), tmp_path).status == "ok"


def test_a_link_that_would_stay_off_after_a_bus_off_is_mended(moteus, tmp_path):
    found = link(FOR_MOTEUS, restart_ms=0)
    assert changes(moteus, found) == ["down", "type can restart-ms 100", "up"]
    for robot in moteus, None:
        _, status, text, fix = finding(robot, found, tmp_path)
        assert (status, "bus-off" in text, "restart-ms 100" in fix) == ("warning", True, True)


def test_an_adapter_that_recovers_by_itself_is_left_up(moteus, tmp_path):
    found = link(FOR_MOTEUS, name="gs_usb", restart_ms=0)
    assert (changes(moteus, found), finding(moteus, found, tmp_path).status) == ([], "ok")

"""Scanning a serial port that turns out to be a CAN adapter."""

import tomllib

import pytest

from reflexarc.cli import scan_places
from reflexarc.firmware_bridge.scan import adapter_search
from reflexarc.firmware_bridge.scan.draft import draft
from reflexarc.firmware_bridge.scan.found import Search
from reflexarc.firmware_bridge.scan.survey import survey
from reflexarc.firmware_bridge.transports import damiao_usb, robstride_usb, slcan
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.runtime.clock import to_ns
from reflexarc.runtime.files.robot import Bus

from adapter_desk import ADAPTERS
from families import each, light_arm
from scanning import Workshop, access_to
from support import until_holding

PROBES = damiao_usb.PROBE, slcan.PROBE, robstride_usb.PROBE


def shop_behind(arm, adapter, family, built=()):
    return Workshop(light_arm(arm, family).edit({"buses.can": ADAPTERS[adapter]}), built=built)


def blind_search(adapter, **options):
    port = Bus(**ADAPTERS[adapter]).place.partition("@")[0]
    return {"can": Search(Bus(port=port, baud=115_200), **options)}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter_is_recognised_and_drafted_with_its_motors(arm, adapter):
    family = "damiao" if adapter == "damiao" else "robstride"
    shop = shop_behind(arm, adapter, family)
    tables = tomllib.loads(draft(survey(blind_search(adapter, families=[family]), shop.access)))
    assert tables["buses"] == {"can": ADAPTERS[adapter]}
    assert [joint["id"] for joint in tables["joints"].values()] == [1, 2]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_no_question_to_an_adapter_reaches_its_bus_or_a_motors_console(arm, adapter, monkeypatch):
    shop, sent = shop_behind(arm, adapter, "robstride"), []
    shop.rig.devices.wires["can"].host_send = lambda *frame: sent.append(frame)
    monkeypatch.setattr("reflexarc.firmware_bridge.scan.can_search.search_can", lambda *_: None)
    emulated = shop.rig.devices.adapter("can")
    emulated.is_open, emulated._rate_code = True, 8  # as a killed runtime leaves an slcan adapter
    findings = survey(blind_search(adapter), shop.access)["can"]
    assert (findings.search.bus.kind, sent, getattr(emulated, "to_uart", b"")) == ("can", [], b"")


def test_damiaos_adapter_in_a_servo_lines_place_is_named_and_sent_nothing_more(arm):
    shop = Workshop(
        arm, "feetech", {"defaults.*.device": "damiao/DM4310", "buses.can.baud": 921600}
    )
    assert "is Damiao's USB2CAN adapter" in shop.survey()["can"].error
    assert shop.rig.devices.adapter("can").to_uart == b""


def test_an_adapter_whose_motors_talk_by_themselves_is_recognised_by_listening(arm):
    shop = shop_behind(arm, "robstride", "robstride")
    wire = shop.rig.devices.wires["can"]
    shop.rig.clock.call_every(to_ns(0.02), lambda: wire.node_send(CanFrame(0x7F0, bytes(8))))
    assert len(survey(blind_search("robstride"), shop.access)["can"].found) == 2


@pytest.mark.parametrize("adapter", ["robstride", "damiao"])
def test_a_motor_is_given_its_id_through_its_makers_adapter(arm, adapter):
    shop = shop_behind(arm, adapter, adapter, {"joints.elbow.id": 9})
    assert [difference.kind for difference in shop.differences()] == ["wrong_id"]
    shop.set_id("elbow", 9)
    assert shop.differences() == []


def test_silence_is_laid_to_the_motors_or_to_the_adapter(arm):
    shop = shop_behind(arm, "robstride", "robstride")
    shop.inject("power:*@0")
    assert "the adapter answers, but no motor does" in shop.survey()["can"].notes[0]
    shop.rig.devices.adapter("can").line.baud = 115_200
    assert "reflexarc scan --bus /dev/ttyUSB0" in shop.survey()["can"].notes[0]


@each("feetech", "dynamixel", "bridge")
def test_the_questions_change_nothing_on_a_line_of_motors_that_hold(arm, family):
    untimed = {"safety.motor_timeout_s": 0, "safety.accept_no_motor_timeout": True}
    with light_arm(arm, family).edit(untimed | {"safety.ramp_rad_s": 20}).session() as session:
        until_holding(session)
        session.stop_motors()
        rig = session.rig
        rig.clock.sleep_until(rig.clock.now_ns() + to_ns(0.05))
        before = rig.drives()
        for probe in PROBES:
            access_to(rig).open_port("can", rig.robot.buses["can"]).write(probe)
            rig.clock.sleep_until(rig.clock.now_ns() + to_ns(0.1))
        assert rig.drives() == before and all(drive["law"] for drive in before.values())


@pytest.mark.parametrize("answer", [*PROBES, b"ok\r\n", b"-sh: V: not found\r\n", bytes(40)])
def test_an_echo_or_another_devices_answer_is_no_adapter(answer):
    assert not any(question.is_answer(answer) for question in adapter_search._LIKELY)


def test_an_adapter_can_be_named_or_said_to_be_elsewhere(arm):
    (named,) = scan_places.searches(None, ["damiao:/dev/ttyACM7"], 500_000, {}).values()
    assert named.bus == Bus(interface="damiao", port="/dev/ttyACM7", bitrate=500_000)
    robot = shop_behind(arm, "robstride", "robstride").robot
    for place, bus in {
        "/dev/ttyUSB7": Bus(interface="robstride", port="/dev/ttyUSB7"),
        "can3": Bus(channel="can3"),
    }.items():
        assert scan_places.searches(robot, [f"can={place}"], None, {})["can"].bus == bus

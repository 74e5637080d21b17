"""What a scan says about a robot that is, or is not, as its file says."""

import tomllib

import pytest

from reflexarc.firmware_bridge.scan.compare import compare
from reflexarc.firmware_bridge.scan.draft import draft
from reflexarc.runtime.clock import NS_PER_S

from families import FAMILIES, SERVOS, each
from scanning import Workshop
from support import ESTOP

WITMOTION = {"sensors.imu.device": "witmotion", "sensors.imu.rate_hz": 20, "buses.imu.baud": 9600}


def kinds(differences):
    return [(one.kind, one.names) for one in differences]


@each()
def test_a_sound_robot_has_no_differences_and_takes_under_three_seconds(arm, family):
    shop = Workshop(arm, family)
    assert shop.differences(release=True) == []
    assert shop.rig.clock.now_ns() < 3 * NS_PER_S


@each("robstride", "damiao_fd", "odrive_0.5", "moteus", "feetech", "dynamixel", "bridge")
def test_the_draft_has_what_the_robot_was_built_from(arm, family):
    shop, (bus, device, _) = Workshop(arm, family), FAMILIES[family]
    tables = tomllib.loads(draft(shop.survey_blind(families=["damiao"])))
    assert tables["buses"] == {"can": bus}
    expected = {"device": device.replace("RS02", "MODEL"), "bus": "can", "id": 2}
    assert tables["joints"]["can_2"] == expected
    assert shop.rig.clock.now_ns() < 7 * NS_PER_S


def test_sensors_are_drafted_with_their_baud_rates(balancer):
    surveyed = Workshop(balancer.edit(WITMOTION | ESTOP)).survey_blind()
    tables = tomllib.loads(draft(surveyed))
    assert (tables["buses"]["imu"]["baud"], tables["sensors"]["imu"]["rate_hz"]) == (9600, 20)
    assert tables["sensors"]["estop"] == {"type": "estop", "device": "loopback", "bus": "switch"}
    assert "servos have no power" in surveyed["switch"].notes[0]


@pytest.mark.parametrize("changes", [{}, WITMOTION], ids=["hipnuc", "witmotion"])
def test_an_imu_whose_output_is_off_is_found_by_asking(balancer, changes):
    shop = Workshop(balancer.edit(changes))
    imu = shop.emulators["imu"]
    imu.logging, imu._due_ns = False, -1
    assert shop.differences() == []


def test_an_imu_at_another_baud_rate_and_a_pressed_switch(balancer):
    shop = Workshop(balancer.edit(WITMOTION | ESTOP), built={"buses.imu.baud": 230_400})
    shop.inject("estop:button@0")
    rate, switch = shop.differences(families=["witmotion", "loopback"])
    assert rate.text.startswith("imu answers at 230400 baud, not 9600. Set `baud = 230400`")
    assert switch.text == "button is missing. Release the switch, and check its wires."


def test_exchanged_adapters_are_named(arm):
    arm.edit({"buses.other": {"channel": "can1"}, "joints.elbow.bus": "other"})
    shop = Workshop(arm, built={"joints.elbow.bus": "can", "joints.shoulder.bus": "other"})
    differences = shop.differences()
    assert kinds(differences) == [("wrong_bus", ["shoulder"]), ("wrong_bus", ["elbow"])]
    assert differences[0].text.startswith("shoulder is on bus 'other', not 'can'. Exchange")


@pytest.mark.parametrize(
    ("family", "device"),
    [
        ("feetech", "feetech/STS3215"),
        ("damiao", "damiao/DM4340"),
        ("cybergear", "robstride/RS02"),
        ("moteus", "damiao/DM4310"),
    ],
)
def test_another_model_or_family_is_named(arm, family, device):
    shop = Workshop(arm, family, {"joints.elbow.device": device, "joints.elbow.options": {}})
    (difference,) = shop.differences(families=["damiao"])
    assert (difference.kind, difference.names) == ("wrong_device", ["elbow"])
    assert f"id 2 is a {device.removesuffix('/RS02')}." in difference.text


@each("robstride", "damiao", "cubemars", "odrive_0.6", "moteus", *SERVOS)
def test_two_motors_on_one_id_are_seen(arm, family):
    shop = Workshop(arm, family)
    elbow = shop.emulators["elbow"]
    if family in SERVOS:
        elbow[5 if family == "feetech" else 7] = 1
    elif family == "damiao":
        elbow.registers[8] = 1
    elif family == "moteus":
        elbow.console.values["id.id"] = 1
    else:
        elbow.id = 1
    shared, missing = shop.differences(release=True)
    assert (shared.kind, shared.found_id) == ("shared_id", 1)
    assert missing.text == "elbow is missing. Look among those on id 1."


@each(*SERVOS)
def test_servos_whose_replies_are_always_garbled_are_still_found(arm, family):
    shop = Workshop(arm, family, {"joints.elbow.id": 40})
    wire = shop.rig.devices.wires["can"]
    send = wire.device_send
    wire.device_send = lambda name, data, *_: send(name, data[: -1 if name == "elbow" else None])
    found = shop.survey(bauds=[1_000_000])["can"].found
    assert [(one.id, one.is_shared) for one in found] == [(1, False), (40, True)]


@each(*SERVOS)
def test_an_adapter_that_echoes_adds_no_servos(arm, family):
    shop = Workshop(arm, family)
    shop.inject("echo:can@0")
    assert shop.differences() == []


def test_only_a_thorough_scan_finds_an_odd_id_at_an_odd_rate(arm):
    shop = Workshop(arm, "feetech", {"joints.elbow.id": 170})
    shop.emulators["shoulder"][6] = shop.emulators["elbow"][6] = 2
    shop.emulators["shoulder"][5] = 99
    assert kinds(shop.differences(families=["feetech"])) == [("missing", ["shoulder", "elbow"])]
    found = shop.survey(thorough=True)["can"].found
    assert [(one.id, one.baud) for one in found] == [(99, 250_000), (170, 250_000)]


def test_what_was_not_asked_is_not_called_missing(arm):
    (difference,) = Workshop(arm, "cubemars").differences()
    assert difference.kind == "unchecked"
    assert difference.text.endswith("Support the robot, then add --release.")


def test_a_bridge_is_held_to_what_its_driver_needs(arm):
    (difference,) = Workshop(arm, "bridge", {"joints.elbow.id": 0}).differences()
    assert "joints.elbow.id: is 2, and the board has joints 0 to 1" in difference.text


def test_a_port_that_is_gone_does_not_hide_the_other_buses(balancer):
    shop = Workshop(balancer)
    shop.inject("unplug:imu@0")
    surveyed = shop.survey()
    assert kinds(compare(surveyed, shop.robot)) == [("unreachable", ["imu"])]
    assert sum(len(findings.found) for findings in surveyed.values()) == 2

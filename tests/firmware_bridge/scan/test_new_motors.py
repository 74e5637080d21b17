"""CAN motors as they leave the factory."""

import contextlib
import tomllib

import pytest

from reflexarc.cli.scan_ids import assign
from reflexarc.firmware_bridge.scan.compare import compare
from reflexarc.firmware_bridge.scan.draft import draft
from reflexarc.firmware_bridge.scan.survey import searches_of, survey
from reflexarc.firmware_bridge.transports import can_frame
from reflexarc.runtime.files.robot import load_robot

from families import each, light_arm
from scanning import Workshop, access_to
from support import refusal, restart, until_holding

NEW = {"defaults.*.emulator.factory_id": True, "safety.ramp_rad_s": 20}


def assign_all(session, files):
    access = access_to(session.rig)
    return assign(searches_of(load_robot(files.robot)), lambda: contextlib.nullcontext(access))


def arms_after_a_power_cut(session, files):
    session.inject("power@0+0.01")
    restart(session, files)
    session.loop.on_event.append(session._tell_monitor)
    session.run(0.3)
    until_holding(session)
    return session.rig.outcome()["violations"] == []


@each("damiao", "robstride", "cybergear", "cubemars")
def test_two_new_motors_are_recognised(arm, family):
    shared, *_ = Workshop(arm, family, NEW).differences(release=True)
    assert (shared.kind, "as new motors do" in shared.text) == ("shared_id", True)


@pytest.mark.parametrize("device", ["damiao/DM8009", "robstride/RS06"])
def test_a_whole_box_on_one_bus_is_recognised_although_its_replies_collide(go2, device):
    joints = {f"joints.{name}.bus": "all" for name in load_robot(go2.robot).joints}
    go2.edit(NEW | joints | {"buses.all": {"channel": "can9"}, "defaults.*.device": device})
    shop = Workshop(go2)
    surveyed = survey({"all": searches_of(shop.robot)["all"]}, shop.access)
    assert [one.kind for one in compare(surveyed)] == ["shared_id"]
    assert shop.rig.outcome()["collisions"]["all"] > 0


@each("damiao", "damiao_fd", "robstride", "cybergear")
def test_new_motors_that_are_numbered_one_by_one_make_a_robot_that_arms(arm, family, monkeypatch):
    with light_arm(arm, family).edit(NEW).session() as session:
        wire, box = session.rig.devices.wires["can"], dict(session.rig.devices.emulators)
        wire.nodes.clear()

        def plug_in(question, **_):
            wire.nodes.append(box.pop(question.split()[4]))
            wire.node_woke()
            return ""

        monkeypatch.setattr("click.prompt", plug_in)
        assert len(assign_all(session, arm)) == 2
        assert arms_after_a_power_cut(session, arm)
        assert wire.collisions == 0


def test_damiaos_that_have_ids_and_share_a_master_id_are_refused_and_then_mended(arm):
    files = light_arm(arm, "damiao").edit({"defaults.*.emulator.stored.master_id": 0})
    with files.session() as session:
        assert refusal(session, 0.5).endswith("with --assign.")
        robot = load_robot(files.robot)
        differences = compare(survey(searches_of(robot), access_to(session.rig)), robot)
        assert [one.text.split()[-1] for one in differences] == ["--assign"] * 2
        assign_all(session, files)
        assert arms_after_a_power_cut(session, files)
        assert [motor.stored[7] for motor in session.rig.devices.emulators.values()] == [0x11, 0x12]


def test_a_master_id_that_another_damiao_has_is_not_given_out(arm):
    built = {
        "joints.shoulder.emulator.stored.master_id": 0x12,
        "joints.elbow.emulator.stored": {"id": 9, "master_id": 0},
    }
    shop = Workshop(arm, "damiao", built)
    assert "master id 0x22" in shop.set_id("elbow").remark
    assert shop.differences() == []


def test_a_damiao_is_renumbered_with_the_frames_that_real_ones_took(arm):
    """As in enactic/openarm_can 18e5410, test/cli/damiao_behavior.md."""
    shop, said = Workshop(arm, "damiao_fd"), []
    wire = shop.rig.devices.wires["can"]
    host_send, node_send = wire.host_send, wire.node_send
    wire.host_send = lambda frame: (said.append(can_frame.split(frame)[:2]), host_send(frame))
    wire.node_send = lambda frame: (said.append(frame[:2]), node_send(frame))
    shop.set_id(10, 1)
    assert [(can_id, data.hex()) for can_id, data in said if data[2:3] in (b"\x55", b"\xaa")] == [
        (0x7FF, "010055080a000000"),
        (0x011, "0a0055080a000000"),
        (0x7FF, "0a0055071a000000"),
        (0x01A, "0a0055071a000000"),
        (0x7FF, "0a00aa0000000000"),
        (0x01A, "0a00aa01"),
    ]


@pytest.mark.parametrize(
    ("family", "built", "drafted"),
    [
        ("robstride", {"defaults.*.device": "robstride/RS03"}, "robstride/MODEL"),
        ("robstride", {"defaults.*.emulator.firmware": "timeout_read_ignored"}, "robstride/MODEL"),
        ("cybergear", {}, "robstride/MODEL"),
        ("damiao", {"defaults.*.emulator.stored.firmware_number": 9999}, "damiao/MODEL"),
        ("damiao", {"defaults.*.emulator.stored.firmware_number": 6317}, "damiao/MODEL"),
        ("damiao", {"defaults.*.device": "damiao/DM8006"}, "damiao/DM8006"),
    ],
)
def test_the_draft_has_no_model_that_is_a_guess(arm, family, built, drafted):
    text = draft(Workshop(arm, family, built).survey_blind(families=["damiao"]))
    assert tomllib.loads(text)["joints"]["can_2"]["device"] == drafted
    assert ("CyberGear" in text) == (family != "damiao")

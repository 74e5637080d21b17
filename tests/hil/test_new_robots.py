"""From motors that are fresh from their boxes to a robot that runs, for every family."""

import contextlib
from dataclasses import replace

import pytest

from reflexarc.cli.scan_ids import assign
from reflexarc.firmware_bridge.scan.compare import compare
from reflexarc.firmware_bridge.scan.survey import searches_of, survey
from reflexarc.hil.wire.hand import scrambled
from reflexarc.hil.wire.new_motors import NewMotors, with_factory_ids
from reflexarc.hil.wire.selftest_twin import access_to
from reflexarc.robot.options import Options
from reflexarc.robot.selftest.selftest import before_calibration, selftest
from reflexarc.robot.session import Session
from reflexarc.runtime.files.calibration_place import calibrated
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import EmulatorSettings, load_robot
from reflexarc.runtime.policy.pipeline import Pipeline

from families import each, light_arm
from support import example, until_holding
from workshop import Workshop

# These leave the factory uncalibrated, and their makers' tools must see to that first.
PREPARED = ("moteus", "odrive")


def unpacked(robot):
    joints = {
        name: joint.model_copy(
            update={"emulator": EmulatorSettings(factory=joint.family not in PREPARED)}
        )
        for name, joint in robot.joints.items()
    }
    return scrambled(with_factory_ids(replace(robot, joints=joints)), seed=1)


def commission(files, monkeypatch):
    """Steps 4 and 5 of the first day. Returns the workshop, and who was given an id."""
    robot = load_robot(files.robot)
    shop, changes = Workshop(unpacked(robot)), []
    access = access_to(shop.rig)
    NewMotors(shop.rig)

    def plug_in(question, **_):
        assert len(asked) < 2 * len(robot.joints), "it keeps asking"
        asked.append(question)
        shop.clock.sleep_until(shop.clock.now_ns() + 2 * 10**9)
        return ""

    asked = []
    monkeypatch.setattr("click.prompt", plug_in)
    if any(joint.emulator.factory_id for joint in shop.truth.joints.values()):
        changes = assign(searches_of(robot), lambda: contextlib.nullcontext(access))
    assert compare(survey(searches_of(robot, release=True), access), robot) == []
    result = selftest(before_calibration(robot), access, watch_s=1)
    assert result["ok"], result
    assert shop.calibrate(robot)["ok"], shop.person.told
    shop.hand.let_go()
    return shop, changes


def collisions(shop):
    return sum(getattr(wire, "collisions", 0) for wire in shop.rig.devices.wires.values())


@each()
def test_a_new_arm_is_numbered_tested_calibrated_and_run(arm, family, monkeypatch):
    files = light_arm(arm, family)
    shop, changes = commission(files, monkeypatch)
    assert len(changes) == (0 if family in ("cubemars", "odrive_0.5", "bridge") else 2)
    shop.clock.sleep_until(shop.clock.now_ns() + 3 * 10**9)  # it swings down
    pipeline = Pipeline(calibrated(load_robot(files.robot)), load_policy(files.policy))
    with Session(pipeline, Options(on="wire"), shop.open_world) as session:
        session.loop.on_event.append(shop.rig.hear)
        until_holding(session)
        session.order("start")
        session.set_command([0.5, -1])
        session.run(2)
        twin = shop.rig.twin
        assert twin.qpos[twin.position_index] == pytest.approx([0.2, -0.5], abs=0.1)
        assert (list(session.loop.faults), collisions(shop)) == ([], 0)


@pytest.mark.parametrize(
    ("case", "robot"),
    [("go2_himloco_history", "robot-damiao.toml"), ("open_duck_mini", "robot.toml")],
)
def test_so_is_each_motor_of_a_whole_robot(tmp_path, monkeypatch, case, robot):
    files = example(case, tmp_path)
    shop, changes = commission(files._replace(robot=files.robot.with_name(robot)), monkeypatch)
    assert (len(changes), collisions(shop)) == (len(shop.truth.joints), 0)

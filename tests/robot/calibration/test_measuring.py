"""Calibrating by hand, with the slips that people and motors make."""

import math
from dataclasses import replace

import numpy as np
import pytest

from reflexarc.cli.twin import guides_from_model
from reflexarc.hil.faults.spec import parse_faults
from reflexarc.hil.wire.hand import ATTITUDES, scrambled
from reflexarc.robot.calibration import directions, mounting
from reflexarc.robot.calibration.angles import parse_pose
from reflexarc.runtime import rotations
from reflexarc.runtime.errors import DeviceError, InputError, RefusedError
from reflexarc.runtime.files.calibration_place import calibrated
from reflexarc.runtime.files.mounting import parse_mounting
from reflexarc.runtime.files.robot import load_robot, parse_robot

from families import each, light_arm
from support import change_scene
from workshop import Person, Workshop


def built(files, seed=3):
    robot = load_robot(files.robot)
    return robot, Workshop(scrambled(robot, seed))


def assert_recovered(robot, shop, turn=math.tau):
    for name, found in calibrated(robot).joints.items():
        true = shop.truth.joints[name]
        assert found.sign == true.sign, shop.person.told
        assert abs(math.remainder(found.offset_rad - true.offset_rad, turn)) < 0.005
    assert shop.ever_on == set()


def inject(shop, spec):
    shop.rig.inject(*parse_faults([spec], shop.truth))


@each()
def test_every_family_is_calibrated_with_its_torque_off(arm, family):
    robot, shop = built(light_arm(arm, family))
    assert shop.calibrate(robot)["ok"], shop.person.told
    assert_recovered(robot, shop)


def test_a_geared_joint_is_found_to_within_its_motors_turn(arm):
    change_scene(arm, "-2 2", "-1 1")
    robot, shop = built(arm.edit({"joints.elbow.gear": 2, "joints.elbow.range_rad": [-1, 1]}))
    shop.calibrate(robot, pose={"shoulder": -1.0})
    assert_recovered(robot, shop, math.pi)


@pytest.mark.parametrize("matrix", [[[1, 1], [1, -1]], [[1, 0], [0.5, 1]]])
def test_coupled_joints_are_calibrated_together(arm, matrix):
    changes = {f"joints.{name}.range_rad": [-1.6, 0.1] for name in ("shoulder", "elbow")}
    for old in ("-2 1.5", "-2 2"):
        change_scene(arm, old, "-1.6 0.1")
    robot, shop = built(
        arm.edit(changes | {"couplings.wrist": {"joints": ["shoulder", "elbow"], "matrix": matrix}})
    )
    assert list(shop.calibrate(robot, ["elbow"])["results"]) == ["shoulder", "elbow"]
    assert_recovered(robot, shop)


def test_wheels_get_their_direction_and_the_imu_its_mounting(balancer):
    robot, shop = built(balancer)
    person = Person(
        shop.hand, {4: lambda: shop.hand.tilt(rotations.inverse(ATTITUDES["left-down"]))}
    )
    assert shop.calibrate(robot, person=person)["ok"]
    assert person.heard("the two tilts do not fit together")
    assert "its top goes forward" in person.steps[0].text
    found = calibrated(robot)
    assert [j.sign for j in found.joints.values()] == [j.sign for j in shop.truth.joints.values()]
    mountings = found.sensors["imu"].mounting, shop.truth.sensors["imu"].mounting
    assert abs(np.dot(*mountings)) == pytest.approx(1)


def test_stops_that_are_not_the_models_give_no_zero_and_narrow_the_travel(arm):
    change_scene(arm, 'range="-2 2"', 'range="-1.5 2.2"')
    robot, shop = built(arm)
    assert shop.calibrate(robot)["results"]["elbow"]["method"] == "pose"
    assert_recovered(robot, shop)
    assert calibrated(robot).joints["elbow"].travel == pytest.approx((-1.5, 2), abs=0.005)


def test_a_joint_without_stops_keeps_its_travel(arm):
    robot, shop = built(arm)
    person = Person(shop.hand, {1: "elbow -0.2", 2: "elbow 0.2"})
    result = shop.calibrate(robot, ["elbow"], person, keep_travel=True)["results"]["elbow"]
    assert (result["sign"], result["range_rad"]) == (shop.truth.joints["elbow"].sign, None)


def test_a_servo_whose_travel_crosses_its_wrap_is_not_saved(arm):
    robot = load_robot(light_arm(arm, "feetech").robot)
    shop = Workshop(robot)
    inject(shop, "bias:elbow,rad=2")
    report = shop.calibrate(robot, ["elbow"])
    assert (report["ok"], report["file"]) == (False, None)
    assert "wrap" in (remark := report["results"]["elbow"]["remarks"][0])
    assert "115 degrees" in remark


def test_moving_the_wrong_joint_names_both_ids(arm):
    robot, shop = built(arm)
    person = Person(shop.hand, {1: "elbow high"})
    assert shop.calibrate(robot, person=person)["file"] is None
    assert person.heard("ids 1 and 2 are mixed up")


def test_a_joint_that_left_its_stop_before_enter_is_measured_again(arm):
    robot, shop = built(arm)

    def let_it_sink():
        shop.clock.call_at(shop.clock.now_ns() + 200_000_000, lambda: shop.hand.move("shoulder", 1))

    person = Person(shop.hand, {1: let_it_sink})
    shop.calibrate(robot, person=person)
    assert person.heard("0.50 rad further")
    assert_recovered(robot, shop)


def test_a_motor_that_loses_its_turns_on_the_way_is_measured_again(arm):
    robot = load_robot(arm.robot)
    shop = Workshop(robot)

    def restart():
        inject(shop, "reboot:elbow")
        shop.clock.sleep_until(shop.clock.now_ns() + 1)

    person = Person(shop.hand, {3: restart})
    shop.calibrate(robot, person=person)
    assert person.heard("lost count of its turns")
    assert_recovered(robot, shop)


def test_leaving_off_keeps_what_was_measured_and_what_was_there_before(arm):
    robot, shop = built(arm)
    report = shop.calibrate(robot, person=Person(shop.hand, {3: "quit"}))
    assert (report["ok"], report["uncalibrated"], report["previous"]) == (False, ["elbow"], None)
    first = (path := arm.robot.with_name("robot.calibration.toml")).read_text()
    report = shop.calibrate(robot, person=Person(shop.hand, {0: "skip"}))
    assert path.with_name("robot.calibration.1.toml").read_text() == first
    assert_recovered(robot, shop)


def test_a_holding_motor_is_released_only_on_request(arm):
    arm.edit({"safety.motor_timeout_s": 60})
    robot = load_robot(arm.robot)
    shop = Workshop(robot)
    shop.hold(arm)
    with pytest.raises(RefusedError, match="may be holding a load"):
        shop.calibrate(robot)
    assert shop.on() == {"shoulder", "elbow"}
    assert shop.calibrate(robot, ["elbow"], release=True)["ok"]
    assert shop.on() == set()


def test_a_silent_motor_is_named(arm):
    robot, shop = built(arm)
    inject(shop, "silent:elbow")
    with pytest.raises(DeviceError, match="no answer from elbow"):
        shop.calibrate(robot)


def test_directions_come_from_the_model_and_reach_a_computer_without_one(arm, monkeypatch):
    robot = load_robot(arm.robot)
    guides = guides_from_model(robot)
    assert guides["shoulder"].high == (
        "clockwise, seen from the robot's own left side "
        "(from the starting pose, its far end swings forward)"
    )
    assert guides["shoulder"].zero.endswith("elbow is straight forward from its axis")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "--print-guide" in directions.guides_for(robot, guides_from_model)[1]
    with_guide = parse_robot(robot.text + directions.guide_text(guides), robot.path)
    assert directions.guides_for(with_guide, guides_from_model) == (guides, None)
    shop = Workshop(scrambled(robot, 0))
    shop.calibrate(replace(robot, twin=None))
    assert_recovered(robot, shop)


@pytest.mark.parametrize(("leg", "way"), [("FL", "outward"), ("RR", "inward")])
def test_left_and_right_are_the_same_for_the_robot_and_for_the_viewer(go2, leg, way):
    """Both hips turn about x, so a rising angle swings the foot towards y."""
    assert guides_from_model(load_robot(go2.robot))[f"{leg}_hip_joint"].high == (
        "clockwise, seen from behind "
        f"(from the starting pose, its far end swings {way}, to the robot's own left)"
    )


def about(axis, degrees):
    half = math.radians(degrees) / 2
    return math.cos(half), *(math.sin(half) * (axis == each) for each in "xyz")


@pytest.mark.parametrize("site", [about("x", 0), about("z", 90), about("y", 180)])
@pytest.mark.parametrize(("slant", "is_square"), [(2, True), (12, False)])
def test_rough_tilts_give_a_square_mounting_only_if_it_is_one(site, slant, is_square):
    square = ["down", "left", "forward"]
    to_base = rotations.multiply(
        about("y", slant), rotations.multiply(site, parse_mounting(square))
    )
    crooked = rotations.multiply(about("x", 4), about("y", 30))
    attitudes = about("x", 0), crooked, about("x", -40)
    ups = [-np.array(rotations.gravity(rotations.multiply(a, to_base))) for a in attitudes]
    measured = mounting.sensor_to_base(*ups)
    found = mounting.choose_mounting(measured, site, (1, 0, 0, 0), exact=False)
    assert (found.value == square, found.is_measured) == (is_square, not is_square)
    trimmed = mounting.choose_mounting(measured, site, (1, 0, 0, 0), exact=True)
    seen = rotations.rotate(rotations.multiply(site, trimmed.value), ups[0])
    assert seen == pytest.approx((0, 0, 1), abs=1e-4)


def test_a_pose_is_typed_in_radians_degrees_or_words(arm):
    robot = load_robot(arm.robot)
    pose = parse_pose(["rest", "el*=-90deg"], robot, list(robot.joints))
    assert pose == pytest.approx({"shoulder": -1.5708, "elbow": -math.pi / 2})
    for spec, message in ("90", "cannot be at 90"), ("nan", "write an angle"), ("knee=0", "knee"):
        with pytest.raises(InputError, match=message):
            parse_pose([spec], robot, list(robot.joints))

import re
import struct
import tomllib
from pathlib import Path

import numpy as np
import pytest

from reflexarc.hil.twin import Twin
from reflexarc.models.importers.robot.init import init_robot
from reflexarc.runtime.clock import VirtualClock
from reflexarc.runtime.files.robot import load_robot

LINK = """<link name="{}"><inertial><mass value="1"/>
  <inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
  <visual><geometry><mesh filename="package://cart/meshes/looks.dae"/></geometry></visual>
  <collision><geometry>{}</geometry></collision></link>"""
JOINT = """<joint name="{0}" type="{1}"><parent link="base"/><child link="{0}_link"/>
  <origin xyz="{2}" rpy="{3}"/><axis xyz="0 1 0"/>{4}</joint>"""
BALL = '<sphere radius="0.1"/>'


def urdf(*joints, shape='<box size="0.2 0.2 0.1"/>'):
    parts = [LINK.format(f"{joint[0]}_link", BALL) + JOINT.format(*joint) for joint in joints]
    return f'<robot name="cart">{LINK.format("base", shape)}{"".join(parts)}</robot>'


LIMIT = '<limit lower="0.5" upper="1.5" effort="7" velocity="9"/>'
KNEE = "knee", "revolute", "0.2 0 -0.3", "0 0 0", LIMIT
WHEEL = "wheel", "continuous", "-0.2 0 -0.3", "0 0 0", LIMIT


def twin():
    return Twin(load_robot("robot.toml"), VirtualClock())


def held(desk, pose):
    """The summary of a run in which a policy only holds the pose."""
    robot = load_robot("robot.toml")
    count, names = len(robot.joints), ",".join(robot.joints)
    settings = f"default_pose={pose}", "gains.kp=40", "gains.kd=1", "action.scale=1"
    options = [f"--set={text}" for text in (*settings, "action.mode=position")]
    model = desk.model("m.onnx", count, count)
    desk.imported(model, "--rate=50", "--layout=dof_vel", "--joints", names, *options)
    return desk.report("run", "robot.toml", "policy.toml", "--duration", 0.5)


def test_the_file_runs_in_sim_as_it_is(desk):
    assert held(desk, [0.1, -0.2, 0.1, -0.2])["fell"] is False
    knee = load_robot("robot.toml").joints["left_knee"]
    assert (knee.travel, knee.max_torque_nm, knee.device) == ((-2, 0.5), 30, None)


def test_what_the_model_does_not_say_is_marked(desk):
    report = desk.init(desk.scene.replace(' ctrlrange="-30 30"', ""))
    marked = {joint["name"]: joint["placeholders"] for joint in report["joints"]}
    assert marked["left_hip"] == ["max_velocity_rad_s"]
    assert marked["left_knee"] == ["max_torque_nm", "max_velocity_rad_s"]
    assert "# TODO: placeholder torque, speed" in Path("robot.toml").read_text()
    assert re.search(r"left_hip +-1 to 1 +20 +30\?", desk.run("init", "scene.xml").out)


def test_the_commented_hardware_is_valid_once_filled_in(desk):
    text = Path("robot.toml").read_text()
    text = re.sub(r"^# (\[buses|motors =|imu =|device =|bus =|mounting =)", r"\1", text, flags=re.M)
    text = text.replace('"*" = {', '"*" = { ' + re.search(r"#   (device.*)", text)[1] + ",")
    desk.write("robot.toml", text)
    held(desk, [0.1, -0.2, 0.1, -0.2])
    summary = desk.report("run", "robot.toml", "policy.toml", "--on=wire", "--duration=0.2")
    assert summary["devices"]["left_knee"] == summary["devices"]["imu"] == "emulated"


def test_joints_follow_the_actuators_and_a_gear_multiplies_torque(desk):
    scene = desk.scene.replace('<motor joint="left_hip" ctrlrange="-20 20"/>', "")
    report = desk.init(scene.replace('joint="right_hip"', 'joint="right_hip" gear="-3"'))
    torques = [(joint["name"], joint["max_torque_nm"]) for joint in report["joints"]]
    assert torques == [("left_knee", 30), ("right_hip", 60), ("right_knee", 30)]
    assert "left_hip" in report["notes"][0]


def test_a_rotated_imu_site_becomes_the_mounting(desk):
    scene = desk.scene.replace('name="imu"', 'name="imu" euler="0 0 1.5708"')
    report = desk.init(scene)
    assert report["imu"] == {"site": None}
    assert "rotated by 90 degrees" in report["doubts"][0]
    assert '# mounting = ["left", "backward", "up"]' in Path("robot.toml").read_text()
    report = desk.init(scene, "--imu-site", "imu")
    assert report["imu"] == {"site": "imu"}
    assert "rotated by 90 degrees" in report["doubts"][0]


def test_an_imu_that_would_count_as_fallen_is_pointed_out(desk):
    scene = desk.scene.replace('name="imu"', 'name="imu" euler="2 0 0"')
    assert "counts as fallen" in desk.init(scene, "--imu-site=imu")["doubts"][-1]


def test_a_model_without_floor_or_pose_gets_a_scene(desk):
    scene = re.sub(r'<geom type="plane".*|<keyframe>.*', "", desk.scene)
    report = desk.init(scene.replace("-2 0.5", "-2 -0.2"))
    assert "lacks a floor and a starting pose" in report["notes"][0]
    assert report["scene"] == "robot-scene.xml"
    assert held(desk, [0.29, -0.29, 0.29, -0.29])["fell"] is False


def test_mjcf_under_another_ending_is_copied_with_its_includes(empty_desk):
    empty_desk.write("model/body.xml", empty_desk.scene)
    path = empty_desk.write("model/biped.mjcf", '<mujoco><include file="body.xml"/></mujoco>')
    assert empty_desk.report("init", path)["scene"] == "robot-scene.xml"
    assert twin().qpos[7:].tolist() == [0.1, -0.2, 0.1, -0.2]


def test_an_arm_holds_when_it_stops_and_has_no_imu(desk):
    report = desk.init(re.sub(r"<freejoint/>|0 0 0.43 1 0 0 0 ", "", desk.scene))
    robot = load_robot("robot.toml")
    assert (robot.safety.stop, robot.sensors, report["floating_base"]) == ("hold", {}, False)
    assert robot.joints["left_knee"].rest_rad == -0.2


def test_ranges_in_degrees_by_mistake_are_pointed_out(desk):
    scene = re.sub(r"<compiler.*|<keyframe>.*", "", desk.scene)
    assert "degrees" in desk.init(scene)["doubts"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_urdf_stands_on_a_floor_with_its_own_limits(empty_desk, encoding):
    imu = "imu", "fixed", "0 0 0", "3.14159 0 0", ""
    path = empty_desk.write("cart.urdf", urdf(KNEE, WHEEL, imu).encode(encoding))
    report = empty_desk.report("init", path)
    knee, wheel = load_robot("robot.toml").joints.values()
    assert (knee.travel, knee.max_torque_nm, knee.max_velocity_rad_s) == ((0.5, 1.5), 7, 9)
    assert wheel.continuous
    assert "rotated by 180" in report["doubts"][0]
    np.testing.assert_allclose(twin().qpos[[2, 7]], [0.402, 0.55])


def test_a_urdf_with_one_limb_is_taken_as_bolted_down(empty_desk):
    path = empty_desk.write("arm.urdf", urdf(KNEE))
    assert not empty_desk.report("init", path)["floating_base"]
    assert held(empty_desk, [1.0])["ok"]
    assert empty_desk.report("init", path, "--force", "--floating-base")["floating_base"]


def test_a_urdfs_meshes_are_found_and_a_missing_one_is_named(empty_desk):
    corners = np.vstack([np.zeros(3), np.diag([0.1, 0.1, -0.9])])
    faces = [np.delete(corners, i, 0).ravel() for i in range(4)]
    stl = b"".join(struct.pack("<12fH", 0, 0, 0, *face, 0) for face in faces)
    shape = '<mesh filename="package://cart/meshes/base.dae"/>'
    path = empty_desk.write("renamed/urdf/cart.urdf", urdf(KNEE, WHEEL, shape=shape))
    assert "base.dae is missing" in empty_desk.report("init", path)["doubts"][0]
    empty_desk.write("renamed/meshes/base.stl", struct.pack("<80xI", 4) + stl)
    assert empty_desk.report("init", path, "--force")["doubts"] == []
    assert twin().qpos[2] == pytest.approx(0.902, abs=1e-4)


def test_a_mimic_joint_follows_and_an_impossible_inertia_is_mended(empty_desk):
    twin_knee = "other", "revolute", "0 0.3 0", "0 0 0", LIMIT + '<mimic joint="knee"/>'
    text = urdf(KNEE, twin_knee).replace('izz="0.01"', 'izz="-1"', 1)
    report = empty_desk.report("init", empty_desk.write("cart.urdf", text))
    assert [joint["name"] for joint in report["joints"]] == ["knee"]
    assert "sphere's: base" in report["doubts"][0]
    assert twin().model.neq == 1


def test_names_stay_text(desk):
    name = 'a "hip" [1] ü\\'
    desk.init(
        desk.scene.replace("left_hip", name.replace('"', "&quot;")).replace("biped", "b&#10;x")
    )
    tables = tomllib.loads(Path("robot.toml").read_text())
    assert (next(iter(tables["joints"])), tables["name"]) == (name, "b\nx")


def test_an_edited_file_is_replaced_only_with_force(desk):
    assert desk.run("init", "scene.xml").status == 0  # it would be the same
    desk.write("robot.toml", "mine")
    assert "--force" in desk.report("init", "scene.xml", status=2)["error"]
    assert Path("robot.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, ["--imu-site", "imus"], "Did you mean 'imu'?"),
        (None, ["--keyframe", "hom"], "Did you mean 'home'?"),
        (None, ["--fixed-base"], "is for a URDF"),
        (None, ["-o", "."], "not a regular file"),
        (None, ["-o", "robot.xml"], "not the name of a .toml file"),
        ("", [], "is not XML"),
        ("<mujoco><worldbody>", [], "MuJoCo cannot load"),
        ("<mujoco/>", [], "nothing to drive"),
        ("<robot><link>", [], "not valid XML"),
        ('<robot xmlns:xacro="http://ros.org/xacro"><xacro:leg/></robot>', [], "Expand it first"),
        (
            '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>',
            [],
            "name",
        ),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(empty_desk, text, options, message):
    path = empty_desk.write("scene.xml", empty_desk.scene if text is None else text)
    assert message in empty_desk.report("init", path, *options, status=2)["error"]
    assert list(Path().iterdir()) == [path]


def test_a_slide_and_a_gripper_are_marked_as_such(tmp_path):
    body = '<body><joint name="{}" type="{}" range="0 0.3"/><geom size="0.05"/></body>'
    bodies = body.format("rail", "slide") + body.format("left_finger", "hinge")
    scene = tmp_path / "scene.xml"
    scene.write_text(f'<mujoco><compiler angle="radian"/><worldbody>{bodies}</worldbody></mujoco>')
    init_robot(scene, tmp_path / "robot.toml")
    joints = load_robot(tmp_path / "robot.toml").joints.values()
    assert [(joint.sliding, joint.gripper) for joint in joints] == [(True, False), (False, True)]

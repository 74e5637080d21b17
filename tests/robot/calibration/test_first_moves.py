"""`jog` and `run --dry-run`."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from reflexarc.cli.main import reflexarc as cli
from reflexarc.hil.directions import guides_from_model
from reflexarc.hil.faults.host import LoopKilledError
from reflexarc.hil.wire.hand import scrambled
from reflexarc.hil.worlds import open_twin_unarmed
from reflexarc.robot.calibration.dry_run import DryRun
from reflexarc.robot.jog import Jog, weakened
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError, RefusedError
from reflexarc.runtime.files.robot import load_robot

from families import each, light_arm
from support import WAIVED
from workshop import Workshop

WIRE = Options(on="wire")


def jog(shop, robot, name, by, torque_nm=None, each_tick=lambda session: None):
    """Returns the result, and the most torque that the twin's joint has had."""
    sessions, torques = [], [0.0]
    jogger = Jog(weakened(robot, name, torque_nm), name, WIRE, shop.session)
    jogger.go_to(jogger.start + by)

    def operate():
        torques.append(abs(shop.rig.twin.forces).max())
        each_tick(sessions[0])
        return not jogger.has_stopped

    return jogger.run(operate, on_open=sessions.append), max(torques)


@each()
def test_a_jog_moves_one_joint_weakly_and_switches_no_other_on(arm, family):
    robot = load_robot(light_arm(arm, family).edit({"safety.fade_s": 0.1}).robot)
    shop = Workshop(robot)
    shop.hand.move("shoulder", -1.5708)
    result, most_nm = jog(shop, robot, "elbow", 0.2)
    assert (result["faults"], result["resisted"]) == ([], False)
    assert 0.1 < result["to_rad"] < 0.21
    assert most_nm <= 0.46
    shop.clock.sleep_until(shop.clock.now_ns() + 10**8)
    assert (shop.ever_on, shop.on()) == ({"elbow"}, set())


@each("robstride", "feetech")
def test_a_jog_stops_at_resistance_and_leaves_off_pushing(arm, family):
    robot = load_robot(light_arm(arm, family).robot)
    shop = Workshop(robot)
    shop.hand.obey("elbow 0")
    result, most_nm = jog(shop, robot, "elbow", 1.5)
    assert (result["ok"], result["resisted"], result["faults"]) == (False, True, [])
    assert 0.3 < most_nm <= 0.46


@pytest.mark.parametrize("is_held", [False, True])
def test_a_wheel_is_jogged_by_speed(balancer, is_held):
    robot = load_robot(balancer.robot)
    shop = Workshop(robot)
    shop.hand.obey("right_wheel 0" if is_held else "upright")
    result, _ = jog(shop, robot, "right_wheel", -1)
    assert (result["ok"], result["resisted"]) == (not is_held, is_held)
    assert result["to_rad"] - result["from_rad"] == pytest.approx(0 if is_held else -1, abs=0.1)


@pytest.mark.parametrize(
    ("start_rad", "by", "why"), [(0, 0.1, "It met a stop"), (None, 9, "Its travel is")]
)
def test_a_jog_that_falls_short_says_so_and_fails(arm, start_rad, by, why):
    robot = load_robot(
        light_arm(arm, "robstride").edit({"joints.elbow.range_rad": [-1, 0.3]}).robot
    )
    shop = Workshop(robot)
    shop.hand.move("shoulder", -1.5708)
    if start_rad is not None:
        shop.hand.move("elbow", start_rad)
    result, _ = jog(shop, robot, "elbow", by)
    assert (result["ok"], result["faults"]) == (False, [])
    assert f"of the {by:.3f} rad asked. {why}" in result["shortfall"]


def test_a_coupled_joints_partner_is_held(arm):
    coupling = {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [0.5, 1]]}
    changes = {"couplings.wrist": coupling, "joints.elbow.range_rad": [-1, 1]}
    robot = load_robot(light_arm(arm, "robstride").edit(changes).robot)
    result, _ = jog(Workshop(robot), robot, "elbow", 0.3, 1.2)
    assert result["ok"]
    assert result["to_rad"] == pytest.approx(0.3, abs=0.06)


def test_the_guardian_ends_a_jog_whose_loop_dies_even_on_a_robot_that_holds(arm):
    robot = load_robot(arm.edit({"safety.motor_timeout_s": 60}).robot)
    shop = Workshop(robot)

    def die(session):
        session.loop.guardian.take_over()
        session.loop._send_outputs = session.loop.stop_frames.send_now = lambda: None
        raise LoopKilledError

    with pytest.raises(LoopKilledError):
        jog(shop, robot, "elbow", 0.5, each_tick=die)
    assert shop.on() == {"elbow"}
    shop.clock.sleep_until(shop.clock.now_ns() + 3 * 10**9)
    assert shop.on() == set()


def test_a_jog_is_refused_if_it_is_strong_or_would_weaken_a_hold(arm):
    robot = load_robot(arm.robot)
    with pytest.raises(InputError, match=r"at most 7\.5"):
        weakened(robot, "elbow", 8)
    (shop := Workshop(robot)).hold(arm)
    with pytest.raises(RefusedError, match="may be holding a load"):
        jog(shop, robot, "shoulder", 0.1)
    assert shop.on() == {"shoulder", "elbow"}
    assert shop.rig.devices.emulators["shoulder"].shaft.watched.cap_nm == 15


def dry_run(files, truth=None, orders=(), **options):
    pipeline = files.pipeline()
    shop = Workshop(truth or pipeline.robot)
    for name, joint in pipeline.policy.joints.items():
        shop.hand.move(name, joint.default_rad)
    for order in orders:
        shop.hand.obey(order)
    shop.clock.sleep_until(shop.clock.now_ns() + 3 * 10**8)
    guides = guides_from_model(pipeline.robot)
    result = DryRun(pipeline, Options(on="wire", duration_s=0.6, **options), guides).run(
        shop.open_world
    )
    assert shop.ever_on == set()
    assert not shop.rig.twin.forces.any()
    return result, {each["label"]: each for each in result["inputs"]}


@each()
def test_a_dry_run_switches_no_motor_on(arm, family):
    result, _ = dry_run(light_arm(arm, family))
    assert (result["ok"], result["steps"] >= 30) == (True, True), result["problems"]


def test_a_dry_run_shows_an_imu_that_is_upside_down(balancer):
    assert dry_run(balancer)[0]["ok"]
    result, inputs = dry_run(balancer, scrambled(load_robot(balancer.robot), 0))
    assert not result["ok"]
    assert inputs["gravity.z"]["value"] > 0.9
    assert "mounting" in inputs["gravity.z"]["remark"]


def test_a_dry_run_fails_joints_that_are_within_their_travel_and_far_from_the_default_pose(go2):
    assert dry_run(go2, orders=["* high", "start"])[0]["ok"]
    result, inputs = dry_run(go2, orders=["FL_thigh_joint 3.4", "RR_thigh_joint 1.6"])
    failed = {label: e["expected"] for label, e in inputs.items() if e["status"] == "failed"}
    assert not result["ok"]
    assert failed == {
        "joint_position.FL_thigh_joint": [0.3, 1.3],
        "joint_position.RR_thigh_joint": [0.5, 1.5],
    }


def test_a_dry_run_judges_the_pose_of_a_joint_that_the_policy_does_not_observe(arm):
    result, inputs = dry_run(arm, orders=["elbow 1.1"])
    assert "joint_position.elbow" not in inputs
    assert (result["ok"], [text.split()[0] for text in result["problems"]]) == (False, ["elbow"])


@pytest.mark.parametrize("world", ["sim", "wire"])
def test_a_twin_is_held_in_the_default_pose_for_its_dry_run(go2, world):
    pipeline = go2.edit(policy={"default_pose.FL_thigh_joint": 2}).pipeline()
    result = DryRun(pipeline, Options(on=world, duration_s=0.2), {}).run(open_twin_unarmed)
    values = {each["label"]: each["value"] for each in result["inputs"]}
    assert result["ok"]
    assert values["joint_position.FL_thigh_joint"] == pytest.approx(2, abs=0.01)


def test_a_dry_run_gives_a_gates_ranges_in_physical_units(go2, tmp_path):
    pipeline = go2.pipeline()
    ranges = {"labels": pipeline.labels, "low": [0.5] * 45, "high": [1.0] * 45}
    gate = {"format": 1, "model_sha256": pipeline.digest, "observations": ranges}
    (path := tmp_path / "gate.json").write_text(json.dumps(gate))
    _, inputs = dry_run(go2, gate=path)
    assert (inputs["angular_velocity.x"]["gate"], inputs["gravity.z"]["status"]) == (
        [2, 4],
        "warning",
    )
    assert inputs["previous_action.FL_hip_joint"]["status"] == "drifts"


def test_the_command_explains_the_drift(balancer, monkeypatch):
    monkeypatch.setattr("reflexarc.cli.dry_run.count_interruptions", lambda: int)
    done = CliRunner().invoke(cli, ["run", *map(str, balancer), "--dry-run", "--duration", "0.2"])
    assert (done.exit_code, "gravity.z" in done.stdout, "drift" in done.stdout) == (0, True, True)


BASE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["mujoco", "onnx", "tomlkit", "yaml"]))
from reflexarc.cli.main import reflexarc
from reflexarc.runtime.errors import DeviceError
robot, policy = sys.argv[1:]
dry = ["run", robot, policy, "--on=hardware", "--dry-run"]
for words in ["calibrate", robot], ["jog", robot, "elbow", "--by=0.1", "-y"], dry:
    try:
        reflexarc(words, standalone_mode=False)
    except DeviceError as error:
        print(error)
"""


def test_all_three_reach_their_port_on_the_base_install(arm, tmp_path):
    light_arm(arm, "feetech").edit({"buses.can.port": str(tmp_path / "unplugged")} | WAIVED)
    done = subprocess.run(
        [sys.executable, "-c", BASE_INSTALL, *arm], capture_output=True, text=True
    )
    assert done.stdout.count("cannot open") == 3, done.stdout + done.stderr

import json
import shutil

import numpy as np
import pytest

from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.robot.world import require_devices
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.training.mlp import to_onnx

from robot_computer import release_of
from support import REMOVE, ROOT, Files, data_folder, example, linear_model, reflexarc

GO1 = ROOT / "examples/go1_playground"


@pytest.fixture
def go1(tmp_path):
    """On its estimator, and with no velocity sensor at all."""
    files = example("go1_playground", tmp_path).edit({"sensors.base_velocity": REMOVE})
    return Files(files.robot, files.robot.with_name("estimated") / "policy.toml")


def test_the_go1_walks_over_the_wire_on_its_estimator_alone(go1):
    require_devices(go1.pipeline().robot, go1.pipeline().sensors_used, "hardware")
    summary = run(go1.pipeline(), Options(on="wire", duration_s=20), [0.5, 0, 0])
    assert summary["ok"] and set(summary["devices"].values()) == {"emulated"}
    assert summary["distance_m"] == pytest.approx(10.02, rel=0.15)
    assert summary["estimator_error_mps"] is None


def test_a_run_reports_the_error_where_the_twin_can_tell_it(go1):
    def error_mps():
        pipeline = Pipeline(
            load_robot(GO1 / "robot.toml"), load_policy(go1.policy), estimator=model
        )
        return run(pipeline, Options(duration_s=3), [0.7, -0.3, 0.4])["estimator_error_mps"]

    model = None
    assert 0.01 < error_mps() < 0.1
    model = linear_model(np.zeros((go1.pipeline().estimator.network.input.size, 3)))
    assert error_mps() > 0.3


def test_one_command_learns_the_speed_of_another_robot(balancer, tmp_path):
    """Its policy is a feedback law on the base's own velocity, of which it has no sensor."""
    terms = [{"term": "gravity"}, {"term": "angular_velocity"}, {"term": "joint_velocity"}]
    terms += [{"term": "linear_velocity"}, {"term": "command", "names": ["vx"]}]
    forward = np.array([30, 0, 0, 0, 3, 0, 0.5, 0.5, 6, 0, 0, -6]) / 20
    balancer.with_model(to_onnx([(np.c_[forward, forward], np.zeros(2))]))
    commands = [{"name": "vx", "range": [-0.5, 0.5]}]
    balancer.edit(policy={"observation.terms": terms, "commands": commands})
    options = "-o", tmp_path / "out", "--episodes", 16, "--jobs", 1, "--json"
    report = json.loads(reflexarc("estimator", *balancer, *options).stdout)
    assert report["rms_error_mps"] < report["rms_velocity_mps"] / 3

    balancer.policy.with_name("policy.onnx").unlink()  # the result has its own copy
    pipeline = Files(balancer.robot, report["policy"]).pipeline()
    assert "joint_position" not in [table["term"] for table in pipeline.policy.terms]
    summary = run(pipeline, Options(on="wire", duration_s=6), [0.4])
    assert summary["ok"] and summary["tracking_error_mps"] < 0.15


def test_a_recording_replays_and_check_passes_with_the_files_elsewhere(go1, tmp_path):
    record = tmp_path / "run.mcap"
    run(go1.pipeline(), Options(on="wire", duration_s=1, record=record), [0.5, 0, 0])
    rollout = data_folder() / "policies/go1_playground/reference.npz"
    assert reflexarc("check", *go1, "--rollout", rollout).returncode == 0
    shutil.move(go1.policy.parent, tmp_path / "moved")
    assert "the estimator of the policy" in reflexarc("replay", record).stderr
    assert reflexarc("replay", record, "--model", tmp_path / "moved").returncode == 0


def test_a_release_has_it(go1, tmp_path):
    release = release_of(go1, "walk")
    for name, digest in release.manifest.files.items():
        (path := tmp_path / "release" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(release.contents[digest])
    sent = Files(go1.robot, tmp_path / "release/policies/0/policy.toml").pipeline()
    assert sent.estimator.model == go1.pipeline().estimator.model


def test_a_snapshot_has_the_estimators_history(go1):
    pipeline, random = go1.pipeline(), np.random.default_rng(0)
    pipeline.state.sensors["imu"][:] = [1] + [0] * 9

    def step(joints):
        pipeline.state.joints[:2] = joints
        assert pipeline.step() is None
        return pipeline.action.tolist()

    states = random.normal(0, 0.3, (6, 2, 12))
    step(states[0]), step(states[1])
    saved, actions = pipeline.snapshot(), [step(state) for state in states[2:]]
    pipeline.restore(saved)
    assert [step(state) for state in states[2:]] == actions


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"estimator.network.sha256": "00"}, "estimator.network.sha256: the digest"),
        ({"estimator.observation.history.length": 3}, "estimator.observation: the terms give 90"),
        ({"estimator.observation.terms": [{"term": "linear_velocity"}]}, "type 'velocity'"),
        ({"observation.terms": [{"term": "gravity"}]}, "nothing reads it"),
    ],
)
def test_an_estimator_that_does_not_fit_is_refused(go1, changes, message):
    with pytest.raises(InputError, match=message):
        go1.edit(policy=changes).pipeline()


def test_a_policy_that_reads_no_velocity_needs_none(balancer, tmp_path):
    result = reflexarc("estimator", *balancer, "-o", tmp_path / "out")
    assert result.returncode == 2 and "needs no estimator" in result.stderr
    assert not (tmp_path / "out").exists()

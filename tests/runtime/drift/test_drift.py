import json
import math
import random

import numpy as np
import pytest

from reflexarc.analysis.baseline import make_baseline
from reflexarc.cli.control import print_status
from reflexarc.hil.run import run
from reflexarc.robot.options import Options
from reflexarc.runtime.control.client import Client
from reflexarc.runtime.drift.monitor import Alarms
from reflexarc.runtime.drift.watches import Sign
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.telemetry.recording import read_recording

from support import PATIENT, ROOT, Files, change_scene, data_folder, linear_model, until_running

FRICTION_NM = 0.3


def wave(session, seconds, seed):
    chance = random.Random(seed)
    rates = [chance.uniform(2, 5) for _ in range(4)]
    for _ in range(round(seconds / 0.1)):
        a, b, c, d = (0.15 * math.sin(rate * session.time_s) for rate in rates)
        session.set_command([a + b, c + d])
        session.run(0.1)


def arm_with_friction(folder):
    files = Files.copy(ROOT / "tests/robots/arm", folder).with_model(linear_model(np.eye(2)))
    change_scene(files, 'damping="0.05"', f'damping="0.05" frictionloss="{FRICTION_NM}"')
    return files


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    files = arm_with_friction(folder / "arm")
    with files.session("sim", record=folder / "run.mcap") as session:
        until_running(session)
        for seed in range(16):
            wave(session, 4, seed)
    (folder / "baseline.json").write_text(make_baseline([folder / "run.mcap"]).model_dump_json())
    return files, folder / "baseline.json"


def findings(session):
    return [(f["code"], f["subject"]) for f in session.helpers.drift.summary()["findings"]]


def gate_file(files, folder, **changes):
    pipeline, path = files.pipeline(), folder / "gate.json"
    ranges = {"labels": pipeline.labels, "low": [-0.1, -0.1], "high": [0.1, 0.1]}
    gate = {"format": 1, "model_sha256": pipeline.digest, "observations": ranges, "pass_rate": 1}
    path.write_text(json.dumps(gate | changes))
    return path


def test_a_healthy_arm_raises_nothing_and_doubled_friction_is_named(healthy):
    with healthy[0].session("sim", baseline=healthy[1]) as session:
        until_running(session)
        wave(session, 25, seed=100)
        assert findings(session) == []
        session.rig.twin.model.dof_frictionloss[1] *= 2
        wave(session, 20, seed=101)
    assert findings(session) == [("drift_friction", "elbow")]


def test_late_frames_are_named(healthy):
    with healthy[0].session(baseline=healthy[1]) as session:
        until_running(session)
        session.inject("delay:elbow,ms=5")
        wave(session, 7, seed=102)
    assert findings(session) == [("drift_delay", "elbow")]


def test_a_heavier_load_shows_in_the_tracking(healthy):
    with healthy[0].session("sim", baseline=healthy[1]) as session:
        until_running(session)
        session.rig.twin.model.body_mass[-1] *= 1.5
        wave(session, 23, seed=103)
    assert findings(session)[0][0] == "drift_tracking"


def drive(session, seconds, slowest, fastest):
    chance = random.Random(seconds)
    for _ in range(seconds // 3):
        session.set_command([chance.uniform(slowest, fastest), 0, 0])
        session.run(3)


def test_a_short_and_narrow_baseline_judges_only_the_commands_that_it_saw(balancer, tmp_path):
    with balancer.session("sim", record=tmp_path / "run.mcap") as session:
        until_running(session)
        drive(session, 66, 0.2, 0.4)
    baseline = make_baseline([tmp_path / "run.mcap"])
    assert baseline.commands["vx"][1] == pytest.approx(0.4, abs=0.02)
    assert baseline.commands["yaw_rate"] == [0, 0]
    assert min(baseline.model.motion_scale[:2]) > 1e6  # or a long drive would be unfamiliar
    (path := tmp_path / "baseline.json").write_text(baseline.model_dump_json())
    with balancer.session("sim", baseline=path) as session:
        until_running(session)
        drive(session, 21, 0.2, 0.4)
        session.rig.twin.model.dof_frictionloss[-2:] += 0.01
        drive(session, 24, 0.42, 0.48)
        assert findings(session) == []
        drive(session, 24, 0.2, 0.4)
    assert ("drift_friction", "right_wheel") in findings(session)


def test_a_released_baseline_is_still_used():
    folder = data_folder() / "released/89df683/balancer"
    files = Files(folder / "robot.toml", folder / "policy.toml")
    with files.session(baseline=folder / "baseline.json") as session:
        until_running(session, [0.3, 0, 0])
        session.run(8)
        assert findings(session) == []
        session.rig.twin.model.dof_frictionloss[-2:] += 0.02
        session.run(12)
    assert ("drift_friction", "right_wheel") in findings(session)


def test_an_observation_outside_the_gates_reaches_the_summary_and_the_recording(arm, tmp_path):
    gate, path = gate_file(arm, tmp_path), tmp_path / "run.mcap"
    summary = run(arm.pipeline(), Options(duration_s=3, gate=gate, record=path), [0.05, 0.4])
    (finding,) = summary["drift"]["findings"]
    assert summary["ok"]
    assert f"{arm.pipeline().labels[1]} has been outside the gate's -0.1 to" in finding["message"]
    events = [event for _, event in read_recording(path).messages("/events")]
    assert [e["message"] for e in events if e["event"] == "warning"] == [finding["message"]]


def test_in_real_time_a_process_warns_through_status(arm, tmp_path, socket_path, capsys):
    options = {"realtime": True, "socket": socket_path, "gate": gate_file(arm, tmp_path)}
    with arm.edit(PATIENT | {"safety.ramp_rad_s": 5}).session("sim", **options) as session:
        until_running(session, [0.4, 0])
        assert session.run(60, lambda: findings(session))
        with Client(socket_path, timeout_s=30) as client:
            assert session.run(30, lambda: client.status()["drift"]["findings"])
            print_status(client.status())
    assert capsys.readouterr().out.count("the observation") == 1


def test_an_alarm_is_told_once_and_ends_only_well_under_its_limit():
    alarms = Alarms((told := []).append)
    for strength in [2, 0, 2, 2, 2, *[0.8] * 20, 2, 2, *[0.1] * 10]:
        alarms.update([Sign("drift_delay", "knee", "late", strength)])
    assert ["message" in finding for finding in told] == [True, False]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda files: files.edit(policy={"gains.kp": 33}), "differs in gains"),
        (lambda files: files.with_model(linear_model(0.9 * np.eye(2))), "differs in policy"),
    ],
)
def test_a_baseline_of_other_settings_is_noticed(healthy, arm, change, said):
    with pytest.raises(InputError, match=said):
        change(arm).session("sim", baseline=healthy[1])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: "[1]",
        lambda text: text[:5000],
        lambda text: text.replace('"format":1', '"format":2'),
        lambda text: text.replace('"hidden":96', '"hidden":95'),
        lambda text: text.replace('"delay_limit_ms":3.0', '"delay_limit_ms":NaN'),
    ],
)
def test_a_bad_baseline_does_not_stop_a_service(healthy, tmp_path, spoil):
    (path := tmp_path / "baseline.json").write_text(spoil(healthy[1].read_text()))
    gate = gate_file(healthy[0], tmp_path)
    with healthy[0].session("sim", baseline=path, gate=gate, drift_is_optional=True) as session:
        assert list(session.helpers.drift.summary()["against"]) == ["gate"]
    assert session.notices[0].startswith(f"drift is not watched against the baseline: {path}")


def test_the_gate_of_another_policy_is_refused(arm, tmp_path):
    with pytest.raises(InputError, match="the gate of another policy"):
        arm.session("sim", gate=gate_file(arm, tmp_path, model_sha256="0" * 64))


def test_a_short_recording_makes_no_baseline(arm, tmp_path):
    run(arm.pipeline(), Options(duration_s=2, record=tmp_path / "run.mcap"))
    with pytest.raises(InputError, match="a baseline needs 60"):
        make_baseline([tmp_path / "run.mcap"])

"""The files that earlier releases wrote still open whole, in the commands that use them."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from reflexarc.analysis.baseline import make_baseline
from reflexarc.hil.actuators.recorded_runs import recorded_runs
from reflexarc.hil.evidence.weighing import weigh
from reflexarc.models.actuators.model_file import load_model
from reflexarc.models.quantize.recorded import recorded_observations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.calibration_place import calibrated, uncalibrated
from reflexarc.runtime.files.policy import load_policy
from reflexarc.runtime.files.robot import load_robot
from reflexarc.runtime.telemetry.recording import read_recording
from reflexarc.training.env.recorded import recorded_starts

from support import data_folder, edit, reflexarc

FILES = "robot.toml", "policy.toml"
OPENED = {
    "program.py",
    *(f"{robot}/{name}" for robot in ("balancer", "quadruped") for name in (*FILES, "scene.xml")),
    *(f"balancer/{name}.toml" for name in ("faults", "gate", "robot.calibration")),
    *(f"balancer/{name}.json" for name in ("baseline", "gate", "xl330.actuator")),
    "balancer/run.mcap",
    "balancer/policy-int8-655f4755.onnx",
    "quadruped/policy-int8-65c94abb.onnx",
    "quadruped/policy-int8-5c442dc0.npz",
}


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = data_folder() / "released/89df683"
    copy = shutil.copytree(source, tmp_path / "released", copy_function=shutil.copyfile)
    for folder in (copy, *copy.glob("*/")):
        folder.chmod(0o755)
    return copy


def result_of(folder, *arguments, statuses=(0,)):
    done = reflexarc(*arguments, "--json", cwd=folder)
    assert done.returncode in statuses, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_no_released_file_is_left_out_of_these_tests():
    folder = data_folder() / "released"
    found = {str(path.relative_to(folder)) for path in folder.glob("*/**/*") if path.is_file()}
    assert found == {f"89df683/{name}" for name in OPENED}


def test_the_users_program_prints_the_same(released):
    done = subprocess.run(
        [sys.executable, "program.py"], cwd=released, capture_output=True, text=True, timeout=60
    )
    promised = re.findall(r"(?m)^    (.+)$", (data_folder() / "released/README.md").read_text())
    assert (done.stdout.splitlines(), done.stderr) == (promised, "")
    assert len(promised) == 3


def test_the_balancer_runs_with_its_faults_baseline_and_gate_result(released):
    folder = released / "balancer"
    given = "--fault", "faults.toml", "--baseline", "baseline.json", "--gate", "gate.json"
    how = "--on", "wire", "--duration", 2, "--record", "new.mcap"
    assert result_of(folder, "run", *FILES, *given, *how)["ok"]
    recording = read_recording(folder / "new.mcap")
    events = [event for _, event in recording.messages("/events")]
    injected = [event["message"] for event in events if event["event"] == "inject"]
    assert injected == tomllib.loads((folder / "faults.toml").read_text())["faults"]
    assert any(event["event"] == "drift_watched" for event in events)


def test_the_calibration_applies_to_the_joint_and_the_sensor_that_it_names(released):
    robot = calibrated(load_robot(released / "balancer/robot.toml"))
    stored = (released / "balancer/robot.calibration.toml").read_text()
    assert tomllib.loads(robot.calibration.text) == tomllib.loads(stored)
    assert uncalibrated(robot) == ["left_wheel"]


def test_the_quadruped_matches_its_reference_outputs_and_runs_on_its_actuator_model(released):
    assert result_of(released / "quadruped", "check", *FILES)["ok"]
    summary = result_of(released / "quadruped", "run", *FILES, "--duration", 0.5)
    assert (summary["ok"], summary["precision"], len(summary["actuators"])) == (True, "int8", 12)


def test_the_gates_settings_are_all_obeyed(released):
    how = "--settings", "gate.toml", "--recording", "run.mcap", "--no-margins", "--jobs", 1
    gate = result_of(released / "balancer", "gate", *FILES, *how, statuses=(0, 1))
    assert (gate["episodes"], gate["duration_s"], gate["required_pass_rate"]) == (4, 2, 0.5)
    assert (gate["ranges"]["payload"]["low"], gate["ranges"]["payload"]["high"]) == (0, 0.2)


def test_the_gates_result_makes_a_page(released):
    assert "4 of 4" in result_of(released / "balancer", "report", "gate.json")["headline"]


def test_the_actuator_model_keeps_every_value_and_drives_a_twin(released):
    path = released / "balancer/xl330.actuator.json"
    stored, read = json.loads(path.read_text()), load_model(path).model_dump(mode="json")

    def kept(theirs, ours):
        if isinstance(theirs, dict):
            return all(kept(value, ours[key]) for key, value in theirs.items())
        if isinstance(theirs, list):
            return all(kept(*pair) for pair in zip(theirs, ours, strict=True))
        return theirs == ours

    assert kept(stored, read)
    edit(path.with_name("robot.toml"), {"defaults.*.actuator": path.name})
    summary = result_of(path.parent, "run", *FILES, "--duration", 0.1, statuses=(0, 1))
    assert len(summary["actuators"]) == 2


def test_the_recording_is_reported_whole_with_its_fault_and_its_stages(released):
    folder = released / "balancer"
    made = result_of(folder, "report", "run.mcap")
    assert (made["whole"], made["ticks"], len(made["twin_error"])) == (True, 174, 2)
    assert (made["fault"]["code"], made["fault"]["subject"]) == ("stale_joint", "left_wheel")
    assert '<td>bus</td><td class="n">664</td>' in (folder / "report.html").read_text()
    ((_, stages),) = read_recording(folder / "run.mcap").messages("/stages")
    assert stages["bus"]["bins"] == [[1, 2], [1000, 120], [10000, 52]]
    (entry,) = weigh(load_robot(folder / "robot.toml"), [folder / "run.mcap"])["recordings"]
    assert (entry["origin"], entry["damage"]) == ("emulated", [])


def test_the_recording_replays_whole_with_the_fault_that_it_had(released):
    result = result_of(released / "balancer", "replay", "run.mcap")
    assert (result["ok"], result["whole"], result["ticks"]["compared"]) == (True, True, 174)
    assert [fault["code"] for fault in result["faults"]] == ["stale_joint"]


def test_the_recording_serves_the_readers_that_learn_from_it(released):
    folder = released / "balancer"
    robot, policy = load_robot(folder / FILES[0]), load_policy(folder / FILES[1])
    assert sum(map(len, recorded_observations(folder / "run.mcap", policy, 10))) == 101
    assert len(recorded_starts(robot, policy, [folder / "run.mcap"])) > 70
    with pytest.raises(InputError, match=r"runs for [12] s with fresh samples"):
        make_baseline([folder / "run.mcap"])
    with pytest.raises(InputError, match="no limb is ever clear of the ground"):
        recorded_runs(folder / "run.mcap", print)

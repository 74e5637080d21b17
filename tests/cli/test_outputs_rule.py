"""The rule of docs/outputs.md, over every file that a command writes."""

import contextlib
import json
import os
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from reflexarc.cli.main import reflexarc as cli
from reflexarc.deploy.pulling import pull_recordings
from reflexarc.models.policy_folder import PolicyFolder, choose_target
from reflexarc.models.progress import Quiet
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files import outputs
from reflexarc.runtime.files.cache import cache_folder
from reflexarc.runtime.files.outputs import BASELINE, GATE_RESULT, check_output, write_output
from reflexarc.runtime.files.policy import load_policy

from support import COMMAND, ROOT, Files

FILES = "robot.toml policy.toml"
GATE = f"gate {FILES} --episodes 1 --duration 1 --no-margins --jobs 1 -o out/a.json"
EXPORT = f"actuator export {FILES} -o out"
REPORT = "report run.mcap -o out/a.html"
TRAIN = f"train {FILES} --envs 1 --jobs 1 --steps 1 -o out"
OUTPUTS = [
    (EXPORT, "out/identified.csv"),
    (EXPORT, "out/identified.xml"),
    ("actuator fit run.mcap -o out/a.json", "out/a.json"),
    ("actuator fit run.mcap -o out/a.json", "out/a.png"),
    ("actuator record robot.toml --skip sweep --skip steps -o out/a.mcap", "out/a.mcap"),
    ("baseline run.mcap -o out/a.json", "out/a.json"),
    ("calibrate robot.toml --forget left_wheel", "robot.calibration.toml"),
    ("demo -o out/a.html", "out/a.html"),
    ("demo --record out/a.mcap", "out/a.mcap"),
    ("emulate robot.toml --duration 0.1 -o out/a.toml", "out/a.toml"),
    (f"estimator {FILES} -o out", "out/policy.toml"),
    (GATE, "out/a.json"),
    (f"gate {FILES} --replay 0 --record out/a.mcap", "out/a.mcap"),
    ("init scene.xml -o out/a.toml", "out/a.toml"),
    ("policy import bare.onnx --robot robot.toml -o out/a.toml", "out/a.toml"),
    ("policy quantize policy.toml --robot robot.toml -o out", "out/policy.toml"),
    (REPORT, "out/a.html"),
    (f"{REPORT} --video", "out/a.mp4"),
    (f"run {FILES} --duration 1 --record out/a.mcap", "out/a.mcap"),
    ("scan --bus ./absent --capture out/a.log", "out/a.log"),
    ("selftest robot.toml --on wire --capture out/a.log", "out/a.log"),
    ("stream robot.toml --duration 0.1 --socket ../sock --record out/a.mcap", "out/a.mcap"),
    (TRAIN, "out/checkpoint.pt"),
    (TRAIN, "out/progress.csv"),
    (TRAIN, "out/policy.toml"),
    (TRAIN, "out/float/policy.toml"),
]
USERS = {".json": b'{"format": 1}', ".html": b"<!doctype html>", ".mp4": b"\0\0\0\x20ftypisom"}


def invoke(line):
    return CliRunner().invoke(cli, line.split())


def assert_refused(line, name):
    error = invoke(line).exception
    assert isinstance(error, InputError) and name in str(error), error


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs") / "robot"
    Files.copy(ROOT / "examples/balancer", folder)
    shutil.copy(next(folder.glob("*.onnx")), folder / "bare.onnx")
    with contextlib.chdir(folder):
        assert invoke(f"run {FILES} --duration 1 --record run.mcap").exit_code == 0
    return folder


@pytest.fixture(autouse=True)
def desk(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "robot"))
    Path("out/float").mkdir(parents=True)


@contextlib.contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_list_has_every_option_that_names_an_output():
    commands, missing = list(cli.commands.items()), []
    for name, command in commands:
        commands += [(f"{name} {n}", c) for n, c in getattr(command, "commands", {}).items()]
        for flag in {"-o", "--record", "--capture"} & {o for p in command.params for o in p.opts}:
            if not any(line.startswith(name) and f" {flag} " in line for line, _ in OUTPUTS):
                missing.append(name)
    assert missing == ["remote pull-recordings"]  # it needs a robot, and has its own test below


@pytest.mark.parametrize(("line", "name"), OUTPUTS)
def test_a_users_file_a_pipe_or_a_folder_is_refused_and_nothing_is_written(line, name):
    path = Path(name)
    path.write_bytes(content := USERS.get(path.suffix, b"mine"))
    before = set(Path().rglob("*"))
    assert_refused(line, name)
    assert path.read_bytes() == content
    path.unlink()
    os.mkfifo(path)
    assert_refused(line, name)
    assert stat.S_ISFIFO(path.stat().st_mode)
    path.unlink()
    path.mkdir()
    assert_refused(line, name)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("line", dict(OUTPUTS))
def test_a_disk_without_room_is_refused(line):
    before = set(Path().rglob("*"))
    with no_room():
        error = invoke(line).exception
    assert isinstance(error, InputError) and "cannot write" in str(error), error
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("line", "name"),
    [each for each in OUTPUTS if each[0] in (GATE, EXPORT, REPORT) or "selftest" in each[0]],
)
def test_its_own_file_is_replaced_until_it_is_edited(line, name):
    path = Path(name)
    for _ in range(2):
        assert not isinstance(invoke(line).exception, InputError)
    path.write_bytes(edited := path.read_bytes() + b"\n\n")
    assert_refused(line, f"{name} has been changed")
    assert path.read_bytes() == edited and not list(Path("out").glob("*.1.*"))
    shutil.rmtree(cache_folder("outputs"))  # as on another computer
    assert not isinstance(invoke(line).exception, InputError)
    assert path.with_stem(f"{path.stem}.1").read_bytes() == edited != path.read_bytes()


def test_another_commands_file_is_refused():
    write_output(path := Path("a.json"), BASELINE, b"{}")
    with pytest.raises(InputError, match="is not a gate's result"):
        check_output(path, GATE_RESULT)


def test_the_result_of_a_run_that_overlaps_this_one_is_kept(tmp_path, monkeypatch):
    outputs.check_output(path := tmp_path / "gate.json", outputs.GATE_RESULT)
    with monkeypatch.context() as in_another_process:
        in_another_process.setattr(outputs, "_when_checked", {})
        outputs.write_output(path, outputs.GATE_RESULT, b"theirs")
    outputs.write_output(path, outputs.GATE_RESULT, b"ours")
    assert (path.read_bytes(), path.with_stem("gate.1").read_bytes()) == (b"ours", b"theirs")


def test_a_file_that_appears_during_the_work_is_kept_and_a_link_stays_a_link():
    (link := Path("a.json")).symlink_to("out/b.json")
    check_output(link, BASELINE)
    link.write_text("mine")
    write_output(link, BASELINE, b"new")
    assert (Path("a.1.json").read_text(), Path("out/b.json").read_text()) == ("mine", "new")
    with no_room(), pytest.raises(InputError, match="cannot write"):
        write_output(link, BASELINE, b"newer")
    assert link.is_symlink() and link.read_text() == "new"


@pytest.mark.parametrize("is_same_computer", [True, False])
def test_a_generated_policy_keeps_its_hand_edits_and_the_files_of_its_copies(is_same_computer):
    source = load_policy("policy.toml")

    def generate(model):
        folder = PolicyFolder(source, choose_target(source, Path("out")))
        folder.document["network"].update(stored := folder.store(model, "policy-int8.onnx"))
        folder.write()
        return Path("out", stored["file"])

    first, second = generate(b"1"), generate(b"2")
    shutil.copy(path := Path("out/policy.toml"), "out/tuned.toml")
    generate(b"3")
    assert (first.exists(), second.exists()) == (False, True)
    path.write_text(edited := path.read_text().replace("rate_hz = ", "rate_hz = 1"))
    if not is_same_computer:
        shutil.rmtree(cache_folder("outputs"))
    with pytest.raises(InputError, match="Move or delete it"):
        generate(b"4")
    assert path.read_text() == edited


def test_pulling_continues_a_recording_and_keeps_any_other_of_that_name():
    class Robot:
        def ask(self, request, **_):
            return {"sizes": {"a.mcap": 4, "b.mcap": 4}, "data": b"1234"}

    Path("out/a.mcap").write_text("12")
    Path("out/b.mcap").write_text("my")
    pull_recordings(Robot(), Path("out"), Quiet())
    found = {path.name: path.read_text() for path in Path("out").glob("*.mcap")}
    assert found == {"a.mcap": "1234", "b.mcap": "1234", "b.1.mcap": "my"}


def test_output_to_a_full_disk_is_an_error_and_to_a_closed_pipe_no_verdict():
    def printing(line, stdout, **keywords):
        words = [*COMMAND, *line.split()]
        return subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True, **keywords)

    with Path("printed").open("w") as file, no_room():
        full = printing("schema robot", file)
    assert full.returncode == 2
    assert full.stderr.startswith("error: cannot write") and full.stderr.count("\n") == 1
    reading, writing = os.pipe()
    os.close(reading)
    closed = printing(f"{GATE} --json", writing)
    os.close(writing)
    assert closed.returncode == 141 and "Error" not in closed.stderr
    assert json.loads(Path("out/a.json").read_text())["episodes"] == 1

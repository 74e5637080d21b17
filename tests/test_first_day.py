"""The commands of docs/first-day.md, in order, on the Go2."""

import contextlib
import re
import shlex
import shutil
import signal
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from reflexarc.cli import deploy
from reflexarc.cli.main import reflexarc
from reflexarc.deploy import wheels
from reflexarc.deploy.agent import requests
from reflexarc.hil.options import Options
from reflexarc.hil.run import run
from reflexarc.models.progress import Quiet

from robot_computer import FACTS, Computer, linked
from support import PATIENT, ROOT, Files, data_folder, edit, emulated_hardware

PAGE = (ROOT / "docs/first-day.md").read_text()
STEPS = [
    "".join(re.findall(r"```sh\n(.*?)```", step, re.S)).splitlines() for step in PAGE.split("\n## ")
]
BY_HAND = ("--assign", "calibrate", "drive")  # their own tests play the person


@pytest.fixture(autouse=True)
def keep_our_signals(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def carry_out(lines, may_fail=()):
    for line in lines:
        program, *words = shlex.split(line.removeprefix("sudo "))
        words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
        if program != "reflexarc":
            continue
        if set(words) & set(BY_HAND):
            reflexarc.commands[words[0]].make_context(words[0], words[1:])
            continue
        result = CliRunner().invoke(reflexarc, words, catch_exceptions=False)
        assert result.exit_code in ((0, 1) if words[0] in may_fail else (0,)), line + result.output


def fill_in_the_hardware(path):
    given = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])
    tables = {"safety": given.pop("safety"), "sensors.imu": given.pop("sensors")["imu"]}
    edit(path, given | {f"{t}.{key}": value for t in tables for key, value in tables[t].items()})
    for number, (name, joint) in enumerate(tomllib.loads(path.read_text())["joints"].items(), 1):
        torque_nm = min(joint["max_torque_nm"], 33.5)
        edit(path, {f"joints.{name}.id": number, f"joints.{name}.max_torque_nm": torque_nm})


def test_a_newcomer_gets_from_a_model_and_an_export_to_a_service(tmp_path, monkeypatch):
    case, computer = data_folder() / "policies/go2_himloco_history", Computer(tmp_path / "pi")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(case, "export", ignore=shutil.ignore_patterns("*.xml", "*.npz"))
    shutil.copy(case / "scene.xml", ".")
    shutil.copy(case / "reference.npz", "rollout.npz")
    carry_out(STEPS[1])
    fill_in_the_hardware(Path("robot.toml"))
    carry_out(STEPS[2])

    @contextlib.contextmanager
    def connected(host, **_):
        with linked(computer) as link:
            yield link, Quiet()

    monkeypatch.setattr(deploy, "_connected", connected)
    monkeypatch.setattr(requests, "platform_facts", lambda _: FACTS)
    monkeypatch.setattr(wheels, "dependency_wheels", lambda *_: ({}, []))
    carry_out(STEPS[3][:1])

    there = Files(computer.running / "robot.toml", computer.running / "policies/0/policy.toml")
    twin = {"twin.scene": str(tmp_path / "scene.xml"), "safety.needs_calibration": False}
    with contextlib.chdir(computer.running), emulated_hardware(there.edit(PATIENT | twin)):
        # Whether this computer is fit, and whether a hanging robot is in its pose, are not ours.
        carry_out([*STEPS[3][1:], *STEPS[4], *STEPS[5], *STEPS[6]], may_fail=("doctor", "run"))
    recording = computer.path("/var/lib/reflexarc/recordings/000001-20260101-000000.mcap")
    run(there.pipeline(), Options(duration_s=0.2, record=recording))
    carry_out(STEPS[7])
    assert "<svg" in Path("report.html").read_text()

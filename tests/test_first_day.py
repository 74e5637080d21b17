"""The commands of docs/first-day.md, in order, on the Go2."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from reflexarc.cli import deploy
from reflexarc.cli.main import reflexarc
from reflexarc.deploy import wheels
from reflexarc.deploy.agent import requests
from reflexarc.deploy.approval import approve
from reflexarc.hil.run import run
from reflexarc.models.progress import Quiet
from reflexarc.robot.options import Options
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import load_robot

from robot_computer import FACTS, Computer, linked
from support import PATIENT, ROOT, Files, data_folder, eventually
from workshop import Workshop

PAGE = (ROOT / "docs/first-day.md").read_text()
STEPS = [
    "".join(re.findall(r"```sh\n(.*?)```", step, re.S)).splitlines() for step in PAGE.split("\n## ")
]
BY_HAND = ("--assign", "calibrate", "drive")  # their own tests play the person
AS_BUILT = {"joints.FL_calf_joint.sign": -1, "sensors.imu.mounting": ["forward", "right", "down"]}
AS_GUESSED = {"joints.FL_calf_joint.sign": 1, "sensors.imu.mounting": ["forward", "left", "up"]}


@pytest.fixture(autouse=True)
def keep_our_signals(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def carry_out(lines, status=0):
    for line in lines:
        program, *words = shlex.split(line.removeprefix("sudo "))
        words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
        if program != "reflexarc":
            continue
        if set(words) & set(BY_HAND):
            reflexarc.commands[words[0]].make_context(words[0], words[1:])
            continue
        if words[0] == "selftest":  # in real time, it would wait out these patient timeouts
            words += ["--on", "wire"]
        result = CliRunner().invoke(reflexarc, words, catch_exceptions=False)
        # Whether this computer is fit to run a robot is not for a test to say.
        assert result.exit_code in ((0, 1) if words[0] == "doctor" else (status,)), (
            line + result.output
        )


def fill_in_the_hardware(path):
    """By pasting the page's text, and then doing what one `check` says."""
    path.write_text(path.read_text() + re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])
    done = CliRunner().invoke(reflexarc, ["check", str(path), "policy.toml", "--json"])
    (error,) = (each for each in json.loads(done.stdout)["findings"] if each["level"] == "error")
    assert set(error["subject"].split(", ")) == {
        f"joints.{leg}_calf_joint.max_torque_nm" for leg in ("FL", "FR", "RL", "RR")
    }
    path.write_text(path.read_text().replace("max_torque_nm = 45.43", "max_torque_nm = 36"))


@contextlib.contextmanager
def emulated(files, copy):
    """`reflexarc emulate`, with the robot file pointed at it. Gives a way to type to its hand."""
    keyboard, terminal = os.openpty()
    command = sys.executable, "-m", "reflexarc.cli", "emulate", files.robot, "-o", copy, "--json"
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            buses = load_robot(copy).buses.items()
            files.edit({f"buses.{n}": bus.model_dump(exclude_unset=True) for n, bus in buses})
            yield lambda line: os.write(keyboard, f"{line}\n".encode())
        finally:
            process.terminate()
            os.close(keyboard)
            os.close(terminal)


def test_a_newcomer_gets_from_a_model_and_an_export_to_a_service(tmp_path, monkeypatch):
    case, computer = data_folder() / "policies/go2_himloco_history", Computer(tmp_path / "pi")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(case, "export", ignore=shutil.ignore_patterns("*.xml", "*.npz"))
    shutil.copy(case / "scene.xml", ".")
    shutil.copy(case / "reference.npz", "rollout.npz")
    carry_out(STEPS[1])
    with pytest.raises(InputError, match="max_velocity_rad_s of 12 joints"):
        approve(load_robot("robot.toml"), [], None, False, Quiet())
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
    assert "outward, to the robot's own left" in load_robot(there.robot).guide["FL_hip_joint"].high
    twin = {"twin.scene": str(tmp_path / "scene.xml"), "safety.needs_calibration": True}
    truth = load_robot(there.edit(PATIENT | twin | AS_BUILT).robot)
    with contextlib.chdir(computer.running), emulated(there, tmp_path / "bench.toml") as hand:
        hand("start")
        there.edit(AS_GUESSED)
        carry_out([*STEPS[3][1:], *STEPS[4]])
        with pytest.raises(InputError, match="no torque without a calibration"):
            carry_out(STEPS[5])
        carry_out(STEPS[6], status=1)  # the dry run sees that the guesses are wrong
        assert Workshop(truth).calibrate(load_robot(there.robot))["ok"]
        hand("FL_thigh_joint free")
        carry_out(STEPS[5])
        hand("start")
        dry_run = shlex.split(STEPS[6][0])[1:]
        eventually(lambda: CliRunner().invoke(reflexarc, dry_run).exit_code == 0)
        hand("FL_thigh_joint high")
        eventually(lambda: "Failed" in CliRunner().invoke(reflexarc, dry_run).stdout)
    recording = computer.path("/var/lib/reflexarc/recordings/000001-20260101-000000.mcap")
    run(there.pipeline(), Options(duration_s=0.2, record=recording))
    carry_out(STEPS[7])
    assert "<svg" in Path("report.html").read_text()

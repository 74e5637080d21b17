import json
import os
import subprocess
import sys

import pytest

from reflexarc.runtime.errors import InputError, require_extra

from support import COMMAND, REMOVE, WAIVED, emulated_hardware, reflexarc


def test_a_run_shows_its_progress_and_a_summary(balancer):
    result = reflexarc("run", *balancer, "--duration", 2, "--command", "vx=0.5")
    assert [line.split()[-1] for line in result.stderr.splitlines()][:6] == [
        "ready",
        "arming",
        "holding",
        "running",
        "parking",
        "idle",
    ]
    assert (
        result.returncode,
        "balancer stayed up: 2 s of policy in the simulator" in result.stdout,
    ) == (
        0,
        True,
    )


def test_a_run_that_is_ended_early_does_not_pass(balancer):
    command = [*COMMAND, "run", *balancer, "--duration", "100000"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "running" in line)
        run.terminate()
        printed = run.communicate()[0]
    assert (run.returncode, "stayed up" in printed) == (1, False)
    assert "was interrupted before the run's end" in printed


def test_a_run_whose_recording_is_cut_short_does_not_pass(balancer, tmp_path):
    options = "--record", tmp_path / "run.mcap", "--fault", "disk_full@0.2", "--duration", 1
    result = reflexarc("run", *balancer, *options)
    assert (result.returncode, "lost part of its recording" in result.stdout) == (1, True)


def test_a_robot_that_cannot_start_exits_with_1_and_says_why(balancer):
    result = reflexarc("run", *balancer.edit(policy={"start.max_tilt_rad": 0.1}))
    assert (result.returncode, "balancer did not start" in result.stdout) == (1, True)
    assert "tilted 20 degrees" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--command", "0.5"], "has 3 values (vx, vy, yaw_rate)"),
        (["--command", "5,0,0"], "range, -1 to 1"),
        (["--command", "nan,0,0"], "write it as"),
        (["--command", "vx=1,0"], "write it as"),
        (["--command", "vz=1"], "no command 'vz'"),
        (["--duration", "nan"], "not a time"),
        (["--record", "/dev/null/run.mcap"], "cannot write"),
        (["--fault", "push@20,vx=1"], "after the run's end"),
        (["--fault", "stall,ms=3@1"], "the time comes before the first comma"),
        (["--view"], "needs a display"),
    ],
)
def test_bad_input_exits_with_2(balancer, arguments, message):
    no_display = {k: v for k, v in os.environ.items() if "DISPLAY" not in k}
    result = reflexarc("run", *balancer, *arguments, env=no_display)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_an_error_is_json_too_when_that_was_asked_for(balancer):
    result = reflexarc("run", *balancer.edit({"safety": REMOVE}), "--json")
    assert (result.returncode, "safety: is missing" in json.loads(result.stdout)["error"]) == (
        2,
        True,
    )


def test_hardware_that_is_not_there_is_an_error_and_never_a_simulation(arm, tmp_path):
    arm.edit({"buses.can": {"interface": "reflexarc_unix", "channel": str(tmp_path / "none")}})
    result = reflexarc("run", *arm.edit(WAIVED), "--on", "hardware")
    assert (result.returncode, "cannot open CAN bus 'can'" in result.stderr) == (1, True)


def test_without_the_simulator_one_line_says_what_to_install(balancer):
    program = (
        "import sys; sys.modules['mujoco'] = None; from reflexarc.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "run", *balancer], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "reflexarc[sim]. Run: pip install 'mujoco>=" in result.stderr


def test_an_extra_that_builds_on_another_names_the_packages_of_both():
    with pytest.raises(InputError, match=r"pip install 'mujoco>=.* 'gymnasium>="):
        require_extra("train", "not_installed")


def test_a_wrong_option_is_json_too(balancer):
    result = reflexarc("run", *balancer, "--on", "wrie", "--json")
    assert (result.returncode, "wrie" in json.loads(result.stdout)["error"]) == (2, True)


def test_hardware_that_never_answers_is_a_failure(arm):
    with emulated_hardware(arm):
        result = reflexarc(
            "run", *arm.edit({"joints.elbow.id": 9}), "--on", "hardware", "--duration", 1
        )
    assert (result.returncode, "it was never ready" in result.stdout) == (1, True)

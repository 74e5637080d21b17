import json
import os
import signal

import pytest

from reflexarc.hil.preflight.devices import check_devices
from reflexarc.robot.service import serving as service
from reflexarc.robot.service.notify import Notifier
from reflexarc.runtime.errors import DeviceError, InputError

from support import PATIENT, REMOVE, ROOT, eventually, reflexarc, serving, until_holding

PLUGINS = ROOT / "tests" / "plugins"
NO_DEVICES = dict.fromkeys(
    [
        "buses",
        "defaults.*.device",
        "defaults.*.bus",
        "joints.shoulder.offset_rad",
        "joints.elbow.sign",
    ],
    REMOVE,
)


@pytest.fixture
def toy(arm, monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)
    monkeypatch.setenv("PYTHONPATH", str(PLUGINS), prepend=os.pathsep)
    port_of(arm).touch()
    backend = {"name": "toy", "options": {"port": str(port_of(arm))}}
    return arm.edit(NO_DEVICES | PATIENT | {"backend": backend})


def port_of(files):
    return files.robot.with_name("port")


def heard(files):
    return [json.loads(line) for line in port_of(files).read_text().split("\n")[:-1]]


def test_a_policy_runs_on_a_backend(toy):
    with toy.session("hardware") as session:
        until_holding(session)
        session.order("start")
        session.run(0.1)
        assert (session.mode, session.loop.origins["elbow"]) == ("running", "real")
    assert heard(toy)[0] == {"order": "ENABLE"}
    assert heard(toy)[-1]["kp"] == [150, 150]  # an arm is left holding


def test_the_guardian_stops_a_backend_whose_loop_is_killed(toy, socket_path):
    toy.edit({"safety.stop": "damp"})
    with serving(["stream", toy.robot, "--on", "hardware"], socket_path) as (process, client):
        client.arm()
        eventually(lambda: client.status()["state"] == "holding")
        assert heard(toy)[-1]["kp"] == [150, 150]
        process.send_signal(signal.SIGKILL)
        eventually(lambda: heard(toy)[-1] == {"order": "DISABLE"})
    last_command = [frame for frame in heard(toy) if "kp" in frame][-1]
    assert (last_command["kp"], last_command["kd"]) == ([0, 0], [4, 4])


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("toy_without_ports", "accept_no_guardian"),
        ("toy_without_timeout", "accept_no_motor_timeout"),
    ],
)
def test_motors_that_might_not_stop_need_the_robot_files_consent(toy, name, key):
    with pytest.raises(InputError, match=f"safety.{key}: this backend"):
        toy.edit({"backend.name": name}).session("hardware")
    assert check_devices(toy.pipeline())[0].findings[0].subject == f"safety.{key}"
    assert heard(toy) == []
    with toy.edit({f"safety.{key}": True}).session("hardware") as session:
        until_holding(session)
    assert not any(check.findings for check in check_devices(toy.pipeline()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backend.name": "toi"}, "backend.name: 'toi' is not known.*toy"),
        ({"backend.name": "no_backend"}, "no subclass of RobotBackend"),
        ({"backend.options.prot": "x"}, "backend.options.*prot"),
        ({"joints.elbow.sign": -1}, "joints.elbow.sign: has no effect"),
        ({"buses.can": {"channel": "can0"}}, "buses: has no effect"),
    ],
)
def test_mistakes_in_a_backends_settings_are_named(toy, change, message):
    with pytest.raises(InputError, match=message):
        toy.edit(change).session("hardware")


def test_a_robot_that_cannot_be_reached_is_no_simulation(toy):
    port_of(toy).unlink()
    with pytest.raises(DeviceError, match="cannot open"):
        toy.session("hardware")


def test_sim_never_loads_the_backend(toy):
    with toy.edit({"backend.name": "not_installed"}).session("sim") as session:
        until_holding(session)


@pytest.mark.parametrize(
    "command", ["scan", "selftest", "calibrate", "emulate", "stream --on wire"]
)
def test_what_needs_buses_says_so(toy, command):
    result = reflexarc(*command.split(), toy.robot)
    assert (result.returncode, "needs devices on buses" in result.stderr) == (2, True)


def test_a_dry_run_reads_a_backend_and_writes_nothing(toy):
    result = reflexarc("run", *toy, "--on", "hardware", "--dry-run", "--duration", 0.2, "--json")
    assert json.loads(result.stdout)["devices"] == {"shoulder": "real", "elbow": "real"}
    assert heard(toy) == []


def test_a_jog_moves_one_joint_of_a_backend(toy, socket_path):
    result = reflexarc("jog", toy.robot, "elbow", "--by", 0.1, "--yes", "--json")
    assert json.loads(result.stdout)["to_rad"] == pytest.approx(0.1)
    assert {len(frame["kp"]) for frame in heard(toy) if "kp" in frame} == {1}


def test_a_jog_to_an_angle_that_was_meant_in_degrees_is_refused(toy):
    result = reflexarc("jog", toy.robot, "elbow", "--to", 90, "--yes")
    assert (result.returncode, "45deg" in result.stderr, heard(toy)) == (2, True, [])


def test_the_service_waits_for_a_backends_robot(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    port_of(toy).unlink()
    note, notes = tmp_path / "waiting", []

    def plug_in(_):
        notes.append(note.read_text())
        port_of(toy).touch()

    monkeypatch.setattr(service.time, "sleep", plug_in)
    assert service._wait_for_buses(toy.pipeline(), note, Notifier(), lambda: 0)
    assert notes == [f"cannot open {port_of(toy)}: No such file or directory"]

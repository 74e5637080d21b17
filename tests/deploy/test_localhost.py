"""A deploy to this computer. The agent is a real process, whose root is a scratch folder."""

import inspect
import json
import os
import sys

import pytest
from click.testing import CliRunner

from reflexarc.cli.main import reflexarc
from reflexarc.deploy import connection, wheels
from reflexarc.runtime.errors import DeviceError

from robot_computer import FACTS, MOTORS, Computer

SCRATCH_MACHINE = """
import pathlib, re, shutil
from reflexarc.deploy.agent import requests
from reflexarc.deploy.agent.manifest import Manifest
MOTORS, requests.platform_facts = {motors!r}, lambda machine: {facts!r}
{computer}
Machine = lambda: Computer(pathlib.Path({root!r}))
"""


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """Its user is not root, its sudo gives no rights, and its ssh always fails."""
    root, programs, sources = tmp_path / "root", tmp_path / "bin", connection.agent_sources()
    sources["reflexarc.deploy.agent.protocol"] += SCRATCH_MACHINE.format(
        motors=MOTORS, facts=FACTS, computer=inspect.getsource(Computer), root=str(root)
    )
    programs.mkdir()
    for name, script in {"ssh": "exit 255", "id": "echo 1000", "sudo": 'shift; exec "$@"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("REFLEXARC_PYTHON", sys.executable)
    monkeypatch.delenv("REFLEXARC_SSH", raising=False)
    monkeypatch.setattr(connection, "agent_sources", lambda: sources)
    monkeypatch.setattr(wheels, "dependency_wheels", lambda *_: ({}, []))
    monkeypatch.setattr(wheels, "_PACKAGES", ())
    return Computer(root)


def take(*words):
    return json.loads(CliRunner().invoke(reflexarc, [*map(str, words), "--json"]).stdout)


def test_localhost_takes_a_deploy_and_a_rollback_without_ssh(arm, computer):
    for name in "old", "new":
        assert take("deploy", "localhost", *arm.edit(policy={"name": name}), "--skip-twin")["ok"]
        assert computer.running_policy == name
    assert take("remote", "rollback", "localhost")["ok"]
    assert computer.running_policy == "old"


@pytest.mark.parametrize(("host", "ssh"), [("localhost", "ssh -p 2222"), ("pi@localhost", None)])
def test_a_forwarded_port_is_still_reached_through_ssh(computer, host, ssh):
    with pytest.raises(DeviceError, match="cannot be reached"):
        connection.Connection(host, ssh)

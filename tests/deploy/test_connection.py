"""The connection, with a stand-in for ssh that runs the command here. Nothing is installed."""

import io
import os
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexarc.deploy.agent.protocol import read_message, write_message
from reflexarc.deploy.connection import Connection
from reflexarc.runtime.errors import DeviceError, InputError

from support import reflexarc

SSH = 'for last; do :; done; [ "$1" = -G ] && exit; echo Welcome; PATH={0} exec /bin/sh -c "$last"'
SUDO = """
case $1 in
  -S) read -r word; [ "$word" = "it's me" ] && : > "$0.ok" || { echo "Sorry" >&2; exit 1; } ;;
  *) [ -e "$0.ok" ] && shift && exec "$@" ;;
esac
"""


@pytest.fixture
def connect(tmp_path):
    """The robot has only the programs that are named."""

    def to(password=None, ssh=SSH, python=sys.executable, **programs):
        (tmp_path / "sh").symlink_to(shutil.which("sh"))
        for name, script in {"ssh": ssh.format(tmp_path), "id": "echo 1000", **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        return Connection("robot@pi", str(tmp_path / "ssh"), python, password=lambda: password)

    return to


@pytest.mark.parametrize("robot", [{"id": "echo 0"}, {"sudo": SUDO, "password": "it's me"}])
def test_the_agent_runs_on_a_python_that_has_nothing_installed(connect, robot):
    with connect(python=os.path.realpath(sys.executable), **robot) as link:
        assert link.ask("facts")["python_version"] == list(sys.version_info[:2])
        with pytest.raises(InputError, match="later reflexarc"):
            link.ask("inspect", manifest={"format": 99})


@pytest.mark.parametrize(
    ("robot", "words"),
    [
        ({"ssh": "echo 'Could not resolve hostname pi' >&2; exit 255"}, "(?s)reached.*resolve"),
        ({"python": "python3"}, "has no python3"),
        (
            {"python": "py", "py": '[ "$1" = -V ] && echo Python 3.8.10'},
            r"3\.8\.10 as py.*--python",
        ),
        ({"python": "$(id); x"}, r"has no \$\(id\); x"),
        ({}, "has no sudo"),
        ({"sudo": SUDO}, "wants a password"),
        ({"sudo": SUDO, "password": "guess"}, "(?s)refused sudo.*Sorry"),
    ],
)
def test_what_stands_in_the_way_is_named(connect, robot, words):
    with pytest.raises(DeviceError, match=words):
        connect(**robot)


def test_a_lost_connection_is_said_to_be_one(connect):
    link = connect(ssh="echo 'reflexarc: go'; echo 'Connection reset' >&2")
    with link, pytest.raises(DeviceError, match=r"(?s)was lost.*Connection reset"):
        link.ask("facts")


def test_a_host_is_never_taken_for_an_option():
    with pytest.raises(InputError, match="is not a host"):
        Connection("-oProxyCommand=true", ssh="false")


def test_the_command_reports_an_unreachable_host(arm):
    done = reflexarc("deploy", "robot@pi", *arm, "--ssh", "false")
    assert (done.returncode, done.stderr.splitlines()[0]) == (
        1,
        "error: robot@pi cannot be reached.",
    )


@given(st.dictionaries(st.sampled_from("ab"), st.text()), st.binary(), st.data())
def test_a_message_arrives_whole_or_not_at_all(message, data, draws):
    write_message(stream := io.BytesIO(), message := message | {"data": data})
    sent = stream.getvalue()
    assert read_message(io.BytesIO(sent)) == message
    assert read_message(io.BytesIO(sent[: draws.draw(st.integers(0, len(sent) - 1))])) is None

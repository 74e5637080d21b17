"""The commands themselves, on a pty, against a runtime in another process."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import termios
import time

import pytest
from click.testing import CliRunner

from reflexarc.cli import operate
from reflexarc.runtime.control.status import LIMIT_FLAGS
from reflexarc.runtime.core.limits import Limiter

from support import COMMAND, PATIENT, eventually, served

QUICK = PATIENT | {"safety.ramp_rad_s": 20}
DRIVE = "drive", "--axes", "shoulder,,elbow", "--speed", "0.05"


class Seat:
    def __init__(self, *arguments):
        self.ours, self.theirs = os.openpty()
        os.set_blocking(self.ours, False)
        self.modes, self.seen = termios.tcgetattr(self.theirs), b""
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            **dict.fromkeys(("stdin", "stdout"), self.theirs),
            stderr=subprocess.PIPE,
            env=os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"},
        )

    def read(self):
        with contextlib.suppress(BlockingIOError):
            self.seen += os.read(self.ours, 1 << 16)
        return self.seen

    def sees(self, text):
        eventually(lambda: text.encode() in self.read())
        self.seen = self.seen.partition(text.encode())[2]

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def confirms(self, key):
        self.type(key)
        self.sees("y confirms")
        time.sleep(0.3)
        self.type("y")

    def drives(self, client):
        def is_moving():
            self.type("\x1b[A")
            self.read()
            time.sleep(0.02)
            if b"let go of" in self.seen:  # a busy machine froze it
                time.sleep(1)
                self.seen = b""
            return client.status()["command"]["shoulder"]

        return eventually(is_moving)

    def ends_cleanly(self):
        return (self.process.wait(30), self.process.stderr.read()) == (0, b"")

    def close(self):
        self.process.kill()
        self.process.wait()
        for descriptor in {self.ours, self.theirs} - {None}:
            os.close(descriptor)


def rests(client):
    return eventually(lambda: not client.status()["command"]["shoulder"])


def test_top_gives_orders_outlives_a_restart_and_restores_the_terminal(arm, socket_path):
    arm.edit(QUICK | {"joints.shoulder.max_torque_nm": 2})
    with contextlib.ExitStack() as stack:
        with served(arm, socket_path, "--manual") as (_, client):
            seat = stack.enter_context(contextlib.closing(Seat("top")))
            seat.sees("ready to arm")
            seat.confirms("a")
            seat.sees("torque limit")
            shoulder = client.status()["joints"]["shoulder"]
            assert shoulder["limits"] == ["torque"]
            assert shoulder["applied"]["kp"] <= shoulder["requested"]["kp"]
        seat.sees("no answer at")
        seat.type(" ")
        seat.sees("NOT CONFIRMED")
        with served(arm, socket_path, "--manual") as (_, client):
            seat.sees("ready to arm")
            fcntl.ioctl(seat.ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
            seat.sees("\x1b[40;1H")
            termios.tcflow(seat.theirs, termios.TCOOFF)  # as when ssh stalls
            seat.type("\t")
            time.sleep(0.15)
            seat.type(" ")
            eventually(lambda: client.status()["state"] == "fault")
            termios.tcflow(seat.theirs, termios.TCOON)
            seat.process.terminate()
            seat.sees("\x1b[?25h\x1b[?1049l")
            seat.sees("on sim is fault")
        assert seat.ends_cleanly()
        assert termios.tcgetattr(seat.theirs) == seat.modes


def test_a_frozen_client_and_a_closed_terminal_both_mean_rest(arm, socket_path):
    commands = [{"name": name, "range": [-4, 4], "rest": 0} for name in ("shoulder", "elbow")]
    arm.edit(QUICK, {"start.max_pose_error_rad": 3, "commands": commands})
    with served(arm, socket_path, "--manual") as (_, client):
        client.arm()
        eventually(lambda: client.status()["state"] == "holding")
        client.start()
        with contextlib.closing(Seat(*DRIVE)) as seat:
            seat.sees("AT REST")
            assert 0 < seat.drives(client) < 0.201
            seat.process.send_signal(signal.SIGSTOP)
            assert rests(client)
            seat.process.send_signal(signal.SIGCONT)
            seat.sees("\x1b[?1049h")
            seat.drives(client)
            os.close(seat.ours)
            seat.ours = None
            assert seat.ends_cleanly()
            assert rests(client)
        assert client.status()["state"] == "running"


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (operate.top, [], "needs a terminal"),
        (operate.drive, ["--speed", "30"], "between 0 and 1"),
        (operate.drive, ["--dead-zone", "1"], "between 0 and 0.5"),
    ],
)
def test_bad_input_is_refused(command, arguments, message, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    error = CliRunner().invoke(command, arguments).exception
    assert (error.exit_status, message in str(error)) == (2, True)


def test_the_status_names_the_limiters_own_flags():
    assert {name: getattr(Limiter, name.upper()) for name in LIMIT_FLAGS} == LIMIT_FLAGS

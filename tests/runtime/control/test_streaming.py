import json
import re
import signal
import socket
import time

import numpy as np
import pytest

from reflexarc.cli.top.screen import Screen
from reflexarc.runtime.control.client import Client
from reflexarc.runtime.errors import DeviceError, InputError, RefusedError

from support import PATIENT, ROOT, eventually, reflexarc, served, serving


@pytest.fixture
def streaming(arm, socket_path):
    arguments = ["stream", arm.edit(PATIENT).robot, "--on", "wire", "--timeout", "5"]
    with serving(arguments, socket_path) as process_and_client:
        yield process_and_client


def until(client, mode):
    eventually(lambda: client.status()["state"] == mode)


def requested(client):
    return client.status()["joints"]["elbow"]["requested"]["position"]


def test_the_manuals_client_moves_the_arm(streaming):
    process, client = streaming
    client.arm()
    until(client, "holding")
    client.start()
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/streaming.md").read_text(), re.S)[1]
    assert program.count("> 2:") == 1
    exec(program.replace("> 2:", "> 0.5:"), names := {})
    assert names["state"]["joints"]["elbow"]["position"] > 0.1
    until(client, "idle")
    assert "elbow" in reflexarc("status").stdout
    lines = Screen().lines(client.status(), None, ("", ""), [], (80, 24))
    assert "  stream  up " in "".join(text for text, _ in lines[0])
    process.send_signal(signal.SIGINT)
    summary = json.loads(process.communicate(timeout=60)[0])
    assert (summary["ok"], summary["violations"], summary["policy"]) == (True, [], "stream")


def test_one_client_has_the_stream_and_any_can_stop_it(streaming, socket_path):
    _, client = streaming
    client.arm()
    until(client, "holding")
    with Client(socket_path, 30) as other:
        client.send_targets(position={"elbow": 1})
        client.start()
        with pytest.raises(RefusedError, match="another client has the stream"):
            other.send_targets(position={"elbow": -1})
        for _ in zip(range(10), other.subscribe(), strict=False):
            assert abs(requested(client)) < 0.01  # what was sent before the start
        with pytest.raises(InputError, match="must be a finite number"):
            client.send_targets(position=np.array([0, np.nan]))
        with pytest.raises(InputError, match="no policy to command"):
            client.command()
        client.send_targets(position=[None, np.float32(0.25)])
        eventually(lambda: requested(client) == 0.25)
        other.stop()
        assert next(other.subscribe())["fault"]["code"] == "stop"


def test_a_slow_subscriber_gets_the_newest_state_and_holds_nobody_up(arm, socket_path):
    with served(arm.edit(PATIENT), socket_path, "--manual") as (process, client):
        with pytest.raises(InputError, match="takes no joint targets"):
            client.send_targets(position=[0, 0])
        slow, quick = client.subscribe(), client.subscribe()
        assert list(next(slow)["joints"]["elbow"]) == ["position", "velocity", "torque"]
        with socket.socket(socket.AF_UNIX) as never_reads:
            never_reads.connect(str(socket_path))
            never_reads.sendall(b'{"op": "subscribe"}\n' * 5000)
            times_s = [next(quick)["time_s"] for _ in range(10)]
            assert times_s == sorted(set(times_s))
            assert next(slow)["time_s"] >= times_s[-1]
            client.stop()
        began_s, paced = time.monotonic(), client.subscribe(rate_hz=10)
        assert [next(paced)["mode"] for _ in range(3)] == ["fault"] * 3
        assert time.monotonic() - began_s >= 0.2
        process.terminate()
        with pytest.raises(DeviceError):
            list(quick)

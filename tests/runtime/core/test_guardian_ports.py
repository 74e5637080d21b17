"""What the guardian does about a port that is gone, with the process's own calls replaced."""

import marshal
import os
import socket

import pytest

from reflexarc.runtime.guardian import process as guardian
from reflexarc.runtime.shared_memory import SharedMemory


@pytest.fixture
def guard(monkeypatch):
    """Runs it beside a loop that has hung, and dies at the third look. Returns what it did."""

    def run(words, wakes=False):
        memory, done, looks = SharedMemory.create(guardian.MEMORY_BYTES), [], []
        packed, header = marshal.dumps(words), memory.bytes[:24].cast("Q")
        memory.bytes[guardian.SLOT_BYTES :][: len(packed)] = packed
        header[guardian.SLOT] = header[guardian.FED_NS] = 1

        def ends_within(pulse, wait_ns):
            looks.append(wait_ns)
            header[guardian.FED_NS] += wakes
            return len(looks) > 2

        def write(port, data):
            done.append(data)
            return len(data)

        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        with ours, monkeypatch.context() as patch:
            patch.setattr(guardian.Pulse, "ends_within", ends_within)
            patch.setattr(guardian.signal, "signal", lambda *_: None)
            patch.setattr(guardian.time, "sleep", lambda seconds: None)
            patch.setattr(guardian.os, "kill", lambda *_: done.append("killed"))
            patch.setattr(guardian.os, "write", write)
            guardian.main(memory.descriptor, theirs.detach(), 12345, 1000)
        return done[1:]  # after it has said that it is ready

    return run


@pytest.fixture
def port():
    yield (descriptor := os.open(os.devnull, os.O_WRONLY))
    os.close(descriptor)


def test_a_hung_loop_is_spared_while_a_port_is_gone_and_the_operator_is_told(guard, port):
    *frames, message = guard((0, [(port, b"damp")], [(port, b"off"), (-1, b"lost")]))
    assert frames == [b"damp"] * 2 + [b"off", b"lost"] * 5
    assert b"A port is gone, so its motors may still be on. Cut their power." in message


def test_a_loop_that_wakes_at_the_last_moment_is_not_killed(guard, port):
    words = 0, [], [(port, b"off")]
    assert ("killed" in guard(words), "killed" in guard(words, wakes=True)) == (True, False)


def test_a_pause_between_frames_is_waited_out_and_not_sent():
    sent = []
    final = [(1, b"open"), (1, guardian.PAUSE), (1, b"off")]
    speech = guardian.send_stop((0, [], final), lambda port, frame: sent.append(frame))
    assert (next(speech), sent) == (guardian.PAUSE_S, [b"open"])
    next(speech)
    assert sent == [b"open", b"off"]


def test_it_lets_go_of_a_port_that_is_unplugged_and_knows_that_it_is_gone(port):
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    words = 0, [], [(port, b"off")]
    with ours, theirs:
        assert guardian._reaches_all(words)
        socket.send_fds(ours, [str(port).encode()], [])
        guardian._take_ports(theirs, guardian._Writer())
    assert os.readlink(f"/proc/self/fd/{port}") != os.devnull  # noqa: PTH115
    assert not guardian._reaches_all(words)

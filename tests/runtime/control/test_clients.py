"""Clients that hurry, vanish, compete or are interrupted.

The tests of the server tick its loop by hand, so they count ticks and not seconds.
"""

import contextlib
import json
import signal
import socket
import threading
import time

import pytest

from reflexarc.runtime.control.client import Client
from reflexarc.runtime.errors import RefusedError

from support import eventually, true_positions, until_running

STOP, STATUS = {"op": "stop"}, {"op": "status"}
COMMANDS = [{"name": "shoulder", "rest": 0}, {"name": "elbow", "range": [-1, 1]}]
LONG = {"safety.command_timeout_s": 5}


def command(**values):
    return {"op": "command", "values": values}


@pytest.fixture
def serve(arm, socket_path):
    with contextlib.ExitStack() as stack:

        def start(robot=LONG):
            arm.edit(robot, {"commands": COMMANDS})
            session = stack.enter_context(arm.session("sim", socket=socket_path))
            until_running(session)
            return session

        yield start


@pytest.fixture
def connect(socket_path):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Peer(socket_path)))


class Peer:
    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(30)
        self._socket.connect(str(path))
        self._replies = self._socket.makefile("rb")

    def send(self, *requests):
        self._socket.sendall("".join(json.dumps(each) + "\n" for each in requests).encode())

    def replies(self, count):
        return [json.loads(self._replies.readline()) for _ in range(count)]

    def ask(self, request):
        self.send(request)
        return self.replies(1)[0]

    def close(self):
        self._replies.close()
        self._socket.close()


def tick_until(session, condition):
    eventually(lambda: session.tick() or condition())


def settle(connect):
    """Returns once the server has read all that was sent before."""
    other = connect()
    for _ in range(5):
        other.ask(STATUS)


@pytest.mark.parametrize("leaves", [False, True])
def test_a_stop_behind_thousands_of_requests_is_obeyed_in_the_next_tick(serve, connect, leaves):
    session, peer = serve(), connect()
    peer.send(*[command(shoulder=0.1), STATUS] * 2000, STOP)
    if leaves:
        peer.close()
    settle(connect)
    session.tick()
    assert session.mode == "fault"


def test_the_last_of_thousands_of_commands_counts_and_each_has_its_reply_in_order(serve, connect):
    session, peer = serve(), connect()
    requests = [command(elbow=9 if number % 7 else 0.9) for number in range(5000)]
    peer.send(*requests, command(elbow=-0.8), command(shoulder=0.1), command(shoulder=0))
    replies = peer.replies(5003)
    assert ["error" in reply for reply in replies[:5000]] == [n % 7 > 0 for n in range(5000)]
    tick_until(session, lambda: session.pipeline.command.tolist() == [0, -0.8])
    session.run(2)
    assert true_positions(session)[1] == pytest.approx(-0.3, abs=0.06)


def test_a_command_is_as_old_as_its_arrival_however_late_the_loop_takes_it(serve, connect):
    session = serve({"safety.command_timeout_s": 0.3})
    connect().ask(command(shoulder=0.4))
    time.sleep(0.3)
    session.tick()
    assert session.pipeline.command[0] == 0


def test_no_order_from_before_a_stop_undoes_it(serve, connect):
    session, peer = serve(), connect()
    peer.send(STOP, *[{"op": "clear"}] * 1000, STOP)
    settle(connect)
    for _ in range(20):
        session.tick()
        time.sleep(0.002)
    assert session.mode == "fault"
    assert all("error" in reply for reply in peer.replies(1002)[1:-1])


def test_a_flood_of_orders_does_not_keep_a_park_waiting(serve, connect):
    session, peer = serve(), connect()
    peer.send(*[{"op": "start"}] * 1000, {"op": "park"})
    orders = []
    session.loop.on_event.append(lambda event: orders.append(event.get("order")))
    tick_until(session, lambda: session.mode == "parking")
    assert orders.count("start") < 100


@pytest.mark.parametrize("release", ["rest", "leaving"])
def test_one_client_has_the_command_until_it_lets_go(serve, connect, release):
    session, first, second = serve(), connect(), connect()
    assert first.ask(command(shoulder=0.2)) == {}
    for request in (command(shoulder=-0.2), command(shoulder=0), command(elbow=1)):
        assert "another client has the command" in second.ask(request)["error"]
    tick_until(session, lambda: session.pipeline.command.tolist() == [0.2, 0])
    if release == "rest":
        first.ask(command(shoulder=0))
    else:
        first.close()
        settle(connect)
    assert second.ask(command(shoulder=-0.2)) == {}
    assert "error" in connect().ask(command(shoulder=0.2))


def test_a_command_that_has_lapsed_is_free_for_another_client(serve, connect):
    _, first, second = serve({"safety.command_timeout_s": 0.3}), connect(), connect()
    first.ask(command(elbow=0.2))
    eventually(lambda: second.ask(command(elbow=0)) == {})


@pytest.mark.parametrize(("order", "mode"), [("stop", "fault"), ("park", "parking")])
def test_anybody_can_stop_or_park_whoever_has_the_command(serve, connect, order, mode):
    session = serve()
    connect().ask(command(shoulder=0.2))
    connect().send({"op": order})
    tick_until(session, lambda: session.mode == mode)


def test_status_shows_how_far_a_full_stick_may_go(serve, connect):
    serve()
    shoulder, elbow = connect().ask(STATUS)["commands"]["arm"].values()
    assert (shoulder["range"], shoulder["span"], elbow["span"]) == (None, [-0.5, 0.5], [-1, 1])


@pytest.fixture
def interrupting_runtime(socket_path):
    """Before it accepts `arm`, the test gets SIGUSR1. It refuses all else."""
    handled, tester = threading.Event(), threading.get_ident()

    def attend(peer):
        with peer, peer.makefile("rb") as lines, contextlib.suppress(OSError):
            for line in lines:
                if is_arm := json.loads(line)["op"] == "arm":
                    while not handled.wait(0.05):
                        signal.pthread_kill(tester, signal.SIGUSR1)
                peer.sendall(b"{}\n" if is_arm else b'{"error": "no"}\n')

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()

    def on_signal(action):
        def handle(*_):
            if not handled.is_set():
                handled.set()
                action()

        signal.signal(signal.SIGUSR1, handle)

    before = signal.getsignal(signal.SIGUSR1)
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield on_signal
        listener.shutdown(socket.SHUT_RDWR)
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_request_leaves_no_reply_for_the_next(interrupting_runtime, error):
    def interrupt():
        raise error

    interrupting_runtime(interrupt)
    with Client(timeout_s=30) as client:
        with pytest.raises(error):
            client.arm()
        with pytest.raises(RefusedError):
            client.start()


def test_a_signal_handler_gets_its_own_reply(interrupting_runtime):
    def start():
        with pytest.raises(RefusedError):
            client.start()

    with Client(timeout_s=30) as client:
        interrupting_runtime(start)
        client.arm()

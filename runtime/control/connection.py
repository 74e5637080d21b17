"""One client of the control socket. Reading, obeying and replying never wait for each other."""

import asyncio
import contextlib
import json
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

MAX_LINE_BYTES = 16_384
MAX_UNREAD_REPLIES = 250_000
_READ_BYTES, _MAX_UNHANDLED_READS = 1 << 17, 32
_LINES_PER_TURN = 50  # then the other clients have theirs
Reply = bytes | Callable[[], Awaitable[bytes]]  # the latter is made when its turn comes


class Requests(NamedTuple):
    """Requests that were read together."""

    lines: list[bytes]
    first_number: int  # all clients' requests are numbered in the order of their arrival
    time_ns: int


class Handler(Protocol):
    def admit(self, lines: list[bytes]) -> Requests:
        """Called as soon as they are read, whatever is still waiting."""

    def handle(self, client: "Connection", line: bytes, number: int, time_ns: int) -> Reply: ...


def encode(reply: dict[str, Any]) -> bytes:
    return json.dumps(reply).encode() + b"\n"


class Connection:
    """An asyncio stream would not do: a failed write closes it, with a stop still unread."""

    def __init__(self, peer: socket.socket, handler: Handler) -> None:
        self._peer, self._handler = peer, handler
        self._unhandled: asyncio.Queue[Requests | None] = asyncio.Queue(_MAX_UNHANDLED_READS)
        self._replies: deque[Reply] = deque()
        self._has_replies = asyncio.Event()
        self._replies_ended = self._is_finished = False
        self.heard_ns = time.monotonic_ns()
        self.has_left = False
        self.state_ns = 0.0  # the time of the last state that `subscribe` gave it

    async def serve(self) -> None:
        with self._peer:
            try:
                async with asyncio.TaskGroup() as tasks:
                    for work in (self._read(), self._handle(), self._write()):
                        tasks.create_task(work)
            finally:
                self.has_left = True

    async def _read(self) -> None:
        events, unended = asyncio.get_running_loop(), b""
        with contextlib.suppress(OSError):
            while data := await events.sock_recv(self._peer, _READ_BYTES):
                *lines, unended = (unended + data).split(b"\n")
                unended = unended[: MAX_LINE_BYTES + 1]  # enough to be refused for its length
                self.heard_ns = time.monotonic_ns()
                await self._unhandled.put(self._handler.admit(lines))
                await asyncio.sleep(0)
        self.has_left = True
        if unended:
            await self._unhandled.put(self._handler.admit([unended]))
        await self._unhandled.put(None)

    async def _handle(self) -> None:
        while requests := await self._unhandled.get():
            for number, line in enumerate(requests.lines, requests.first_number):
                self._queue(self._handler.handle(self, line, number, requests.time_ns))
                if (number - requests.first_number + 1) % _LINES_PER_TURN == 0:
                    await asyncio.sleep(0)
        self._is_finished = True
        self._has_replies.set()

    def _queue(self, reply: Reply) -> None:
        if len(self._replies) >= MAX_UNREAD_REPLIES:
            self._end_replies()
        if not self._replies_ended:
            self._replies.append(reply)
            self._has_replies.set()

    async def _write(self) -> None:
        events, replies = asyncio.get_running_loop(), self._replies
        while replies or not self._is_finished:
            if not replies:
                self._has_replies.clear()
                await self._has_replies.wait()
                continue
            ready = []
            while replies and isinstance(first := replies[0], bytes):
                ready.append(first)
                replies.popleft()
            if not ready and callable(make := replies.popleft()):
                ready.append(await make())
            try:
                await events.sock_sendall(self._peer, b"".join(ready))
            except OSError:
                self._end_replies()

    def _end_replies(self) -> None:
        """Its requests are still obeyed."""
        self._replies_ended = True
        self._replies.clear()
        with contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_WR)

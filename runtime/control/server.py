"""The control server process. Whatever clients do, it happens here and not in the loop.

A request is one line of JSON, and so is its reply. See docs/running.md.
"""

import asyncio
import contextlib
import json
import marshal
import socket
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reflexarc.runtime.control.status import StatusBoard
from reflexarc.runtime.errors import InputError, ReflexarcError, RefusedError, suggest
from reflexarc.runtime.files.command import UNBOUNDED, Bounds, whole_commands
from reflexarc.runtime.helper_process import LIFELINE, Settings, serve
from reflexarc.runtime.telemetry.feed import Feed

MAX_LINE_BYTES = 16_384
MAX_CLIENTS = 32
MAX_REQUESTS_PER_S = 1000  # for each client; a faster one is slowed down
_LOOP_PATIENCE_S = 1.0
_READ_FEED_EVERY_S = 0.01
Order = tuple[str, ...]  # its name, and for a switch the policy's
Reply = asyncio.Future[tuple[str | None, int]]  # a refusal, and the tick that took the order


class Courier:
    """Carries one order a tick, and only the newest command and readings, to the loop."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._orders: deque[tuple[Order, Reply]] = deque()
        self._commands: dict[str, list[float]] = {}
        self._readings: dict[str, tuple[list[float], int]] = {}
        self._has_mail = asyncio.Event()
        channel.setblocking(False)

    def post_commands(self, commands: dict[str, list[float]]) -> None:
        self._commands = commands
        self._has_mail.set()

    def post_reading(self, sensor: str, values: list[float]) -> None:
        self._readings[sensor] = values, time.monotonic_ns()
        self._has_mail.set()

    async def post_order(self, *order: str) -> int:
        reply: Reply = asyncio.get_running_loop().create_future()
        if order == ("stop",):  # it goes first, and nothing that was waiting may undo it
            self._cancel_all_but_stops()
        self._orders.append((order, reply))
        self._has_mail.set()
        try:
            refusal, tick_ns = await asyncio.wait_for(reply, _LOOP_PATIENCE_S)
        except TimeoutError:
            raise RefusedError("the loop is not responding. Use the hardware e-stop.") from None
        if refusal:
            raise RefusedError(refusal)
        return tick_ns

    def _cancel_all_but_stops(self) -> None:
        for (order, *_), reply in self._orders:
            if order != "stop" and not reply.done():
                reply.set_result((f"cannot {order}: a stop was ordered", 0))

    async def deliver(self) -> None:
        events = asyncio.get_running_loop()
        while True:
            while self._orders and self._orders[0][1].done():
                self._orders.popleft()
            if not (self._orders or self._readings or self._commands):
                self._has_mail.clear()
                await self._has_mail.wait()
                continue
            order, reply = self._orders.popleft() if self._orders else (None, None)
            batch = marshal.dumps((order, self._commands, self._readings))
            self._commands, self._readings = {}, {}
            await events.sock_sendall(self._channel, batch)
            if not (answer := await events.sock_recv(self._channel, MAX_LINE_BYTES)):
                return
            if reply and not reply.done():
                reply.set_result(marshal.loads(answer))


class Server:
    def __init__(self, settings: Settings) -> None:
        self._feed = Feed(settings)
        self._courier = Courier(socket.socket(fileno=settings["channel"]))
        self._listener = socket.socket(fileno=settings["listener"])
        self._orders: list[str] = settings["orders"]
        self._commands = {
            policy: [Bounds(*command) for command in commands]
            for policy, commands in settings["commands"].items()
        }
        self._board = StatusBoard(self._feed, self._commands)
        self._input_sizes: dict[str, int] = settings["input_sizes"]
        self._estops: list[str] = settings["estops"]
        self._deploy_marker: str | None = settings["deploy_marker"]
        self._last_heard: dict[asyncio.StreamWriter, float] = {}

    async def run(self) -> None:
        parent_gone = asyncio.Event()
        asyncio.get_running_loop().add_reader(LIFELINE, parent_gone.set)
        await asyncio.start_unix_server(self._attend, sock=self._listener, limit=MAX_LINE_BYTES)
        delivering = asyncio.create_task(self._courier.deliver())
        while not (parent_gone.is_set() or delivering.done()):
            written = self._feed.ring.written
            await asyncio.sleep(_READ_FEED_EVERY_S)
            for kind, message in self._feed.ring.pop_until(written):
                self._board.take(kind, message)
        if delivering.done():
            delivering.exception()  # the loop went in the middle of an exchange

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._last_heard) >= MAX_CLIENTS:  # idle clients must not lock a stop out
            quietest = min(self._last_heard, key=self._last_heard.__getitem__)
            del self._last_heard[quietest]
            quietest.transport.abort()
        self._last_heard[writer] = time.monotonic()
        with contextlib.suppress(OSError, asyncio.CancelledError):
            try:
                while (line := await reader.readline()) and writer in self._last_heard:
                    self._last_heard[writer] = time.monotonic()
                    writer.write(json.dumps(await self._reply_to(line)).encode() + b"\n")
                    await writer.drain()
                    await asyncio.sleep(1 / MAX_REQUESTS_PER_S)
            except ValueError:
                error = f"a request is one line of at most {MAX_LINE_BYTES} bytes"
                writer.write(json.dumps({"error": error, "bad_input": True}).encode() + b"\n")
        self._last_heard.pop(writer, None)
        writer.close()

    async def _reply_to(self, line: bytes) -> dict[str, Any]:
        try:
            return await self._carry_out(_parse(line))
        except ReflexarcError as error:
            return {"error": str(error), "bad_input": isinstance(error, InputError)}

    async def _carry_out(self, request: dict[str, Any]) -> dict[str, Any]:
        op = request["op"]
        if op == "status":
            return self._board.status()
        if op == "arm" and self._deploy_marker and Path(self._deploy_marker).exists():
            raise RefusedError(
                "cannot arm: a deploy is under way. If it was cut short, deploy again or reboot."
            )
        if op in self._orders:
            return await self._order(op)
        if op == "switch":
            name = request.get("policy")
            if not isinstance(name, str) or name not in self._commands:
                hint = suggest(str(name)[:40], self._commands)
                raise InputError(f"there is no policy named {name!r:.40}. {hint}")
            return await self._order(op, name)
        if op == "command":
            chosen, values = self._board.policy, request.get("values")
            self._courier.post_commands(whole_commands(self._commands, chosen, values))
            return {}
        if op == "input":
            sensor, values = self._reading(request.get("sensor"), request.get("values"))
            self._courier.post_reading(sensor, values)
            if sensor in self._estops and values[0]:  # a newer reading must not hide a short press
                await self._courier.post_order("stop")
            return {}
        hint = suggest(op[:40], ["status", "command", "input", "switch", *self._orders])
        raise InputError(f"there is no op '{op:.40}'. {hint}")

    async def _order(self, *order: str) -> dict[str, Any]:
        tick_ns = await self._courier.post_order(*order)
        give_up_s = time.monotonic() + _LOOP_PATIENCE_S
        while self._board.tick_ns < tick_ns and time.monotonic() < give_up_s:
            await asyncio.sleep(_READ_FEED_EVERY_S)  # so that the next status shows its effect
        return {"state": self._board.status()["state"]}

    def _reading(self, sensor: object, values: object) -> tuple[str, list[float]]:
        if not isinstance(sensor, str) or sensor not in self._input_sizes:
            hint = suggest(str(sensor)[:40], self._input_sizes)
            raise InputError(f"the robot has no external sensor {sensor!r:.40}. {hint}")
        size = self._input_sizes[sensor]
        if not (isinstance(values, list) and len(values) == size and all(map(_is_number, values))):
            raise InputError(f"{sensor} takes a list of {size} finite numbers")
        return sensor, [float(value) for value in values]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < UNBOUNDED


def _parse(line: bytes) -> dict[str, Any]:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict) or not isinstance(request.get("op"), str):
        raise InputError('a request is one line of JSON, such as {"op": "status"}')
    return request


def _start(settings: Settings) -> tuple[Settings, Callable[[], None]]:
    server = Server(settings)
    return {}, lambda: asyncio.run(server.run())


if __name__ == "__main__":
    serve(_start)

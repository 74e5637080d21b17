"""Requests and replies on ssh's standard streams: a line of JSON, and then any bytes it counts."""

import contextlib
import errno
import json
import os
import signal
import sys
from typing import IO, Any

from reflexarc.deploy.agent.machine import Machine
from reflexarc.deploy.agent.requests import Agent, Reply
from reflexarc.runtime.errors import ReflexarcError


def write_message(stream: IO[bytes], message: dict[str, Any]) -> None:
    data = message.get("data", b"")
    header = message | {"data": len(data)} if "data" in message else message
    stream.write(json.dumps(header).encode() + b"\n" + data)
    stream.flush()


def read_message(stream: IO[bytes]) -> dict[str, Any] | None:
    """None once the other end has gone."""
    if not (line := stream.readline()).endswith(b"\n"):
        return None
    message: dict[str, Any] = json.loads(line)
    if "data" in message:
        size, message["data"] = message["data"], stream.read(message["data"])
        return message if len(message["data"]) == size else None
    return message


def answer(agent: Agent, request: dict[str, Any]) -> Reply:
    try:
        reply: Reply = getattr(agent, request.pop("op"))(**request)
    except ReflexarcError as error:
        return {"error": str(error), "kind": type(error).__name__}
    except OSError as error:
        text = f"{error.filename or 'the robot'}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            with contextlib.suppress(OSError):
                agent.tidy()
            text = "the robot's disk is full. Make room in /opt, and try again."
        elif error.errno == errno.EROFS:
            text += ". Is the robot's disk behind a read-only overlay?"
        return {"error": text, "kind": "DeviceError"}
    return reply


def main(machine: Machine | None = None) -> None:
    """A request that has begun is seen through, whether or not anybody still listens."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin:/sbin"

    def tell(message: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            write_message(sys.stdout.buffer, message)

    with contextlib.ExitStack() as stack:
        agent = Agent(machine or Machine(), lambda text: tell({"say": text}), stack)
        while request := read_message(sys.stdin.buffer):
            tell(answer(agent, request))

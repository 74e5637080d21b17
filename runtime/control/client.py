"""A small client for the control socket. It needs only the standard library."""

import json
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from reflexarc.runtime.control.address import find_socket
from reflexarc.runtime.errors import DeviceError, InputError, RefusedError


class Client:
    """An order returns once the loop has accepted it, and raises `RefusedError` if it has not.

    Without a path, it finds the only runtime on this computer.
    """

    def __init__(self, path: str | Path | None = None, timeout_s: float = 3.0) -> None:
        self.path = Path(path) if path else find_socket()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout_s)
        try:
            self._socket.connect(str(self.path))
        except OSError as error:
            self._socket.close()
            fix = (
                "Join its group."
                if isinstance(error, PermissionError)
                else "Is the runtime running?"
            )
            raise DeviceError(
                f"cannot reach {self.path}: {error.strerror or error}. {fix}"
            ) from None
        self._replies = self._socket.makefile("rb")

    def status(self) -> dict[str, Any]:
        return self.ask("status")

    def arm(self) -> None:
        self.ask("arm")

    def start(self) -> None:
        self.ask("start")

    def switch(self, policy: str) -> None:
        self.ask("switch", policy=policy)

    def park(self) -> None:
        self.ask("park")

    def stop(self) -> None:
        self.ask("stop")

    def clear(self) -> None:
        self.ask("clear")

    def release(self) -> None:
        self.ask("release")

    def command(self, *values: float, **named: float) -> None:
        """Set the policy's command, by order or by name. It expires unless it is sent again."""
        if values and named:
            raise InputError("give a command's values in order or by name, not both")
        by_name = {name: float(value) for name, value in named.items()}
        self.ask("command", values=[float(value) for value in values] or by_name)

    def send_input(self, sensor: str, values: Iterable[float]) -> None:
        """Give a reading to a sensor that the robot file declares `external`."""
        self.ask("input", sensor=sensor, values=[float(value) for value in values])

    def ask(self, op: str, **arguments: Any) -> dict[str, Any]:
        try:
            self._socket.sendall(json.dumps({"op": op, **arguments}).encode() + b"\n")
            reply: dict[str, Any] = json.loads(self._replies.readline())
        except (OSError, ValueError):
            self.close()  # a late reply would be taken for the next one
            raise DeviceError(f"the runtime at {self.path} did not answer. Has it ended?") from None
        if "error" in reply:
            raise (InputError if reply.get("bad_input") else RefusedError)(reply["error"])
        return reply

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

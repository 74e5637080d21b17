"""Telling systemd how the service is (see sd_notify(3)). Without systemd, nothing is sent."""

import contextlib
import os
import socket

from reflexarc.runtime.loop import Loop

_SLOW_START_US = 180_000_000
_PARK_US = 60_000_000
_FEEDS = 4  # in each of the watchdog's periods


class Notifier:
    def __init__(self) -> None:
        self._address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + self._address[1:] if self._address[:1] == "@" else self._address
        self._watchdog_us = int(os.environ.get("WATCHDOG_USEC", 0))
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._due_ns = 0
        self._told: object = None

    def waiting(self, reason: str) -> None:
        """Ready, so that a missing bus does not hold up the boot. With no loop there is no control
        to watch, so the watchdog allows as long as a start may take.
        """
        self._send(f"READY=1\nWATCHDOG=1\n{self._period(_SLOW_START_US)}STATUS={_one_line(reason)}")

    def after_tick(self, loop: Loop) -> None:
        """Only a whole tick of the loop feeds the watchdog."""
        core = loop.core
        is_waiting = core.awaits_support or not core.is_armed
        problem = core.fault or (core.problem if is_waiting else None)
        state = core.mode, problem and problem[:2]
        if loop.tick_ns < self._due_ns:
            return
        lines = "WATCHDOG=1"
        if core.awaits_support:  # or systemd would end a stop by killing it, and it would fall
            lines += f"\nEXTEND_TIMEOUT_USEC={_PARK_US}"
        if state != self._told:
            status = f"{core.mode}: {problem.message}" if problem else core.mode
            lines += f"\nREADY=1\n{self._period(self._watchdog_us)}STATUS={_one_line(status)}"
        if self._send(lines):
            self._told = state
            self._due_ns = loop.tick_ns + (self._watchdog_us * 1000 // _FEEDS or 1_000_000_000)

    def ending(self) -> None:
        self._send("STOPPING=1")

    def _period(self, microseconds: int) -> str:
        return f"WATCHDOG_USEC={microseconds}\n" if self._watchdog_us else ""

    def _send(self, lines: str) -> bool:
        with contextlib.suppress(OSError):
            return not self._address or bool(self._socket.sendto(lines.encode(), self._address))
        return False


def _one_line(text: str) -> str:
    return " ".join(text.split())[:300]

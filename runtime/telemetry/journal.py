"""Lines for systemd's journal: with their priority, and with repeats counted and not shown."""

import os
import re
from typing import Any, TextIO

_QUIET_S = 600.0
_PRIORITIES = {"fault": 3, "warning": 4, "notice": 4, "refused": 5, "readiness": 5}  # else 6, info
_REPETITIVE = ("warning", "readiness", "refused")


def is_journal(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"


def without_figures(text: str) -> str:
    """What two messages share if they say the same of the same thing."""
    return re.sub(r"(?<![\w.])-?\d[\d.]*", "", text)


class Journal:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._repeats: dict[str, tuple[int, str]] = {}  # how many were held back, and the last
        self._since_s = 0.0

    def write(self, event: dict[str, Any], text: str) -> None:
        """A change of state is always written, and what came before it is summed up first."""
        kind = event["event"]
        if kind in ("mode", "fault"):
            self._flush(event["time_s"])
        elif kind in _REPETITIVE:
            key = without_figures(text)
            count = self._repeats[key][0] + 1 if key in self._repeats else 0
            self._repeats[key] = count, text
            if count:
                return
        self._stream.write(f"<{_PRIORITIES.get(kind, 6)}>{text}\n")

    def sum_up(self, now_s: float) -> None:
        if now_s - self._since_s >= _QUIET_S:
            self._flush(now_s)

    def _flush(self, now_s: float) -> None:
        for count, text in self._repeats.values():
            if count:
                self._stream.write(f"<5>{count} more time{'s' if count > 1 else ''}: {text}\n")
        self._repeats, self._since_s = {}, now_s

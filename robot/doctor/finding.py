"""One thing that was looked at."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "failed", "skipped"]


class Finding(NamedTuple):
    name: str
    status: Status
    text: str
    fix: str | None = None  # a shell command, where there is one

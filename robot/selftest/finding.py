"""One thing that the self-test looked at."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Status = Literal["proved", "unproved", "warning", "failed"]
_FIRST = "bus", "answer", "set-up", "model", "firmware", "ranges", "settings"


class Finding(NamedTuple):
    subjects: tuple[str, ...]  # joints and sensors, or none for the bus itself
    topic: str
    status: Status
    text: str  # with the fix, unless it is proved


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Devices of which the same was found share one finding. What they are comes first."""
    topics: dict[str, dict[tuple[Status, str], list[str]]] = {topic: {} for topic in _FIRST}
    for subjects, topic, status, text in findings:
        topics.setdefault(topic, {}).setdefault((status, text), []).extend(subjects)
    return [
        Finding(tuple(subjects), topic, *verdict)
        for topic, verdicts in topics.items()
        for verdict, subjects in verdicts.items()
    ]


def ms(duration_ns: float) -> str:
    return f"{duration_ns / 1e6:.{0 if duration_ns >= 1e7 else 1}f} ms"

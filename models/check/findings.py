"""What a check has to say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Level = Literal["error", "warning", "note"]  # only an error fails the check


@dataclass(frozen=True)
class Finding:
    code: str  # the kind of mistake; docs/checking.md lists them
    subject: str  # the key or the term to look at
    message: str
    level: Level = "error"


@dataclass(frozen=True)
class Check:
    name: str
    summary: str  # what was looked at, or why nothing was
    findings: Sequence[Finding] = field(default_factory=tuple)
    was_skipped: bool = False

    @property
    def status(self) -> Literal["ok", "warning", "failed", "skipped"]:
        levels = {finding.level for finding in self.findings}
        if "error" in levels:
            return "failed"
        return "warning" if "warning" in levels else "skipped" if self.was_skipped else "ok"


def skipped(name: str, why: str) -> Check:
    return Check(name, why, was_skipped=True)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One mistake often shows in several places."""
    subjects: dict[Finding, dict[str, None]] = {}
    for finding in findings:
        subjects.setdefault(replace(finding, subject=""), {})[finding.subject] = None
    return [replace(finding, subject=", ".join(names)) for finding, names in subjects.items()]


def number(value: float) -> str:
    """As a person would write it, without the noise of a fit."""
    return f"{round(float(value), 5) + 0:.4g}"

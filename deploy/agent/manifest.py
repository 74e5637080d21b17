"""What a release consists of. Its name is the digest of this list of digests."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from reflexarc.runtime.errors import InputError

FORMAT = 1
FILE = "manifest.json"
# The bit rate and the data bit rate, then a sample point if the devices need their own.
CanSettings = tuple[int, int | None] | tuple[int, int | None, float]


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _name(content: object) -> str:
    return digest_of(json.dumps(content, sort_keys=True).encode())[:12]


@dataclass(frozen=True)
class Manifest:
    python: str  # the interpreter's path on the robot
    platform: str  # as in "aarch64, Python 3.11"
    wheels: dict[str, str]  # their digests, by their names
    files: dict[str, str]  # likewise, by their paths in the release
    robot: str
    policies: list[str]  # the first is chosen at the start
    can: dict[str, CanSettings]  # by interface
    ports: dict[str, tuple[str, str]]  # by bus: what the robot file says, and the stable name
    recording_budget_bytes: int

    @property
    def name(self) -> str:
        return _name(self.as_dict())

    @property
    def runtime(self) -> str:
        """Releases that differ only in their files share one."""
        return _name([self.python, self.platform, self.wheels])

    @property
    def digests(self) -> set[str]:
        return {*self.wheels.values(), *self.files.values()}

    def as_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        if content["format"] > FORMAT:
            raise InputError("the robot has a release from a later reflexarc. Upgrade this one.")
        return cls(**{key: value for key, value in content.items() if key != "format"})

    @classmethod
    def of(cls, release: Path) -> Self:
        try:
            return cls.parse(json.loads((release / FILE).read_bytes()))
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(f"{release} is not a whole release. Deploy again.") from None

"""What a scan looks for, and what it finds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from reflexarc.firmware_bridge.bridge.protocol import Info
from reflexarc.runtime.files.robot import Bus, Device, Joint


@dataclass(frozen=True)
class Found:
    device: str  # as in a robot file, and without its model where that cannot be read
    id: int | None = None
    could_be: tuple[str, ...] = ()  # other devices, or whole families, that would answer alike
    baud: int | None = None
    data_bitrate: int | None = None  # if it needs CAN FD
    is_on: bool | None = None  # None where no harmless frame tells
    is_shared: bool = False  # several answer on this id
    problem: str | None = None  # why it cannot be used as it is, and the fix
    lacks: str | None = None  # the same, for what setting its id again would mend
    facts: Mapping[str, Any] = field(default_factory=dict)
    board: Info | None = None

    @property
    def family(self) -> str:
        return self.device.partition("/")[0]

    @property
    def kind(self) -> str:
        """For people: `device`, with any other family that it could be of."""
        others = [name for name in self.could_be if name.partition("/")[0] != self.family]
        return " or ".join([self.device, *others])

    @property
    def at_baud(self) -> str:
        return f" at {self.baud} baud" if self.baud else ""

    def fits(self, wanted: Device) -> bool:
        return wanted.device == self.device or bool(
            {wanted.device, wanted.family} & {*self.could_be}
        )

    def __str__(self) -> str:
        return self.kind if self.id is None else f"{self.kind} with id {self.id}"


@dataclass(frozen=True)
class Search:
    """For one bus."""

    bus: Bus
    expected: Mapping[str, Device] = field(default_factory=dict)
    families: Collection[str] = ()  # that the user has named
    bauds: Collection[int] = ()  # only these
    release: bool = False  # motors may be switched off
    thorough: bool = False

    def names(self, family: str) -> bool:
        """Whether the user or the robot file says that it is on this bus."""
        return family in self.families or any(d.family == family for d in self.expected.values())

    def joints(self, family: str) -> list[Joint]:
        return [d for d in self.expected.values() if isinstance(d, Joint) and d.family == family]

    def ids(self, family: str) -> list[int]:
        return [joint.id for joint in self.joints(family) if joint.id is not None]


@dataclass
class Findings:
    """On one bus."""

    search: Search
    found: list[Found] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unasked: dict[str, str] = field(default_factory=dict)  # families, each with why
    error: str | None = None  # why the bus could not be scanned

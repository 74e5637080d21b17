"""Scanning buses: opening each one, and searching it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from reflexarc.firmware_bridge.scan import can_search, serial_search
from reflexarc.firmware_bridge.scan.can_line import CanLine
from reflexarc.firmware_bridge.scan.found import Findings, Search
from reflexarc.firmware_bridge.scan.serial_line import SerialLine
from reflexarc.firmware_bridge.transports.can_link import open_can
from reflexarc.firmware_bridge.transports.links import OpenBus, OpenPort
from reflexarc.firmware_bridge.transports.serial_link import open_serial
from reflexarc.runtime.clock import Clock, RealClock
from reflexarc.runtime.errors import DeviceError, RefusedError
from reflexarc.runtime.files.robot import Robot

FAMILIES = tuple(sorted([*can_search.FAMILIES, *serial_search.BAUDS]))
Line = CanLine | SerialLine


@dataclass(frozen=True)
class Access:
    """How the buses are reached. Opening one fails while a runtime has it."""

    clock: Clock = field(default_factory=RealClock)
    open_bus: OpenBus = open_can
    open_port: OpenPort = open_serial
    tell: Callable[[str, str], None] = lambda bus, stage: None


def searches_of(robot: Robot, **options: Any) -> dict[str, Search]:
    """One for each bus of a robot file. The options are `Search`'s."""
    devices = robot.devices().items()
    return {
        name: Search(bus, {n: device for n, device in devices if device.bus == name}, **options)
        for name, bus in robot.buses.items()
    }


@contextmanager
def searched(name: str, findings: Findings, access: Access) -> Iterator[Line]:
    """Fills the findings in, and keeps the bus open, so that nothing else gets in between."""
    bus, tell = findings.search.bus, partial(access.tell, name)
    if bus.kind == "can":
        can_line = CanLine(name, bus, access.open_bus, access.open_port, access.clock)
        with closing(can_line):
            can_search.search_can(can_line, findings, tell)
            yield can_line
    else:
        with closing(SerialLine(name, bus, access.open_port(name, bus), access.clock)) as line:
            serial_search.search_serial(line, findings, tell)
            yield line


def survey(searches: Mapping[str, Search], access: Access) -> dict[str, Findings]:
    """A bus that cannot be used does not keep the others from being scanned."""
    surveyed = {name: Findings(search) for name, search in searches.items()}
    for name, findings in surveyed.items():
        try:
            with searched(name, findings, access):
                pass
        except (DeviceError, RefusedError) as error:
            findings.error = str(error)
    return surveyed

"""Which frames go on a CAN bus, in an order that rules each harm out before it could be done."""

from collections.abc import Callable
from dataclasses import replace

from reflexarc.firmware_bridge.cubemars import scan as cubemars
from reflexarc.firmware_bridge.damiao import scan as damiao
from reflexarc.firmware_bridge.moteus import scan as moteus
from reflexarc.firmware_bridge.moteus.protocol import Kind
from reflexarc.firmware_bridge.moteus.settings import Options
from reflexarc.firmware_bridge.odrive import scan as odrive
from reflexarc.firmware_bridge.robstride import scan as robstride
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Findings, Found, Search
from reflexarc.runtime.errors import RefusedError

FAMILIES = "cubemars", "cybergear", "damiao", "moteus", "odrive", "robstride"
_LISTEN_S = 0.35  # three of an ODrive's heartbeats
_PLAIN_PREFIXES = range(0x100)  # with a higher one, a RobStride would see more than a ping
_NAME_DAMIAO = (
    "its frames would put an ODrive into firmware update. If there is none, add --family damiao."
)
_RELEASE_CUBEMARS = (
    "asking one switches it off, and it drops what it holds. Support the robot, then add {}."
)
_ODRIVE_IS_THERE = "its frames would harm the ODrive on this bus. Give each family its own bus."


def search_can(line: CanLine, findings: Findings, tell: Callable[[str], None]) -> None:
    search, found = findings.search, findings.found
    tell("listening")
    _refuse_if_commanded(heard := line.listen(_LISTEN_S), search)
    found += cubemars.overhear(heard)
    tell("moteus")
    options = {j.id or 0: Options.parse(j.options, "options") for j in search.joints("moteus")}
    prefixes = {p for o in (Options(), *options.values()) for p in (o.prefix, o.armed_prefix)}
    plain = sorted(prefix for prefix in prefixes if prefix in _PLAIN_PREFIXES)
    controllers = moteus.find(line, ((motor, p) for p in plain for motor in moteus.IDS))
    tell("RobStride and CyberGear")
    # A moteus hears these pings too. Their zeros are writes of nothing, and padding is less still.
    found += robstride.find(line, Kind.PADDING if controllers else 0)
    free = options.keys() - {one.id for one in found}
    controllers += moteus.find(line, ((m, p) for p in sorted(prefixes - {*plain}) for m in free))
    found += [_with_prefix_checked(one, options.get(one.id or 0, Options())) for one in controllers]
    tell("ODrive")  # after the others, since some stay silent until they have seen traffic
    found += odrive.find(line, search.ids("odrive"))
    _ask_named_families(line, findings, tell)
    if errors := line.bus_errors():
        findings.notes.append(
            f"{errors} bus errors were seen. Two motors may share an id, or the bit rate or the "
            "termination may be wrong."
        )


def _refuse_if_commanded(heard: list[Frame], search: Search) -> None:
    """A runtime's lock has been taken already. This is for programs that know nothing of it."""
    drives = odrive.states(heard)
    for frame in heard:
        families = [odrive] if frame[0] >> 5 in drives else [robstride, moteus, cubemars]
        if any(family.is_command(frame) for family in families):
            raise RefusedError(
                f"another program is commanding motors on {search.bus.place}, so nothing was "
                "sent. End it first."
            )


def _with_prefix_checked(found: Found, options: Options) -> Found:
    prefix = found.facts["prefix"]
    if prefix == options.prefix or (prefix == options.armed_prefix and found.is_on):
        return found
    problem = f"is on the CAN prefix {prefix:#x}, not {options.prefix:#x}. Cycle its power."
    return replace(found, problem=problem)


def _ask_named_families(line: CanLine, findings: Findings, tell: Callable[[str], None]) -> None:
    """Those with no frame that is harmless to all."""
    search, found, unasked = findings.search, findings.found, findings.unasked
    if any(one.family == "odrive" for one in found):
        unasked |= dict.fromkeys(filter(search.names, ("damiao", "cubemars")), _ODRIVE_IS_THERE)
        return
    releases = search.release and search.names("cubemars")
    if search.names("damiao") or releases:  # a Damiao would obey a CubeMars's frames
        tell("Damiao")
        found += damiao.find(line, search.bus.data_bitrate)
    else:
        unasked["damiao"] = _NAME_DAMIAO
    if releases:
        tell("CubeMars")
        found += cubemars.release_and_find(line, {one.id for one in found})
    else:
        options = "--release" if search.names("cubemars") else "--family cubemars --release"
        unasked["cubemars"] = _RELEASE_CUBEMARS.format(options)

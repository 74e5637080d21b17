"""What goes on a serial line, and at which rates. A line that talks by itself is only heard."""

from collections.abc import Callable, Collection

from reflexarc.firmware_bridge.bridge import scan as bridge
from reflexarc.firmware_bridge.dynamixel import scan as dynamixel
from reflexarc.firmware_bridge.feetech import scan as feetech
from reflexarc.firmware_bridge.hipnuc import scan as hipnuc
from reflexarc.firmware_bridge.hipnuc.protocol import baud_advice as hipnuc_baud_advice
from reflexarc.firmware_bridge.loopback import scan as loopback
from reflexarc.firmware_bridge.scan.found import Findings, Found, Search
from reflexarc.firmware_bridge.scan.serial_line import GLITCH_BYTES, SerialLine
from reflexarc.firmware_bridge.servos import scan as servos
from reflexarc.firmware_bridge.witmotion import scan as witmotion
from reflexarc.firmware_bridge.witmotion.protocol import baud_advice as witmotion_baud_advice

SERVO_FAMILIES = {"feetech": feetech.FAMILY, "dynamixel": dynamixel.FAMILY}
BAUDS: dict[str, tuple[int, ...]] = {
    "feetech": feetech.BAUDS,
    "dynamixel": dynamixel.BAUDS,
    "bridge": bridge.BAUDS,
    "witmotion": witmotion.BAUDS,
    "hipnuc": hipnuc.BAUDS,
    "loopback": loopback.BAUDS,
}
BAUD_ADVICE = {"hipnuc": hipnuc_baud_advice, "witmotion": witmotion_baud_advice}
_STREAMS = {"hipnuc": hipnuc.is_in, "witmotion": witmotion.is_in, "bridge": bridge.is_in}
_ALONE = {
    "bridge": bridge.find,
    "witmotion": witmotion.find,
    "hipnuc": hipnuc.find,
    "loopback": loopback.find,
}
_LISTEN_S = 0.25  # two samples of a WitMotion from the factory
_USUAL_BAUD = 1_000_000
Tell = Callable[[str], None]


def search_serial(line: SerialLine, findings: Findings, tell: Tell) -> None:
    search, found = findings.search, findings.found
    named = [family for family in BAUDS if family in search.families]
    tell("listening")
    if len(heard := line.listen(_LISTEN_S, _streamer)) > GLITCH_BYTES:
        found += _overhear(line, search, heard, tell)
        if not (found or named):
            findings.notes.append(
                "something talks here in no known protocol or baud rate, so nothing was sent. "
                "Give its --baud, or its --family to ask all the same."
            )
        if found or not named:
            return
    families = named or [f for f in BAUDS if f != "hipnuc" or search.names(f)]
    for family, baud in _search_order(search, families):
        if found and (family != found[0].family or _is_enough(findings)):
            continue
        tell(f"{family} at {baud} baud")
        if line.set_baud(baud):
            found += _ask(line, search, family, is_first=not found)
    if [one.family for one in found] == ["loopback"] and not search.names("loopback"):
        findings.notes.append(
            "the line echoes. It is an e-stop switch, or an adapter whose servos have no power."
        )


def _streamer(stream: bytes) -> str | None:
    return next((family for family, is_in in _STREAMS.items() if is_in(stream)), None)


def _overhear(line: SerialLine, search: Search, heard: bytes, tell: Tell) -> list[Found]:
    bauds = iter(dict.fromkeys(baud for _, baud in _search_order(search, _STREAMS)))
    while not (family := _streamer(heard)):
        if (baud := next(bauds, None)) is None:
            return []
        tell(f"listening at {baud} baud")
        heard = line.listen(_LISTEN_S, _streamer) if line.set_baud(baud) else b""
    return bridge.find(line) if family == "bridge" else [Found(family, baud=line.baud)]


def _search_order(search: Search, families: Collection[str]) -> list[tuple[str, int]]:
    """What is expected comes first, and then each family's likeliest rate, and its next."""
    steps = []
    for family in families:
        is_named, own = search.names(family), [search.bus.baud or 0] if search.expected else []
        bauds = dict.fromkeys(search.bauds or [*own, *BAUDS[family]])
        fitting = [baud for baud in bauds if family not in SERVO_FAMILIES or baud in BAUDS[family]]
        is_last = family == "loopback" and not is_named  # servos may be behind an echo
        steps += [(is_last, not is_named, i, family, baud) for i, baud in enumerate(fitting)]
    return [(family, baud) for *_, family, baud in sorted(steps, key=lambda step: step[:3])]


def _is_enough(findings: Findings) -> bool:
    """Servos may be at several rates. But a wrong rate is noise, which one that holds is spared."""
    search, found = findings.search, findings.found
    if found[0].family not in SERVO_FAMILIES:
        return True
    expected = search.ids(found[0].family)
    has_all = bool(expected) and {one.id for one in found} >= {*expected} and not search.thorough
    note = "a servo is on, so no further baud rates were tried."
    if (is_on := any(one.is_on for one in found)) and not has_all and note not in findings.notes:
        findings.notes.append(note)
    return has_all or is_on


def _ask(line: SerialLine, search: Search, family: str, is_first: bool) -> list[Found]:
    if family in _ALONE:
        return _ALONE[family](line)
    own = search.bus.baud if search.expected else None
    is_likely = is_first and line.baud in (own, BAUDS[family][0], _USUAL_BAUD)
    all_ids = search.thorough or is_likely or line.baud in search.bauds
    return servos.find(line, SERVO_FAMILIES[family], search.ids(family), all_ids)

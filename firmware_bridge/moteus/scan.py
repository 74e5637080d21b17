"""Finding moteus controllers, and changing their ids.

Requests and replies all fit classic frames. Each asks for a reply, which makes its identifier an
extended one, out of the way of the families that use standard ones.
"""

from collections.abc import Iterable

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.config import firmware_name, firmware_problem
from reflexarc.firmware_bridge.moteus.protocol import Kind, Mode, Register, Type
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Found
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, ID_MASK
from reflexarc.runtime.errors import DeviceError, RefusedError

IDS = range(1, protocol.MAX_MOTOR_ID + 1)
Address = tuple[int, int]  # id and prefix
_DATA_BITRATE = 5_000_000
_TEXT_BYTES = 5  # in a classic frame
_MOST_POLLS, _SAVING_S = 60, 0.05


def is_command(frame: Frame) -> bool:
    return frame[0] >= EXTENDED and frame[1][:2] == protocol.STOP[:2]  # a write of the mode


def _request(address: Address, data: bytes) -> Frame:
    return EXTENDED | protocol.can_id(*address, reply=True), data


def _reply_id(address: Address) -> int:
    return protocol.can_id(0, address[1], source=address[0])


def _ask(line: CanLine, address: Address, data: bytes, tries: int = 3) -> list[bytes]:
    wanted = _reply_id(address)
    answers = line.ask(_request(address, data), lambda f: f[0] & ID_MASK == wanted, tries)
    return [data for _, data in answers]


def _read(line: CanLine, address: Address, kind: Type, register: Register) -> list[float]:
    replies = map(protocol.parse, _ask(line, address, protocol.read(kind, register)))
    return [r[register] for r in map(protocol.registers, replies) if register in r]


def find(line: CanLine, addresses: Iterable[Address]) -> list[Found]:
    sought, question = list(addresses), protocol.read(Type.INT32, Register.FIRMWARE)
    if not sought:
        return []
    versions = {
        can_id & ID_MASK: subframe.values[0]
        for can_id, data in line.sweep(_request(address, question) for address in sought)
        for subframe in protocol.parse(data)
        if (subframe.kind, subframe.register, subframe.size) == (Kind.REPLY, Register.FIRMWARE, 1)
    }
    return [
        _describe(line, a, int(versions[_reply_id(a)])) for a in sought if _reply_id(a) in versions
    ]


def _describe(line: CanLine, address: Address, version: int) -> Found:
    modes = _read(line, address, Type.INT8, Register.MODE)
    volts = _read(line, address, Type.INT16, Register.VOLTAGE)
    return Found(
        "moteus",
        address[0],
        data_bitrate=_DATA_BITRATE,
        is_on=any(mode not in (Mode.STOPPED, Mode.FAULT) for mode in modes) if modes else None,
        is_shared=len(modes) > 1 and len(volts) > 1,
        problem=firmware_problem(version, address[0]),
        facts={"firmware": firmware_name(version), "prefix": address[1]}
        | ({"supply_v": round(volts[0], 1)} if volts else {}),
    )


def _fetch(line: CanLine, address: Address) -> bytes:
    """Until it has no more to say. It carries out no line before that."""
    text = b""
    for _ in range(_MOST_POLLS):
        replies = _ask(line, address, protocol.poll_text(_TEXT_BYTES))
        if not (more := b"".join(s.text for data in replies for s in protocol.parse(data))):
            break
        text += more
    return text


def _say(line: CanLine, address: Address, words: str) -> None:
    """An unconfirmed piece ends it, or `id.id 12` could arrive as `id.id 2`."""
    text = words.encode()
    for start in range(0, len(text), _TEXT_BYTES):
        if not _ask(line, address, protocol.text(text[start : start + _TEXT_BYTES]), tries=1):
            raise DeviceError(f"moteus {address[0]} fell silent. Cycle its power, and scan again.")
    _ask(line, address, protocol.text(b"\n"), tries=1)


def set_id(line: CanLine, found: Found, new_id: int) -> str:
    assert found.id is not None
    if found.problem:  # a wrong prefix would be saved too
        raise RefusedError(f"the {found} {found.problem}")
    old, new = (found.id, found.facts["prefix"]), (new_id, found.facts["prefix"])
    _say(line, old, protocol.STOP_TELEMETRY)
    _fetch(line, old)
    _say(line, old, f"conf set {protocol.ID_SETTING} {new_id}")
    if not _read(line, new, Type.INT8, Register.MODE):
        raise DeviceError(f"the {found} does not answer on id {new_id}. Scan again.")
    _fetch(line, new)
    _say(line, new, "conf write")
    for _ in range(_MOST_POLLS):
        if b"OK" in _fetch(line, new):
            return "It is saved, with all of the controller's present settings."
        line.listen(_SAVING_S)
    raise DeviceError(f"it has id {new_id}, but has not saved it. Use `conf write` in tview.")

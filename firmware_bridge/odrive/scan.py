"""Finding ODrives, by their heartbeats and by remote frames, and changing their node ids."""

from collections.abc import Collection, Iterable

from reflexarc.firmware_bridge.odrive import protocol
from reflexarc.firmware_bridge.odrive.protocol import BROADCAST, Command, can_id
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Found
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, REMOTE
from reflexarc.runtime.errors import DeviceError, RefusedError

IDS = range(protocol.MAX_NODE + 1)
_DISCOVERY_S = 0.6  # an unaddressed drive answers after a random delay
_SHUTDOWN_S, _BOOT_S = 0.3, 5.0
_STATES = range(1, 17)
_SETPOINTS = Command.SET_POSITION, Command.SET_VELOCITY, Command.SET_TORQUE


def states(heard: Iterable[Frame]) -> dict[int, int]:
    """Of each node that has sent a heartbeat. The last byte tells one from an MIT command."""
    return {
        identifier >> 5: data[4]
        for identifier, data in _of_kind(heard, Command.HEARTBEAT)
        if data[4] in _STATES and not data[7] & 0x7E
    }


def is_command(frame: Frame) -> bool:
    return frame[0] & 0x1F in _SETPOINTS


def _of_kind(heard: Iterable[Frame], command: Command) -> list[Frame]:
    least_bytes = 7 if command == Command.ADDRESS else 8
    return [f for f in heard if f[0] & (EXTENDED | 0x1F) == command and len(f[1]) >= least_bytes]


def _request(node: int, command: Command) -> Frame:
    return REMOTE | can_id(node, command), b""


def _read(line: CanLine, node: int, command: Command) -> bytes | None:
    wanted = can_id(node, command)
    answers = line.ask(_request(node, command), lambda f: f[0] == wanted and len(f[1]) == 8)
    return answers[0][1] if answers else None


def _addresses(line: CanLine) -> set[tuple[int, int]]:
    requests = _request(BROADCAST, Command.ADDRESS), _request(BROADCAST, Command.VERSION)
    heard = line.sweep(requests) + line.listen(_DISCOVERY_S)
    return {protocol.parse_address(data) for _, data in _of_kind(heard, Command.ADDRESS)}


def find(line: CanLine, expected: Collection[int]) -> list[Found]:
    """Only nodes that speak up or are expected are asked: others use these identifiers too."""
    addresses = _addresses(line)
    nodes = {node for node, _ in addresses} | states(line.heard).keys()
    nodes |= {identifier >> 5 for identifier, _ in _of_kind(line.heard, Command.VERSION)}
    nodes |= {n for n in expected if n in IDS and n not in nodes and _read(line, n, Command.SUPPLY)}
    return [_describe(line, n, [s for node, s in addresses if node == n]) for n in sorted(nodes)]


def _describe(line: CanLine, node: int, serials: list[int]) -> Found:
    facts: dict[str, object] = {"serial": f"{min(serials):012X}"} if serials else {}
    state, version, problem = states(line.heard).get(node), None, None
    if node == BROADCAST:
        state, problem = state or protocol.IDLE, "has no node id yet. Give it one with --set-id."
    elif version := _read(line, node, Command.VERSION):
        facts["hardware"], facts["firmware"] = protocol.parse_version(version)
    elif _read(line, node, Command.CONTROLLER_ERROR):  # of its line, only the last answers this
        facts["firmware"] = "0.5.6"
    return Found(
        "odrive/0.6" if version or serials else "odrive/0.5",
        node,
        is_on=None if state is None else state != protocol.IDLE,
        is_shared=len(serials) > 1,
        problem=problem,
        facts=facts,
    )


def set_id(line: CanLine, found: Found, new_id: int) -> str:
    if "serial" not in found.facts:
        raise RefusedError(
            f"the {found} cannot save an id over CAN, which takes firmware 0.6.9. Set "
            f"`axisN.config.can.node_id = {new_id}` with odrivetool over USB, and call "
            "`save_configuration()`."
        )
    address = new_id, int(found.facts["serial"], 16)
    line.send((can_id(BROADCAST, Command.ADDRESS), protocol.address(*address)))
    if address not in _addresses(line):
        raise DeviceError(f"the {found} does not answer on id {new_id}. Scan again.")
    line.send((can_id(new_id, Command.REBOOT), protocol.SAVE))
    line.listen(_SHUTDOWN_S)
    line.listen(_BOOT_S, lambda frame: new_id in states([frame]))
    if address not in _addresses(line):
        raise DeviceError(f"the drive did not keep id {new_id} over a restart. Use odrivetool.")
    return "It is saved, with all of the drive's present settings, and has outlasted a restart."

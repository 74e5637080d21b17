"""Finding RobStride and CyberGear motors, and changing their ids."""

from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.protocol import Parameter, Type
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Found
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED
from reflexarc.runtime.errors import DeviceError, RefusedError

IDS = range(1, protocol.MAX_MOTOR_ID + 1)
_PING_REPLY_HOST = 0xFE
_EITHER = "robstride", "cybergear"
_COMMANDS = Type.IMPEDANCE, Type.ENABLE, Type.DISABLE, Type.WRITE


def _extended(frame: Frame) -> Frame:
    return EXTENDED | frame[0], frame[1]


def _is(frame: Frame, kind: Type, motor: int) -> bool:
    can_id, data = frame
    return can_id >= EXTENDED and len(data) == 8 and protocol.split_id(can_id)[:2] == (kind, motor)


def _ping(motor: int, filler: int) -> Frame:
    return EXTENDED | protocol.ping(motor)[0], bytes([filler] * 8)


def is_command(frame: Frame) -> bool:
    return frame[0] >= EXTENDED and protocol.split_id(frame[0])[0] in _COMMANDS


def find(line: CanLine, filler: int = 0) -> list[Found]:
    """`filler` is for a ping's data, which means nothing to these motors."""
    serials: dict[int, set[bytes]] = {}
    for frame in line.sweep(_ping(motor, filler) for motor in IDS):
        _, motor, host = protocol.split_id(frame[0])
        if host == _PING_REPLY_HOST and _is(frame, Type.PING, motor):
            serials.setdefault(motor, set()).add(frame[1])
    found = [_describe(line, motor, serials[motor]) for motor in sorted(serials)]
    new_id = protocol.FACTORY_ID
    if new_id not in serials and line.bus_errors() and _is_shared(line, new_id, filler):
        found.append(Found("robstride", new_id, _EITHER, is_shared=True))  # no reply got through
    return found


def _is_shared(line: CanLine, motor: int, filler: int) -> bool:
    return line.is_id_shared(_ping(motor, filler), lambda frame: _is(frame, Type.PING, motor))


def _describe(line: CanLine, motor: int, serials: set[bytes]) -> Found:
    """No harmless frame tells the model. Only a RobStride tells its timeout, but not every one,
    so nothing shows that a motor is a CyberGear.
    """
    facts: dict[str, object] = {"serial": min(serials).hex()}
    if volts := _read(line, motor, Parameter.VOLTAGE):
        facts["supply_v"] = round(volts, 1)
    could_be = _EITHER if _read(line, motor, Parameter.TIMEOUT) is None else ("robstride",)
    return Found("robstride", motor, could_be, is_shared=len(serials) > 1, facts=facts)


def _read(line: CanLine, motor: int, index: Parameter) -> float | None:
    request = _extended(protocol.read(motor, index))
    answers = line.ask(request, lambda f: _is(f, Type.READ, motor) and f[1][:2] == request[1][:2])
    return protocol.parse_read_reply(*answers[0])[1] if answers else None


def _is_off(line: CanLine, motor: int) -> bool:
    """There is no request for state, but a write is answered with it: so one of what it has."""
    if (cap_nm := _read(line, motor, Parameter.TORQUE_CAP)) is None:
        return False
    request = _extended(protocol.write(motor, Parameter.TORQUE_CAP, cap_nm))
    answers = line.ask(request, lambda frame: _is(frame, Type.FEEDBACK, motor))
    return bool(answers) and not protocol.parse_status(answers[0][0])[0]


def set_id(line: CanLine, found: Found, new_id: int) -> str:
    """No save follows: the maker's SDK sends none, and a CyberGear takes one for a bit rate."""
    assert found.id is not None
    if not _is_off(line, found.id):
        raise RefusedError(f"the {found} is on, or does not say. Support it, and cycle its power.")
    change = protocol.set_id(found.id, new_id, is_cybergear="cybergear" in found.could_be)
    line.ask(_extended(change), lambda frame: _is(frame, Type.PING, new_id), tries=1)
    answers = line.ask(_extended(protocol.ping(new_id)), lambda f: _is(f, Type.PING, new_id))
    if found.facts["serial"] not in [data.hex() for _, data in answers]:
        raise DeviceError(f"the {found} does not answer on id {new_id}. Scan again.")
    return "The motor should store it by itself. To be sure, cycle its power and scan again."

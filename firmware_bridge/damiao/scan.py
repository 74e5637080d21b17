"""Finding Damiao motors, and changing their ids. Never with an ODrive on the bus: to that, every
frame here is the order to enter firmware update.
"""

from collections.abc import Collection, Mapping

from reflexarc.firmware_bridge.damiao import protocol
from reflexarc.firmware_bridge.damiao.protocol import PARAMETERS_ID, Operation, Register
from reflexarc.firmware_bridge.motors.mit import Ranges
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Findings, Found
from reflexarc.runtime.errors import DeviceError, InputError

IDS = range(1, protocol.MAX_MOTOR_ID + 1)
_SOUGHT = range(1, 128)  # the maker's tool gives out ids that the driver cannot use
_SAVING_S = 0.03
_RATE_CODES = {rate: code for code, rate in protocol.DATA_BITRATES.items()}


def _request(motor: int, operation: Operation, register: int = 0, value: int = 0) -> Frame:
    return PARAMETERS_ID, protocol.parameter(motor, operation, register, value)


def _answers(frame: Frame, request: Frame) -> bool:
    return frame[0] < PARAMETERS_ID and len(frame[1]) == 8 and frame[1][:4] == request[1][:4]


def _read(line: CanLine, motor: int, register: Register) -> list[float]:
    request = _request(motor, Operation.READ, register)
    answers = line.ask(request, lambda frame: _answers(frame, request))
    return [protocol.parse_parameter(data)[3] for _, data in answers]


def find(line: CanLine, data_bitrate: int | None = None) -> list[Found]:
    """`data_bitrate` is the one with which the bus will be run."""
    requests = {motor: _request(motor, Operation.READ, Register.MASTER_ID) for motor in _SOUGHT}
    heard = sorted(set(line.sweep(requests.values())))
    masters = {m: f[0] for m, request in requests.items() for f in heard if _answers(f, request)}
    return [_describe(line, motor, masters, data_bitrate) for motor in masters]


def _describe(
    line: CanLine, motor: int, masters: Mapping[int, int], data_bitrate: int | None
) -> Found:
    registers = Register.FIRMWARE, Register.BIT_RATE, Register.VELOCITY_RANGE, Register.TORQUE_RANGE
    answers = [_read(line, motor, register) for register in registers]
    version, rate, velocity, torque = (values[0] if values else 0 for values in answers)
    firmware, own_rate = protocol.parse_firmware(version), protocol.DATA_BITRATES.get(int(rate))
    model = protocol.model_of(firmware, Ranges(0, velocity, torque))
    position = _request(motor, Operation.READ, Register.POSITION)
    lacks = _master_id_problem(motor, masters)
    if data_bitrate and answers[1] and not own_rate:
        lacks = "is set to classic CAN, and its bus has a `data_bitrate`"
    return Found(
        f"damiao/{model}" if model else "damiao",
        motor,
        () if model else ("damiao",),
        data_bitrate=own_rate,
        is_on=_is_on(line, motor, masters[motor]),
        is_shared=line.is_id_shared(position, lambda frame: _answers(frame, position)),
        problem=None if motor in IDS else f"has an id above {IDS[-1]}. Lower it with --set-id.",
        lacks=lacks,
        facts={"master_id": masters[motor]} | ({"firmware": firmware} if firmware else {}),
    )


def _master_id_problem(motor: int, masters: Mapping[int, int]) -> str | None:
    master_id = masters[motor]
    if others := [other for other in masters if other != motor and masters[other] == master_id]:
        return f"has the same master id as id {others[0]}, {master_id:#x}, so their replies collide"
    if master_id & 0xFF in masters:
        return f"has the master id {master_id:#x}, which id {master_id & 0xFF} would obey"
    return None


def _is_on(line: CanLine, motor: int, master_id: int) -> bool | None:
    def is_feedback(frame: Frame) -> bool:
        return frame[0] == master_id and len(frame[1]) == 8 and frame[1][0] & motor == motor

    answers = line.ask(_request(motor, Operation.STATE), is_feedback)
    if not answers or motor >> 4 & protocol.ENABLED:  # such an id hides the status
        return None
    return any((data[0] ^ motor) >> 4 == protocol.ENABLED for _, data in answers)


def is_unfinished(found: Found) -> bool:
    """Alone, it would work with the factory's master id, but the next new motor has that too."""
    return found.family == "damiao" and found.facts["master_id"] == protocol.FACTORY_MASTER_ID


def _master_id_for(found: Found, new_id: int, findings: Findings) -> int:
    """The maker's advice, unless that is taken. One that the user has chosen stays."""
    if found.id == new_id and not (found.lacks or is_unfinished(found)):
        return int(found.facts["master_id"])
    others = [one for one in findings.found if one is not found]
    taken: Collection[int | None] = {
        *(one.facts.get("master_id") for one in others),
        *(one.id for one in others if one.family == "damiao"),
        *findings.search.ids("cubemars"),
    }
    step = protocol.MASTER_ID_OFFSET
    return next(one for one in range(step + new_id, PARAMETERS_ID, step) if one not in taken)


def _write(line: CanLine, motor: int, register: Register, value: int) -> None:
    """It takes effect at once, so the read-back of a new id goes to that id."""
    change = _request(motor, Operation.WRITE, register, value)
    line.ask(change, lambda frame: frame[1][2:] == change[1][2:])
    if _read(line, value if register is Register.MOTOR_ID else motor, register) != [value]:
        what = register.name.lower().replace("_", " ")
        raise DeviceError(
            f"the Damiao with id {motor} did not confirm its new {what}, and nothing was saved. "
            "Cycle its power, check the adapter's bit rates, and scan again."
        )


def set_id(line: CanLine, found: Found, new_id: int, findings: Findings) -> str:
    """Also gives it a master id of its own, and its bus's CAN FD data rate."""
    assert found.id is not None
    rate = findings.search.bus.data_bitrate if not found.data_bitrate else None
    if rate and rate not in _RATE_CODES:
        choices = ", ".join(map(str, _RATE_CODES))
        raise InputError(f"a Damiao has no data bit rate {rate}. Give its bus one of {choices}.")
    master_id = _master_id_for(found, new_id, findings)
    _write(line, found.id, Register.MOTOR_ID, new_id)
    _write(line, new_id, Register.MASTER_ID, master_id)
    if rate:
        _write(line, new_id, Register.BIT_RATE, _RATE_CODES[rate])
    saved = protocol.save_reply(new_id)
    if not line.ask(_request(new_id, Operation.SAVE), lambda frame: frame[1][:4] == saved):
        raise DeviceError(
            f"the motor has id {new_id}, but has not saved it. Cycle its power, and try again."
        )
    line.listen(_SAVING_S)
    on_fd = f", in CAN FD at {rate} bit/s" if rate else ""
    return f"It answers on the master id {master_id:#x}{on_fd}. All its present settings are saved."

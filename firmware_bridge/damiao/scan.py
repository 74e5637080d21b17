"""Finding Damiao motors, and changing their ids. Never with an ODrive on the bus: to that, every
frame here is the order to enter firmware update.
"""

from reflexarc.firmware_bridge.damiao import protocol
from reflexarc.firmware_bridge.damiao.protocol import PARAMETERS_ID, Operation, Register
from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame
from reflexarc.firmware_bridge.scan.found import Found
from reflexarc.runtime.errors import DeviceError

IDS = range(1, protocol.MAX_MOTOR_ID + 1)
_SOUGHT = range(1, 128)  # the maker's tool gives out ids that the driver cannot use
_SAVING_S = 0.03


def _request(motor: int, operation: Operation, register: int = 0, value: int = 0) -> Frame:
    return PARAMETERS_ID, protocol.parameter(motor, operation, register, value)


def _answers(frame: Frame, request: Frame) -> bool:
    return frame[0] < PARAMETERS_ID and len(frame[1]) == 8 and frame[1][:4] == request[1][:4]


def _read(line: CanLine, motor: int, register: Register) -> list[float]:
    request = _request(motor, Operation.READ, register)
    answers = line.ask(request, lambda frame: _answers(frame, request))
    return [protocol.parse_parameter(data)[3] for _, data in answers]


def find(line: CanLine) -> list[Found]:
    requests = {motor: _request(motor, Operation.READ, Register.MASTER_ID) for motor in _SOUGHT}
    heard = set(line.sweep(requests.values()))
    masters = {m: f[0] for m, request in requests.items() for f in heard if _answers(f, request)}
    return [_describe(line, motor, master_id) for motor, master_id in masters.items()]


def _describe(line: CanLine, motor: int, master_id: int) -> Found:
    registers = Register.FIRMWARE, Register.BIT_RATE, Register.VELOCITY_RANGE, Register.TORQUE_RANGE
    answers = [_read(line, motor, register) for register in registers]
    version, rate, *ranges = (values[0] if values else 0 for values in answers)
    firmware = int(version).to_bytes(4, "little").decode("ascii", "replace").strip("\0")
    model = protocol.MODELS_BY_FIRMWARE.get(firmware)
    alike = [name for name, factory in protocol.RANGES.items() if [*factory[1:3]] == ranges]
    return Found(
        "/".join(["damiao", *([model] if model else alike[:1])]),
        motor,
        () if model else ("damiao",),  # ranges are settings, and so only a hint
        data_bitrate=protocol.DATA_BITRATES.get(int(rate)),
        is_on=_is_on(line, motor, master_id),
        is_shared=all(len(values) > 1 for values in answers),
        problem=None if motor in IDS else f"has an id above {IDS[-1]}. Lower it with --set-id.",
        facts={"master_id": master_id} | ({"firmware": firmware} if firmware.isdigit() else {}),
    )


def _is_on(line: CanLine, motor: int, master_id: int) -> bool | None:
    def is_feedback(frame: Frame) -> bool:
        return frame[0] == master_id and len(frame[1]) == 8 and frame[1][0] & motor == motor

    answers = line.ask(_request(motor, Operation.STATE), is_feedback)
    if not answers or motor >> 4 & protocol.ENABLED:  # such an id hides the status
        return None
    return any((data[0] ^ motor) >> 4 == protocol.ENABLED for _, data in answers)


def set_id(line: CanLine, found: Found, new_id: int) -> str:
    assert found.id is not None
    change = _request(found.id, Operation.WRITE, Register.MOTOR_ID, new_id)
    line.ask(change, lambda frame: frame[1][2:] == change[1][2:], tries=1)
    if _read(line, new_id, Register.MOTOR_ID) != [new_id]:
        raise DeviceError(f"the {found} does not answer on id {new_id}. Scan again.")
    saved = protocol.save_reply(new_id)
    if not line.ask(_request(new_id, Operation.SAVE), lambda frame: frame[1][:4] == saved):
        raise DeviceError(
            f"the motor has id {new_id}, but has not saved it. Cycle its power, and try again."
        )
    line.listen(_SAVING_S)
    return "It is saved, with all of the motor's present settings."

"""Whether a serial port is a CAN adapter. No question here is a frame for the bus behind it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from reflexarc.firmware_bridge.scan import serial_search
from reflexarc.firmware_bridge.scan.found import Search
from reflexarc.firmware_bridge.scan.serial_line import GLITCH_BYTES, REPLY_S, SerialLine
from reflexarc.firmware_bridge.transports import damiao_usb, robstride_usb, slcan
from reflexarc.firmware_bridge.transports.framing import UNREADABLE
from reflexarc.firmware_bridge.transports.links import framing_of
from reflexarc.runtime.files.robot import MAKERS_ADAPTER_BAUD, Bus

_LISTEN_S = 0.25
_SURE_FRAMES, _SURE_BYTES = 2, 256
_OTHER_SLCAN_BAUDS = 1_000_000, 2_000_000, 3_000_000, 921_600, 460_800, 500_000, 230_400, 57_600


class _Question(NamedTuple):
    interface: str
    baud: int
    probe: bytes
    is_answer: Callable[[bytes], bool]


def _slcan_at(baud: int) -> _Question:
    return _Question("slcan", baud, slcan.PROBE, slcan.answers_probe)


# Damiao's comes before all else, since it would pass any other bytes on to a motor's console.
# A CANable comes before RobStride's, whose question it would take for a setting.
_DAMIAO = _Question("damiao", MAKERS_ADAPTER_BAUD, damiao_usb.PROBE, damiao_usb.answers_probe)
_LIKELY = (
    _DAMIAO,
    _slcan_at(slcan.DEFAULT_BAUD),
    _Question("robstride", MAKERS_ADAPTER_BAUD, robstride_usb.PROBE, robstride_usb.answers_probe),
)


def find_adapter(line: SerialLine, search: Search) -> Bus | None:
    """The CAN bus behind the port. Without one, the line is left at the rate that it had."""
    own_baud = line.baud
    if len(line.listen(_LISTEN_S, lambda heard: len(heard) > GLITCH_BYTES)) > GLITCH_BYTES:
        answers = _overhear(line, search)
    else:
        answers = (question for question in _questions(search) if _is_answered(line, question))
    if question := next(answers, None):
        bitrate = search.bus.bitrate
        return _bus_of(question, search.bus.place).model_copy(update={"bitrate": bitrate})
    line.set_baud(own_baud)
    return None


def _questions(search: Search) -> list[_Question]:
    if search.expected or serial_search.BAUDS.keys() & {*search.families}:
        return [_DAMIAO]  # something else should be here, but ports are easily exchanged
    slcan_bauds = search.bauds or _OTHER_SLCAN_BAUDS
    return list(dict.fromkeys([*_LIKELY, *map(_slcan_at, slcan_bauds)]))


def _is_answered(line: SerialLine, question: _Question) -> bool:
    if not line.set_baud(question.baud):
        return False
    line.write(question.probe)
    wait_s = REPLY_S + line.seconds(2 * len(question.probe))
    return question.is_answer(line.listen(wait_s, question.is_answer))


def _overhear(line: SerialLine, search: Search) -> Iterator[_Question]:
    """A line that talks by itself is sent nothing. An adapter does so if its motors do."""
    questions = [one for one in _questions(search) if one in _LIKELY or search.bauds]
    for baud in dict.fromkeys(question.baud for question in questions):
        if not line.set_baud(baud):
            continue
        heard = line.listen(_LISTEN_S, lambda heard: len(heard) >= _SURE_BYTES)
        for question in (question for question in questions if question.baud == baud):
            frames, _ = framing_of("", _bus_of(question, search.bus.place)).parse(heard)
            if len(frames) - frames.count(UNREADABLE) >= _SURE_FRAMES:
                yield question


def _bus_of(question: _Question, port: str) -> Bus:
    if question.interface != "slcan":
        return Bus(interface=question.interface, port=port)
    is_default = question.baud == slcan.DEFAULT_BAUD
    return Bus(interface="slcan", channel=port if is_default else f"{port}@{question.baud}")

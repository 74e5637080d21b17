"""Telling that several CAN devices have one id. Their replies follow each other, or collide."""

from collections.abc import Callable

from reflexarc.firmware_bridge.scan.can_line import CanLine, Frame

_ROUNDS = 3


def bus_errors(line: CanLine) -> int:
    return line.count("bus_errors") + line.count("bus_off")


def is_crowded(line: CanLine, request: Frame, is_answer: Callable[[Frame], object]) -> bool:
    """The answers should differ between devices, since equal frames can merge into one."""

    def seems_so() -> bool:
        errors = bus_errors(line)
        return len(line.ask(request, is_answer)) > 1 or bus_errors(line) > errors

    return all(seems_so() for _ in range(_ROUNDS))

"""Signals, counted and never acted on in their handlers, so that no tick is cut in half."""

import signal
import time
from collections.abc import Callable

_SAME_SIGNAL_S = 0.15


def count_signals(*numbers: signal.Signals) -> Callable[[], int]:
    received_s: list[float] = []

    def note(number: int, _: object) -> None:
        # A wrapper such as `timeout` delivers one signal twice, which must still count as one.
        # A second one means "at once", which a terminal that closes has not asked for.
        is_new = not received_s or time.monotonic() - received_s[-1] > _SAME_SIGNAL_S
        if is_new and not (received_s and number == signal.SIGHUP):
            received_s.append(time.monotonic())

    for number in numbers:
        signal.signal(number, note)
    return received_s.__len__


def count_interruptions() -> Callable[[], int]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return count_signals(signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP]))

"""The loop of `top` and `drive`: keys, then the robot, then the screen."""

import contextlib
import signal
import time
from collections.abc import Callable

from reflexarc.cli.drive.teleop import Teleop
from reflexarc.cli.signals import count_signals
from reflexarc.cli.top.link import Link
from reflexarc.cli.top.orders import STOP_KEY, Orders
from reflexarc.cli.top.screen import Screen
from reflexarc.cli.top.terminal import Terminal, full_screen
from reflexarc.cli.top.text import printable

_FRAME_S, _WAKE_S = 0.1, 0.02
_QUIT_KEYS = {"q", "\x03", "\x04", "\x1c"}  # and Ctrl-C, Ctrl-D, Ctrl-\


def watch(link: Link, teleop: Teleop | None = None) -> str | None:
    """Returns a parting line, if there is still a terminal to show it."""
    signals = count_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    with contextlib.closing(link):
        with full_screen() as terminal, contextlib.ExitStack() as stack:
            if teleop:
                stack.callback(teleop.rest)
            stop_result = _run_screen(terminal, link, teleop, signals)
        link.refresh()
        state = "not answering" if link.trouble else link.status["state"]
    parting = f"{stop_result}{link.status['robot']} on {link.status['world']} is {state}"
    return printable(parting) if terminal.is_open else None


def _run_screen(
    terminal: Terminal, link: Link, teleop: Teleop | None, signals: Callable[[], int]
) -> str:
    orders, screen, frame_due_s = Orders(link), Screen(), 0.0
    while terminal.is_open and not signals():
        keys = terminal.keys(_WAKE_S, teleop.controls.descriptors() if teleop else ())
        now_s = time.monotonic()
        if STOP_KEY in keys:
            orders.stop(now_s)
            if teleop:
                teleop.controls.require_release()  # in case the stop did not arrive
        if _QUIT_KEYS.intersection(keys):
            return f"{orders.prompt(now_s)[0]} - " if STOP_KEY in keys else ""
        if is_due := now_s >= frame_due_s or STOP_KEY in keys:
            link.refresh()
            frame_due_s = time.monotonic() + _FRAME_S
        if teleop and teleop.step(keys, time.monotonic()):
            orders.stop(now_s)
        elif STOP_KEY not in keys:  # nothing that came with a stop may undo it
            for key in keys:
                orders.press(key, now_s)
                screen.press(key)
        if is_due or keys:
            size = terminal.size()
            driving = teleop.lines(size[0]) if teleop else []
            prompt = orders.prompt(now_s)
            terminal.draw(screen.lines(link.status, link.trouble, prompt, driving, size))
    return ""

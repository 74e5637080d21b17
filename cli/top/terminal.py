"""The terminal: keys in, whole screens out, and everything put back at the end."""

import contextlib
import os
import queue
import re
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence

from reflexarc.cli.top.text import Line, to_ansi
from reflexarc.runtime.errors import InputError

_IN, _OUT = 0, 1
_ENTER, _LEAVE = b"\x1b[?1049h\x1b[?25l\x1b[?7l", b"\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l"
# No sequence swallows a space, which is the stop key.
_KEY = re.compile(rb"\x1b(?:\[+[0-?]*[@-~]?|O?[!-~])?|.", re.DOTALL)
_UNFINISHED = re.compile(rb"\x1b(?:\[+[0-?]*|O)?\Z")
_NAMES = {"A": "up", "B": "down", "C": "right", "D": "left", "5~": "page up", "6~": "page down"}
_SEQUENCE_S = 0.03


def keys_in(typed: bytes) -> list[str]:
    keys = [key.decode("latin-1") for key in _KEY.findall(typed)]
    return [key if len(key) == 1 else _NAMES.get(key[2:], "other") for key in keys]


class Terminal:
    """A thread does the writing, so that a stalled ssh cannot hold up a stop."""

    def __init__(self) -> None:
        self.is_open = True
        self._shown: list[bytes] = []
        self._size = 0, 0
        self._output: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def take_over(self, *_: object) -> None:
        with contextlib.suppress(termios.error):
            tty.setraw(_IN, termios.TCSANOW)  # so Ctrl-S and Ctrl-Z cannot freeze it either
            termios.tcflush(_IN, termios.TCIFLUSH)  # what was typed ahead is no order
        self._output.put(_ENTER)
        self.forget()

    def forget(self, *_: object) -> None:
        self._shown = []

    def size(self) -> tuple[int, int]:
        columns = lines = 0  # as on a serial console
        with contextlib.suppress(OSError):
            columns, lines = os.get_terminal_size(_OUT)
        if (size := (columns or 80, lines or 24)) != self._size:
            self._size = size
            self.forget()
        return size

    def keys(self, timeout_s: float, others: Sequence[int] = ()) -> list[str]:
        """Returns early for a key, or when one of the other descriptors can be read."""
        if _IN not in select.select([_IN, *others], [], [], timeout_s)[0]:
            return []
        typed = self._read()
        if _UNFINISHED.search(typed) and select.select([_IN], [], [], _SEQUENCE_S)[0]:
            typed += self._read()
        return keys_in(typed)

    def _read(self) -> bytes:
        typed = b""
        with contextlib.suppress(OSError):
            typed = os.read(_IN, 4096)
        self.is_open &= bool(typed)
        return typed

    def draw(self, lines: Sequence[Line]) -> None:
        """Only the lines that changed, and nothing while the terminal is behind."""
        if not self._output.empty():
            return
        rows = [to_ansi(line, self._size[0], sys.stdout.encoding) for line in lines]
        shown, self._shown = self._shown, rows
        changed = [(i, row) for i, row in enumerate(rows) if shown[i : i + 1] != [row]]
        if changed:
            self._output.put(b"".join(b"\x1b[%d;1H%b" % (i + 1, row) for i, row in changed))

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._output.get():
                while data:
                    select.select([], [_OUT], [])
                    data = data[os.write(_OUT, data) :]
            return
        self.is_open = False

    def leave(self) -> None:
        self._output.put(_LEAVE)
        self._output.put(b"")
        self._writer.join(2)
        self.is_open &= not self._writer.is_alive()


def require_terminal() -> None:
    if not (os.isatty(_IN) and os.isatty(_OUT)) or os.environ.get("TERM") == "dumb":
        raise InputError(
            "this needs a terminal. Over ssh, use `ssh -t`; in a script, `reflexarc status`."
        )


@contextlib.contextmanager
def full_screen() -> Iterator[Terminal]:
    before, terminal = termios.tcgetattr(_IN), Terminal()
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    signal.signal(signal.SIGWINCH, terminal.forget)
    signal.signal(signal.SIGCONT, terminal.take_over)  # the shell has had it meanwhile
    try:
        terminal.take_over()
        yield terminal
    finally:
        signal.signal(signal.SIGCONT, signal.SIG_DFL)
        terminal.leave()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(_IN, termios.TCSANOW, before)
            termios.tcflush(_IN, termios.TCIFLUSH)  # a held key must not reach the shell

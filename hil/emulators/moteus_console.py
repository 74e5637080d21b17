"""The text channel of an emulated moteus, and the configuration behind it."""

from collections.abc import Callable, Mapping

_MOST_INPUT = 128
_TELEMETRY = b"emit servo_stats\r\n" + bytes(range(64))


class EmulatedConsole:
    """`stored` is its flash, and `values` its RAM. A line waits for the last answer to go."""

    def __init__(self, stored: Mapping[str, float], on_change: Callable[[], None]) -> None:
        self.stored, self._on_change = dict(stored), on_change
        self.restart()

    def restart(self) -> None:
        self.values = dict(self.stored)
        self._input = self._output = b""
        self.is_streaming = False  # telemetry, as tview leaves it

    def hear(self, text: bytes) -> None:
        self._input = (self._input + text.replace(b"\r", b"\n"))[:_MOST_INPUT]
        while b"\n" in self._input and not self._output:
            line, _, self._input = self._input.partition(b"\n")
            if words := line.decode("ascii", "replace").split():
                self._output = f"{self._answer(words)}\r\n".encode()

    def fetch(self, most: int) -> bytes:
        if self.is_streaming and not self._output:
            return _TELEMETRY[:most]
        text, self._output = self._output[:most], self._output[most:]
        self.hear(b"")
        return text

    def _answer(self, words: list[str]) -> str:
        match words:
            case ["conf", "get", name] if name in self.values:
                return f"{self.values[name]:f}"
            case ["conf", "set", name, value] if name in self.values:
                try:
                    self.values[name] = float(value)
                except ValueError:
                    return "ERR error setting"
                self._on_change()
            case ["conf", "write"]:
                self.stored = dict(self.values)
            case ["tel", "stop"]:
                self.is_streaming = False
            case _:
                return "ERR unknown command"
        return "OK"

"""Reads a moteus's configuration through its text channel, one frame at a time.

An answer does not say what was asked, and a lost frame takes its text with it. So the channel is
emptied before each question, and a value counts once it has been read twice alike.
"""

from collections.abc import Generator

from reflexarc.firmware_bridge.moteus import protocol

_POLLS = 4  # for one answer
_MOST_BYTES = 256
_LONGEST_ANSWER = 3  # in replies


class Console:
    """Its generators yield the data of the frames to send."""

    def __init__(self) -> None:
        self._text, self._is_empty, self._texts = b"", False, 0

    def hear(self, text: bytes) -> None:
        self._text, self._is_empty = (self._text + text)[-_MOST_BYTES:], not text
        self._texts += bool(text)

    def drain(self) -> Generator[bytes, None, None]:
        """It carries out no line until its answer to the last has been fetched."""
        self._is_empty, self._texts = False, 0
        while not self._is_empty:
            if self._texts > _LONGEST_ANSWER:
                self._texts = 0
                yield protocol.text(f"{protocol.STOP_TELEMETRY}\n".encode())
            yield protocol.poll_text()
        self._text = b""

    def get(self, name: str) -> Generator[bytes, None, float | None]:
        """None for a setting that this firmware does not have."""
        last, answer = b"", b""
        while not answer or answer != last:
            yield from self.drain()
            yield protocol.text(f"conf get {name}\n".encode())
            for _ in range(_POLLS):
                if b"\n" not in self._text:
                    yield protocol.poll_text()
            line, is_whole, _ = self._text.partition(b"\n")
            last, answer = answer or last, line if is_whole and line.strip() != b"OK" else b""
        try:
            return float(answer)
        except ValueError:
            return None

"""Progress on standard error: a live line in a terminal, and a line for each stage elsewhere."""

import time
from typing import Self

from rich import progress
from rich.console import Console

_LINE_EVERY_S = 30.0


class Progress:
    def __init__(self) -> None:
        self._console, self._began_s = Console(stderr=True, highlight=False), time.monotonic()
        self._live = progress.Progress(
            progress.TimeElapsedColumn(),
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_interactive,
        )
        self._task = self._live.add_task("", total=None)
        self._has_ended, self._described_s = False, 0.0
        self.notices: list[str] = []

    def begin(self, what: str, total: int | None = None) -> None:
        self._live.tasks[0].total = total  # `update` cannot take a total away
        self._live.tasks[0].finished_time = None
        self._live.update(self._task, description=what, completed=0)
        if self._live.disable:
            self._say(f"{self.seconds:5.0f} s  {what}")

    def describe(self, what: str) -> None:
        """How the stage is going. Without a terminal, a line now and then."""
        self._live.update(self._task, description=what)
        if self._live.disable and self.seconds >= self._described_s + _LINE_EVERY_S:
            self._described_s = self.seconds
            self._say(f"{self.seconds:5.0f} s  {what}")

    def advance(self, steps: int = 1) -> None:
        if self._has_ended:  # by Ctrl-C, which only the main thread has heard of
            raise KeyboardInterrupt
        self._live.advance(self._task, steps)

    def notify(self, message: str) -> None:
        self.notices.append(message)
        self._say(f"note: {message}")

    def hide(self) -> None:
        if not self._live.disable:
            self._live.stop()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began_s

    def _say(self, text: str) -> None:
        self._console.print(text, markup=False, emoji=False, soft_wrap=True)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended = True
        self.hide()

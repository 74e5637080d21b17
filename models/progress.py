"""What long offline work tells whoever is waiting for it."""

from typing import Protocol


class Progress(Protocol):
    def begin(self, what: str, total: int | None = None) -> None: ...

    def advance(self, steps: int = 1) -> None: ...


class Quiet:
    def begin(self, what: str, total: int | None = None) -> None:
        pass

    def advance(self, steps: int = 1) -> None:
        pass

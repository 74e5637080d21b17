"""A client of the control socket that outlives the runtime."""

from pathlib import Path
from typing import Any

from reflexarc.runtime.control.client import Client
from reflexarc.runtime.errors import DeviceError

Status = dict[str, Any]
STALLED_MS = 1000
_TIMEOUT_S = 1.5  # longer than the server waits for the loop


class Link:
    """It keeps to the socket that it first found, so it never strays from a twin to the robot."""

    def __init__(self, path: Path | None) -> None:
        self._client: Client | None = Client(path, _TIMEOUT_S)
        self.path = self._client.path
        self.status: Status = self._client.status()  # the last one heard
        self.is_up = True

    @property
    def trouble(self) -> str | None:
        """Why `status` is not the present."""
        if not self.is_up:
            return f"no answer at {self.path}. Waiting for the runtime."
        if (age_ms := self.status.get("tick_age_ms", 0)) > STALLED_MS:
            return f"the loop has not ticked for {age_ms / 1000:.0f} s. Use the hardware e-stop."
        return None

    @property
    def context(self) -> tuple[object, ...]:
        """A confirmation or a held stick counts only while this stays the same."""
        return self.trouble is None, *(self.status[key] for key in ("pid", "state", "policy"))

    def refresh(self) -> None:
        try:
            self.status, self.is_up = self._ask_afresh("status"), True
        except DeviceError:
            self.is_up = False

    def stop(self) -> None:
        """The only order that is worth a new connection: any runtime there is to obey it."""
        try:
            self.ask("stop")
        except DeviceError:
            self._ask_afresh("stop")
            self.close()  # for other orders, a status must come first

    def ask(self, op: str, **arguments: Any) -> dict[str, Any]:
        if self._client is None:
            raise DeviceError(f"the runtime at {self.path} is not there")
        try:
            return self._client.ask(op, **arguments)
        except DeviceError:
            self.close()
            raise

    def _ask_afresh(self, op: str) -> dict[str, Any]:
        self._client = self._client or Client(self.path, _TIMEOUT_S)
        return self.ask(op)

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client, self.is_up = None, False

"""Which client has the command, so that two cannot fight over it."""

import time

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.control.connection import Connection
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.files.command import Policies, Values


class CommandHolder:
    """A client has it until its command lapses, or it asks for nothing but rest, or it leaves."""

    def __init__(self, policies: Policies, timeout_ns: int) -> None:
        self._policies, self._timeout_ns = policies, timeout_ns
        self._client: Connection | None = None
        self._number = self._lapses_ns = 0  # of the last command

    def check(self, client: Connection, number: int, received_ns: int) -> None:
        now_ns, holder = time.monotonic_ns(), self._client
        if holder and holder is not client and not holder.has_left and now_ns < self._lapses_ns:
            raise RefusedError(
                "another client has the command. End it, or wait until it has sent rest or been "
                f"silent for {self._timeout_ns / NS_PER_S:g} s. You can always stop or park."
            )
        if number < self._number or now_ns > received_ns + self._timeout_ns:
            raise RefusedError("the command grew old behind earlier requests. Send fewer.")

    def note(
        self, client: Connection, number: int, received_ns: int, commands: dict[str, Values]
    ) -> None:
        lets_go = all(
            value == (None if bounds.keep else bounds.rest)
            for policy, values in commands.items()
            for bounds, value in zip(self._policies[policy], values, strict=True)
        )
        self._client = None if lets_go else client
        self._number, self._lapses_ns = number, received_ns + self._timeout_ns

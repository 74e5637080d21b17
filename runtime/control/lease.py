"""Which client has the command, or the stream of targets, so that two cannot fight over it."""

import time

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.control.connection import Connection
from reflexarc.runtime.errors import RefusedError


class Lease:
    """A client has it until it is silent for the timeout, gives it up, or leaves."""

    def __init__(self, what: str, timeout_ns: int) -> None:
        self._what, self._timeout_ns = what, timeout_ns
        self._client: Connection | None = None
        self._number = self._expires_ns = 0  # of the last request
        self.changes = 0  # how often it has gone to another client

    def check(self, client: Connection, number: int, received_ns: int) -> None:
        now_ns, owner = time.monotonic_ns(), self._client
        if owner and owner is not client and not owner.has_left and now_ns < self._expires_ns:
            raise RefusedError(
                f"another client has the {self._what}. End it, or wait until it has been silent "
                f"for {self._timeout_ns / NS_PER_S:g} s. You can always stop or park."
            )
        if number < self._number or now_ns > received_ns + self._timeout_ns:
            raise RefusedError(f"the {self._what} grew old behind earlier requests. Send fewer.")

    def give_to(self, client: Connection | None, number: int, received_ns: int) -> None:
        if client is not self._client:
            self.changes += 1
        self._client, self._number = client, number
        self._expires_ns = received_ns + self._timeout_ns

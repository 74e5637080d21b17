"""CAN's fault confinement, for frames that win the bus together and then differ.

Whoever sends a recessive bit and reads a dominant one has an error. If it is error-active it
destroys the frame, and all send again at once, so the collision repeats. If it is error-passive it
only drops out. Receive error counters are left out.
"""

from collections import Counter
from collections.abc import Collection

Sender = str | None  # a device's name, or None for the host
_PER_ERROR, _PASSIVE_FROM, _BUS_OFF_FROM = 8, 128, 256
RECOVERY_BITS = 128 * 11  # the least time for which a controller stays bus-off


class ErrorCounters:
    """Each sender's transmit error counter."""

    def __init__(self) -> None:
        self.counts = Counter[Sender]()

    def is_passive(self, sender: Sender) -> bool:
        return self.counts[sender] >= _PASSIVE_FROM

    def is_bus_off(self, sender: Sender) -> bool:
        return self.counts[sender] >= _BUS_OFF_FROM

    def failed(self, senders: Collection[Sender]) -> None:
        self.counts.update(dict.fromkeys(senders, _PER_ERROR))

    def succeeded(self, sender: Sender) -> None:
        if self.counts.get(sender):
            self.counts[sender] -= 1

    def reset(self, sender: Sender) -> None:
        del self.counts[sender]

"""A CAN adapter with a serial line on one side, and an emulated bus on the other.

No firmware shares any parsing with the runtime's transports.
"""

import contextlib
import random
from abc import ABC, abstractmethod

from reflexarc.firmware_bridge.transports.can_frame import packed
from reflexarc.firmware_bridge.transports.framing import Framing
from reflexarc.hil.faults.active import ActiveFault, ActiveFaults
from reflexarc.hil.wire.can_wire import CanFrame, CanWire
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import VirtualClock


class SerialAdapter(ABC):
    """Of `framing`, only the rates are used."""

    queue_frames: int

    def __init__(
        self, name: str, framing: Framing, wire: CanWire, clock: VirtualClock, faults: ActiveFaults
    ) -> None:
        self.framing, self._wire = framing, wire
        self.knows_write_times = True  # a pty runs writes together whenever its reader is late
        self._name, self._clock, self._faults = name, clock, faults
        # Faults strike on the CAN side. Only an unplug reaches this line.
        self.line = SerialWire(name, framing.line_baud, clock, faults, random.Random(0))
        self.line.suits_any_baud, self.line.to_device = not framing.is_uart, self.hear
        wire.queue_frames, wire.to_adapter = self.queue_frames, self._tell_host
        faults.on_change.append(self._on_fault)
        self._boot()

    @abstractmethod
    def hear(self, data: bytes) -> None: ...

    @abstractmethod
    def _boot(self) -> None: ...

    @abstractmethod
    def _is_on_bus(self, fd: bool) -> bool: ...

    @abstractmethod
    def _wrap(self, frame: CanFrame) -> bytes:
        """As the host is given it."""

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        if active.fault.kind == "unplug" and self._name in active.fault.buses:
            self._boot()  # USB is its power too

    def _transmit(self, can_id: int, data: bytes, fd: bool = False) -> bool:
        """Whether there was room in the queue."""
        with contextlib.suppress(OSError):
            if self._is_on_bus(fd):
                self._wire.host_send(packed(can_id, data, fd), self.line.sent_ns)
            return True
        return False

    def _tell_host(self, frame: CanFrame) -> None:
        if self._is_on_bus(frame.fd):
            self.line.device_send("", self._wrap(frame), frame.on_arrival)

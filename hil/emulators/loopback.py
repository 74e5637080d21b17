"""An e-stop switch between a serial adapter's TX and RX."""

from reflexarc.hil.wire.devices import Seat
from reflexarc.hil.wire.serial_wire import SerialWire


class LoopbackEmulator:
    FIRMWARES = ("none",)

    def __init__(self, seat: Seat) -> None:
        assert isinstance(seat.wire, SerialWire)
        seat.firmware(self.FIRMWARES)
        seat.stored({})
        self._wire, self._name, self._faults = seat.wire, seat.name, seat.faults
        self._wire.to_device, self._wire.suits_any_baud = self._echo, True

    def _echo(self, data: bytes) -> None:
        if not (self._faults.find("estop", self._name) or self._faults.find("nan", self._name)):
            self._wire.device_send(self._name, data)

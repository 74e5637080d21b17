"""An e-stop switch between a serial adapter's TX and RX."""

from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.serial_wire import SerialWire


class LoopbackEmulator:
    FIRMWARES = ("none",)

    def __init__(self, context: EmulatorContext) -> None:
        assert isinstance(context.wire, SerialWire)
        context.firmware(self.FIRMWARES)
        context.stored({})
        self._wire, self._name, self._faults = context.wire, context.name, context.faults
        self._wire.to_device, self._wire.suits_any_baud = self._echo, True

    def _echo(self, data: bytes) -> None:
        if not (self._faults.find("estop", self._name) or self._faults.find("nan", self._name)):
            self._wire.device_send(self._name, data)

"""A HiPNUC IMU as it leaves the factory, but for its baud rate, which is the robot file's."""

import math

from reflexarc.firmware_bridge.hipnuc import protocol
from reflexarc.hil.emulators.mounted_imu import MountedImu
from reflexarc.hil.faults.active import ActiveFault
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import NS_PER_MS, to_ns

_MAX_LINE_BYTES = 128
_STORED = {"baud": (9600, 921_600), "rate_hz": (1, 1000), "logging": (0, 1)}  # least and most


def _stored_in(context: EmulatorContext) -> dict[str, float]:
    stored = context.stored({name: name for name in _STORED})
    for name, value in stored.items():
        least, most = _STORED[name]
        context.check_stored(name, least <= value <= most, f"Give {least} to {most}")
    return stored


class HipnucEmulator:
    FIRMWARES = "156", "AT"  # the latter knows only AT commands

    def __init__(self, context: EmulatorContext) -> None:
        assert isinstance(context.wire, SerialWire)
        self._wire, self._clock, self._name = context.wire, context.clock, context.name
        self._firmware, stored = context.firmware(self.FIRMWARES), _stored_in(context)
        baud = protocol.FACTORY_BAUD if context.settings.factory_id else context.wire.baud
        self._wire.baud = round(stored.get("baud", baud))
        self.period_ns = to_ns(1 / stored.get("rate_hz", protocol.FACTORY_RATE_HZ))
        self.logging = bool(stored.get("logging", True))
        self._saved = self.period_ns, self.logging
        self._imu = MountedImu(context)
        self._booted_ns = context.clock.now_ns() - context.random.randrange(10**9, 10**11)
        self._line = b""
        self._wire.to_device = self._receive
        phase_ns = context.random.randrange(self.period_ns)
        context.faults.on_change.append(self._on_fault)
        self._clock.call_at(self._clock.now_ns() + phase_ns, self._tick)

    def _on_fault(self, active: ActiveFault, started: bool) -> None:
        """Its power comes through the same plug, so what was not saved is lost."""
        if active.fault.kind == "unplug" and self._name in active.fault.devices and not started:
            self.period_ns, self.logging = self._saved
            self._booted_ns = self._clock.now_ns()

    def _tick(self) -> None:
        self._clock.call_at(self._clock.now_ns() + self.period_ns, self._tick)
        if self.logging and not self._wire.device_is_sending:
            self._wire.device_send(self._name, protocol.encode(self._sample()))

    def _sample(self) -> protocol.Sample:
        reading = self._imu.read()
        w, x, y, z = reading.orientation
        euler = (  # Rz(yaw) Rx(pitch) Ry(roll), as current units give them
            math.atan2(2 * (w * y - x * z), 1 - 2 * (x * x + y * y)),
            math.asin(max(-1.0, min(1.0, 2 * (w * x + y * z)))),
            math.atan2(2 * (w * z - x * y), 1 - 2 * (x * x + z * z)),
        )
        return protocol.Sample(
            (self._clock.now_ns() - self._booted_ns) // NS_PER_MS,
            *reading,
            pressure_pa=protocol.EMULATOR_PRESSURE_PA,
            euler_deg=tuple(map(math.degrees, euler)),
        )

    def _receive(self, data: bytes) -> None:
        *lines, rest = (self._line + data).split(b"\r\n")
        self._line = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            if self._firmware != "AT" and self._obey(line.decode("ascii", "replace").split()):
                self._wire.device_send(self._name, protocol.OK)

    def _obey(self, words: list[str]) -> bool:
        match words:
            case ["LOG", "ENABLE" | "DISABLE" as switch]:
                self.logging = switch == "ENABLE"
            case ["LOG", "HI91", "ONTIME", period] if period.replace(".", "", 1).isdigit():
                self.period_ns = max(to_ns(min(float(period), 1.0)), NS_PER_MS)
            case ["LOG", "VERSION"]:
                lines = "PNAME=emulator", f"APP_VER={self._firmware}"
                self._wire.device_send(self._name, b"".join(map(protocol.command, lines)))
            case ["SAVECONFIG"]:
                self._saved = self.period_ns, self.logging
            case ["SERIALCONFIG", _]:
                pass  # nobody knows when that takes effect
            case _:
                return False
        return True

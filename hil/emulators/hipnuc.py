"""A HiPNUC IMU."""

import math

from reflexarc.firmware_bridge.hipnuc import protocol
from reflexarc.firmware_bridge.hipnuc.driver import FACTORY_RATE_HZ
from reflexarc.hil.emulators.mounted_imu import MountedImu
from reflexarc.hil.wire.devices import Seat
from reflexarc.hil.wire.serial_wire import SerialWire
from reflexarc.runtime.clock import NS_PER_MS, to_ns

_MAX_LINE_BYTES = 128


class HipnucEmulator:
    def __init__(self, seat: Seat) -> None:
        assert isinstance(seat.wire, SerialWire)
        self._wire, self._clock, self._name = seat.wire, seat.clock, seat.name
        self.period_ns = to_ns(1 / (seat.robot.sensors[seat.name].rate_hz or FACTORY_RATE_HZ))
        self.logging = True
        self._imu = MountedImu(seat)
        self._booted_ns = seat.clock.now_ns() - seat.random.randrange(10**9, 10**11)
        self._line = b""
        self._wire.to_device = self._receive
        self._clock.call_at(seat.clock.now_ns() + seat.random.randrange(self.period_ns), self._tick)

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
            if self._obey(line.decode("ascii", "replace").split()):
                self._wire.device_send(self._name, protocol.OK)

    def _obey(self, words: list[str]) -> bool:
        match words:
            case ["LOG", "ENABLE" | "DISABLE" as switch]:
                self.logging = switch == "ENABLE"
            case ["LOG", "HI91", "ONTIME", period] if period.replace(".", "", 1).isdigit():
                self.period_ns = max(to_ns(min(float(period), 1.0)), NS_PER_MS)
            case ["LOG", "VERSION"]:
                self._wire.device_send(self._name, b"reflexarc emulator\r\n")
            case ["SAVECONFIG"] | ["SERIALCONFIG", _]:
                pass  # nothing is stored, and the baud rate stays the robot file's
            case _:
                return False
        return True

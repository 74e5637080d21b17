"""Reads a HiPNUC IMU's stream, and wakes or re-times a unit that was left otherwise."""

from collections.abc import Sequence

from reflexarc.firmware_bridge.device_clock import DeviceClock
from reflexarc.firmware_bridge.driver import Wiring, only_sensor
from reflexarc.firmware_bridge.hipnuc import protocol
from reflexarc.firmware_bridge.imu_stream import ImuStream
from reflexarc.runtime.clock import NS_PER_MS

FACTORY_RATE_HZ = 100.0


class HipnucDriver(ImuStream[bytes]):
    """A sample stays a payload until it is wanted, since most never are."""

    def __init__(self, wiring: Wiring) -> None:
        sensor = wiring.robot.sensors[only_sensor(wiring, "imu")]
        super().__init__(wiring, sensor.rate_hz or FACTORY_RATE_HZ, protocol.FRAME_BYTES)
        self._parser, self._device_clock = protocol.Parser(), DeviceClock()

    def _parse(self, data: bytes, now_ns: int) -> tuple[Sequence[bytes], int]:
        if not data:
            return (), 0
        if payloads := self._parser.feed(data):
            newest_ns = protocol.time_ms(payloads[-1]) * NS_PER_MS
            self._device_clock.note(newest_ns, now_ns - self._wire_ns)
        corrupt, self._parser.corrupt = self._parser.corrupt, 0
        return payloads, corrupt

    def _time_ns(self, sample: bytes) -> int:
        return protocol.time_ms(sample) * NS_PER_MS + self._device_clock.offset_ns

    def _decode(self, sample: bytes) -> tuple[Sequence[float], bool]:
        decoded = protocol.decode(sample)
        values = (*decoded.orientation, *decoded.angular_velocity, *decoded.acceleration)
        return values, decoded.pressure_pa == protocol.EMULATOR_PRESSURE_PA

    def _on_slow_stream(self) -> None:
        """The maker's tool can leave a unit silent. These commands last until it is powered off."""
        self._tally.add("slow_sensor", self._name)
        self._link.write(protocol.set_rate(self._rate_hz) + protocol.command("LOG ENABLE"))

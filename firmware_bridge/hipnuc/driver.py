"""Reads a HiPNUC IMU's stream, and wakes or re-times a unit that was left otherwise."""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence

from reflexarc.firmware_bridge.device_clock import DeviceClock
from reflexarc.firmware_bridge.driver import DriverContext, only_sensor
from reflexarc.firmware_bridge.facts import Topic
from reflexarc.firmware_bridge.hipnuc import protocol
from reflexarc.firmware_bridge.imu_stream import ImuStream
from reflexarc.runtime.clock import NS_PER_MS

_TRIAL_SAMPLES, _TRIAL_NS = 5, 300 * NS_PER_MS
_ROUNDING_NS = NS_PER_MS // 2  # its clock counts milliseconds
_TRIES = 2
_VERSION_FIELDS: dict[Topic, str] = {"model": "PNAME", "firmware": "APP_VER"}
_UNKNOWN = "It does not answer `LOG VERSION`. Check the wire to its RX, or ask with HiPNUC's tool."


class HipnucDriver(ImuStream[bytes]):
    """A sample stays a payload until it is wanted, since most never are."""

    harmless_request, answer_bytes = protocol.command("LOG ENABLE"), len(protocol.OK)

    def __init__(self, context: DriverContext) -> None:
        sensor = context.robot.sensors[only_sensor(context, "imu")]
        super().__init__(context, sensor.rate_hz or protocol.FACTORY_RATE_HZ, protocol.FRAME_BYTES)
        self._parser, self._device_clock = protocol.Parser(), DeviceClock()
        self._trial: list[bytes] | None = None
        self._version: dict[str, str] = {}

    def _parse(self, data: bytes, now_ns: int) -> tuple[Sequence[bytes], int]:
        if not data:
            return (), 0
        if payloads := self._parser.feed(data):
            newest_ns = protocol.time_ms(payloads[-1]) * NS_PER_MS
            self._device_clock.note(newest_ns, now_ns - self._wire_ns)
            if self._trial is not None:
                self._trial += payloads
        for answer in self._parser.take_answers() if self._parser.text else ():
            self._version |= protocol.fields(answer)
            self._requests.hear_answer()
        corrupt, self._parser.corrupt = self._parser.corrupt, 0
        return payloads, corrupt

    def _time_ns(self, sample: bytes) -> int:
        return protocol.time_ms(sample) * NS_PER_MS + self._device_clock.offset_ns

    def _decode(self, sample: bytes) -> tuple[Sequence[float], bool]:
        decoded = protocol.decode(sample)
        values = (*decoded.orientation, *decoded.angular_velocity, *decoded.acceleration)
        return values, decoded.pressure_pa == protocol.EMULATOR_PRESSURE_PA

    def _set_up(self) -> Iterator[None]:
        """The maker's tool can leave a unit silent. These commands last until it is powered off."""
        period_ns = yield from self._measure_period_ns()
        while period_ns > self._period_ns + _ROUNDING_NS:
            if not self._recent:
                self._explain_silence(protocol.FACTORY_BAUD, protocol.baud_advice(self._baud))
            if math.isinf(period_ns):
                yield from self._requests.ask(protocol.command("LOG ENABLE"))
            yield from self._requests.ask(protocol.set_rate(self._rate_hz))
            if math.isfinite(period_ns := (yield from self._measure_period_ns())):
                break
        self._state.sensor_problems.pop(self._name, None)
        self._record_rate(period_ns)
        if "firmware" not in self._state.facts.of[self._name]:
            yield from self._identify()

    def _measure_period_ns(self) -> Generator[None, None, float]:
        """By its own clock. Lost frames only make longer gaps, so the shortest counts."""
        self._trial = trial = list[bytes]()
        waiting_ns = max(_TRIAL_NS, _TRIAL_SAMPLES * self._period_ns)
        yield from self._requests.wait(waiting_ns, until=lambda: len(trial) >= _TRIAL_SAMPLES)
        self._trial = None
        gaps_ms = [b - a for a, b in itertools.pairwise(map(protocol.time_ms, trial)) if b > a]
        return min(gaps_ms, default=math.inf) * NS_PER_MS

    def _record_rate(self, period_ns: float) -> None:
        facts, wanted = self._state.facts, f"{self._rate_hz:g}"
        if period_ns <= self._period_ns + _ROUNDING_NS:
            facts.proved(self._name, "settings", f"{wanted} samples a second or more")
            return
        what = (
            f"sends {1e9 / period_ns:.0f} samples a second, not {wanted}, and does not take that "
            "rate. Set and save it with HiPNUC's tool, or lower `rate_hz`."
        )
        facts.assumed(self._name, "settings", f"It {what}")
        self._warn("slow_sensor", what)

    def _identify(self) -> Iterator[None]:
        for _ in range(_TRIES):
            if (yield from self._requests.ask(protocol.command("LOG VERSION"))):
                break
        facts = self._state.facts
        for topic, field in _VERSION_FIELDS.items():
            if field in self._version:
                facts.proved(self._name, topic, self._version[field])
            else:
                facts.assumed(self._name, topic, _UNKNOWN)

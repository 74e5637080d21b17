"""Reads a WitMotion IMU's stream, and gives none of it before the unit is set up and checked."""

from collections.abc import Iterator, Sequence
from typing import Literal

from reflexarc.firmware_bridge.driver import DriverContext, only_sensor
from reflexarc.firmware_bridge.imu_stream import ImuStream
from reflexarc.firmware_bridge.orientation import OrientationFilter
from reflexarc.firmware_bridge.witmotion import protocol
from reflexarc.firmware_bridge.witmotion.protocol import Kind, Register, Sample
from reflexarc.firmware_bridge.witmotion.set_up import SetUp
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.toml_file import Table

DEFAULT_RATE_HZ = 200
_RATES_HZ = (20, 50, 100, 125, 200)  # anything slower would look frozen between samples
_LONGEST_BRIDGED_GAP_NS = 250 * NS_PER_MS
_FAILURES = {
    "ignored_settings": "does not take its settings. Set them with WitMotion's tool.",
    "wrong_sensor_rate": (
        "does not send at {rate_hz:g} Hz. Set and save that with WitMotion's tool, and cycle its "
        "power."
    ),
    "orientation_against_gravity": (
        "gives an orientation that disagrees with gravity. Keep it still, or reset its angle "
        "reference."
    ),
}
Dated = tuple[int, Sample]


class Options(Table):
    orientation: Literal["unit", "filter"] = "unit"
    bandwidth_hz: Literal[256, 184, 94, 44, 21, 10, 5] | None = None


class ArrivalClock:
    """Dates a steady stream that carries no time. The newest sample came some periods after the
    last one, and between the last read and this one.
    """

    def __init__(self, period_ns: int) -> None:
        # Guessing late keeps up with a slow crystal, and a read soon after an arrival corrects it.
        self._period_ns, self._longest_ns = period_ns, period_ns + period_ns // 1000
        self._read_ns = self._newest_ns = self._newest_number = 0

    def date(self, numbers: Sequence[int], now_ns: int) -> list[int]:
        """Call it after every read, with the numbers of the samples that it brought."""
        period_ns, last_read_ns, self._read_ns = self._period_ns, self._read_ns, now_ns
        if not numbers:
            return []
        newest_ns = self._newest_ns + (numbers[-1] - self._newest_number) * self._longest_ns
        if newest_ns <= last_read_ns:  # some were lost without a trace, or it runs very slow
            newest_ns += ((last_read_ns - newest_ns) // period_ns + 1) * period_ns
        self._newest_ns, self._newest_number = min(newest_ns, now_ns), numbers[-1]
        return [self._newest_ns - (numbers[-1] - number) * period_ns for number in numbers]


class WitmotionDriver(ImuStream[Dated]):
    harmless_request, answer_bytes = protocol.read(Register.RATE), protocol.FRAME_BYTES

    def __init__(self, context: DriverContext) -> None:
        name = only_sensor(context, "imu", Options)
        sensor = context.robot.sensors[name]
        options = Options.parse(sensor.options, f"sensors.{name}.options")
        if (rate_hz := sensor.rate_hz or DEFAULT_RATE_HZ) not in _RATES_HZ:
            raise InputError(
                f"sensors.{name}.rate_hz: a WitMotion unit cannot be used at {rate_hz:g} Hz. "
                f"Choose from: {', '.join(map(str, _RATES_HZ))}."
            )
        self._filter = OrientationFilter(1 / rate_hz) if options.orientation == "filter" else None
        self._parser, self._grouper = protocol.Parser(), protocol.Grouper(not self._filter)
        super().__init__(context, rate_hz, len(self._grouper.kinds) * protocol.FRAME_BYTES)
        self._arrivals = ArrivalClock(self._period_ns)
        self._filtered_ns = self._filtered_number = 0
        wanted = {  # the content first, or the old one might not fit the line at the new rate
            Register.CONTENT: protocol.content(self._grouper.kinds),
            Register.RATE: protocol.RATE_CODES[rate_hz],
            Register.SIX_AXIS: 1,  # motors disturb a magnetometer
        }
        # Its maker asks for a bandwidth above the rate.
        fitting_hz = min(hz for hz in protocol.BANDWIDTH_CODES if hz > rate_hz)
        self._bandwidth_hz = options.bandwidth_hz or fitting_hz
        wanted[Register.BANDWIDTH] = protocol.BANDWIDTH_CODES[self._bandwidth_hz]
        optional = () if options.bandwidth_hz else (Register.BANDWIDTH,)
        self._procedure = SetUp(
            wanted, optional, self._period_ns, self._clock, self._requests, self._count
        )

    def _set_up(self) -> Iterator[None]:
        yield from self._procedure.run()
        facts, name = self._state.facts, self._name
        settings = f"{self._rate_hz:g} samples a second, six-axis fusion"
        if Register.BANDWIDTH in self._procedure.wanted:
            facts.proved(name, "settings", f"{settings}, bandwidth {self._bandwidth_hz} Hz")
        else:
            what = (
                f"does not take a bandwidth of {self._bandwidth_hz} Hz, so its readings may lag. "
                "Set that with WitMotion's tool."
            )
            facts.assumed(name, "settings", f"It {what}")
            self._warn("sensor_bandwidth", what)
        facts.assumed(name, "model", "A WitMotion does not tell its model. Read its label.")
        facts.assumed(
            name, "ranges", "2000 deg/s and 16 g are assumed. Look at them in WitMotion's tool."
        )
        if version := (yield from self._procedure.read(Register.VERSION)):
            facts.proved(name, "firmware", str(version & 0xFFFF))
        else:
            facts.assumed(name, "firmware", "It tells no version. Look in WitMotion's tool.")

    def _count(self, failure: str) -> None:
        self._tally.add(failure, self._name)
        if failure == "unanswered_reads":
            self._explain_silence(protocol.FACTORY_BAUD, protocol.baud_advice(self._baud))
        else:
            self._explain(_FAILURES[failure].format(rate_hz=self._rate_hz))
        if self._filter and not self._procedure.is_trusted:  # it may have begun on a moving robot
            self._filter.reset()

    def _parse(self, data: bytes, now_ns: int) -> tuple[Sequence[Dated], int]:
        samples, corrupt = [], 0
        for frame in self._parser.feed(data):
            corrupt += frame.after_noise
            if sample := self._grouper.add(frame):
                samples.append(sample)
            elif frame.kind == Kind.REGISTERS:
                self._procedure.hear_answer(frame.words[0])
        times_ns = self._arrivals.date([s.number for s in samples], now_ns - self._wire_ns)
        if self._filter:
            samples = list(map(self._with_orientation, samples, times_ns))
        self._procedure.hear_samples(samples)
        if not self._procedure.is_trusted:
            self._judges_rate = False
            if data and self._name not in self._state.sensor_problems:
                self._explain("is being set up")
            return (), corrupt
        self._state.sensor_problems.pop(self._name, None)
        return list(zip(times_ns, samples, strict=True)), corrupt

    def _with_orientation(self, sample: Sample, time_ns: int) -> Sample:
        assert self._filter
        periods = sample.number - self._filtered_number
        if max(time_ns - self._filtered_ns, periods * self._period_ns) > _LONGEST_BRIDGED_GAP_NS:
            self._filter.reset()
            periods = 1
        self._filtered_ns, self._filtered_number = time_ns, sample.number
        orientation = self._filter.update(sample.angular_velocity, sample.acceleration, periods)
        return sample._replace(orientation=orientation)

    def _time_ns(self, sample: Dated) -> int:
        return sample[0]

    def _decode(self, sample: Dated) -> tuple[Sequence[float], bool]:
        _, orientation, angular_velocity, acceleration, is_emulated = sample[1]
        return (*orientation, *angular_velocity, *acceleration), is_emulated

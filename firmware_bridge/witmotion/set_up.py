"""Puts a unit's registers right and proves its stream, a step at a time. Nothing is saved."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence

from reflexarc.firmware_bridge.imu_stream import LEAST_SHARE_OF_RATE
from reflexarc.firmware_bridge.witmotion import protocol
from reflexarc.firmware_bridge.witmotion.protocol import Register, Sample
from reflexarc.runtime import rotations
from reflexarc.runtime.clock import NS_PER_MS, Clock

_ANSWER_NS = 200 * NS_PER_MS
_AFTER_UNLOCK_NS = 200 * NS_PER_MS  # the longest that any other driver waits
_AFTER_WRITE_NS = 100 * NS_PER_MS
_TRIAL_NS = 250 * NS_PER_MS
_MAX_GRAVITY_ERROR_RAD = math.radians(5)
FAILURES = {
    "unanswered_reads": "has not answered. Check its power, both data wires and the baud rate.",
    "ignored_settings": "does not take its settings. Set them with the maker's tool.",
    "wrong_sensor_rate": "does not send at `rate_hz`. Set and save that with the maker's tool.",
    "orientation_against_gravity": (
        "gives an orientation that disagrees with gravity. Keep it still, or reset its angle "
        "reference."
    ),
}


def gravity_error_rad(samples: Sequence[Sample]) -> float:
    """How far from the vertical the orientation puts the mean of what the unit felt."""
    felt = (rotations.rotate(sample.orientation, sample.acceleration) for sample in samples)
    x, y, z = map(sum, zip(*felt, strict=True))
    return math.atan2(math.hypot(x, y), z) if z else math.pi


class SetUp:
    """Reads before it writes, so a port with something else on it is never written a setting.

    `complain` is told each check that fails, by the name under which it is counted.
    """

    def __init__(
        self,
        wanted: dict[Register, int],
        period_ns: int,
        clock: Clock,
        send: Callable[[bytes], None],
        complain: Callable[[str], None],
    ) -> None:
        self._wanted, self._period_ns, self._clock = wanted, period_ns, clock
        self._send, self._complain = send, complain
        self.is_trusted = False
        self._answer: int | None = None
        self._trial: list[Sample] | None = None
        self._steps: Iterator[None] | None = self._procedure()

    def check_again(self) -> None:
        """The unit may have restarted. It stays trusted until something is found wrong."""
        self._steps = self._steps or self._procedure()

    def hear_answer(self, value: int) -> None:
        self._answer = value

    def step(self, samples: Sequence[Sample]) -> None:
        """Takes the samples that have just come, and returns at once."""
        if self._trial is not None:
            self._trial += samples
        if self._steps:
            next(self._steps, None)

    def _procedure(self) -> Iterator[None]:
        yield from self._put_registers_right()
        while failure := (yield from self._try_stream()):
            self.is_trusted = False
            self._complain(failure)
            yield from self._put_registers_right()
        self.is_trusted, self._steps = True, None

    def _put_registers_right(self) -> Iterator[None]:
        has_written = False
        while wrong := (yield from self._wrong_registers()):
            self.is_trusted = False
            if has_written:
                self._complain("ignored_settings")
            self._send(protocol.UNLOCK)
            yield from self._wait(_AFTER_UNLOCK_NS)
            for register in wrong:
                self._send(protocol.write(register, self._wanted[register]))
                yield from self._wait(_AFTER_WRITE_NS)
            has_written = True

    def _wrong_registers(self) -> Generator[None, None, list[Register]]:
        """One question at a time, since an answer does not say what was asked."""
        wrong: list[Register] = []
        for register, value in self._wanted.items():
            self._answer = None
            while self._answer is None:
                self._send(protocol.read(register))
                yield from self._wait(_ANSWER_NS, until=lambda: self._answer is not None)
                if self._answer is None:
                    self._complain("unanswered_reads")
            if self._answer != value:
                wrong.append(register)
        return wrong

    def _try_stream(self) -> Generator[None, None, str | None]:
        """Some units read a new rate back at once, and yet keep to the old one."""
        start_ns, self._trial = self._clock.now_ns(), []
        yield from self._wait(_TRIAL_NS)
        samples, self._trial = self._trial, None
        expected = (self._clock.now_ns() - start_ns) / self._period_ns
        sent = samples[-1].number - samples[0].number + 1 if samples else 0
        if not LEAST_SHARE_OF_RATE * expected <= sent <= expected / LEAST_SHARE_OF_RATE:
            return "wrong_sensor_rate"
        # A unit that is still trusted may be on a moving robot, where gravity proves nothing.
        if not self.is_trusted and gravity_error_rad(samples) > _MAX_GRAVITY_ERROR_RAD:
            return "orientation_against_gravity"
        return None

    def _wait(self, duration_ns: int, until: Callable[[], bool] = lambda: False) -> Iterator[None]:
        end_ns = self._clock.now_ns() + duration_ns
        while self._clock.now_ns() < end_ns and not until():
            yield

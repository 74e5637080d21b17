"""A board's stream of sensor frames, turned into the robot's sensor values."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from reflexarc.firmware_bridge.bridge.protocol import Imu, Sensors, difference
from reflexarc.firmware_bridge.bridge.settings import US_PER_S, BoardSettings
from reflexarc.firmware_bridge.driver import MotorState
from reflexarc.firmware_bridge.orientation import OrientationFilter
from reflexarc.runtime.clock import NS_PER_S

_KEPT_S = 0.06  # of samples, to choose from under a held delay: over the longest bus period
_BRIDGED_S = 0.1  # a longer gap starts the orientation filter again


class ImuSample(NamedTuple):
    time_ns: int
    values: Sequence[float]


class SensorStream:
    def __init__(self, settings: BoardSettings, state: MotorState) -> None:
        self._state, self._imu = state, settings.imu
        self.period_ns = settings.stream_us * NS_PER_S // US_PER_S
        # An e-stop is pressed while its circuit is open, and a foot touches while it is closed.
        self._inputs = [
            (name, 1 << number, name not in settings.estops)
            for name, number in settings.inputs.items()
        ]
        self._recent: deque[ImuSample] = deque(maxlen=math.ceil(settings.rate_hz * _KEPT_S) + 1)
        self._published: ImuSample | None = None
        estimates = settings.imu_kind == Imu.RATES
        self._filter = OrientationFilter(1 / settings.rate_hz) if estimates else None
        self._most_bridged = max(round(settings.rate_hz * _BRIDGED_S), 2)
        self._filtered = 0  # the number of the last frame that the filter was given

    def take(self, frame: Sensors, time_ns: int) -> None:
        state = self._state
        for name, bit, active_when_closed in self._inputs:
            if frame.known & bit:
                state.sensors[name][0] = bool(frame.closed & bit) == active_when_closed
                state.sensor_time_ns[name] = time_ns
        if self._imu and frame.imu:
            state.facts.samples[self._imu] += 1
            orientation = self._estimate(self._filter, frame) if self._filter else frame.imu[6:]
            if orientation:
                self._recent.append(ImuSample(time_ns, (*orientation, *frame.imu[:6])))

    def _estimate(self, estimator: OrientationFilter, frame: Sensors) -> Sequence[float]:
        """The filter needs a steady rate, so a sample also stands in for those lost before it."""
        periods, self._filtered = difference(frame.sequence, self._filtered), frame.sequence
        if not 0 < periods <= self._most_bridged:
            estimator.reset()
            periods = 1
        for _ in range(periods):
            orientation = estimator.update(frame.imu[:3], frame.imu[3:6])
        return orientation

    def publish(self, wanted_ns: float) -> None:
        """Puts the IMU's sample that is nearest to this time in the state."""
        if not (self._imu and self._recent):
            return
        sample = self._recent[-1]
        if wanted_ns < sample.time_ns:
            sample = min(self._recent, key=lambda one: abs(one.time_ns - wanted_ns))
        if sample is not self._published:
            self._published = sample
            self._state.sensor_time_ns[self._imu], self._state.sensors[self._imu][:] = sample

    def is_settled(self, wanted_ns: float) -> bool:
        if wanted_ns == math.inf or not self._recent:
            return True
        return self._recent[-1].time_ns + self.period_ns / 2 >= wanted_ns

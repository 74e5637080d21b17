"""A few seconds of a recording, made ready for the twin."""

from collections.abc import Iterator

import mujoco
import numpy as np

from reflexarc.analysis.blocks import Ticks
from reflexarc.runtime.hal import Floats

_LONGEST_HOLE = 3.5  # in ticks


class Segment:
    """Ticks at one steady rate, with joints in the twin's order, and what lies between them."""

    def __init__(self, ticks: Ticks, order: list[int]) -> None:
        self.ticks, self.period_s = ticks, float(np.median(np.diff(ticks.time_s)))
        self.position, self.velocity = ticks.position[:, order], ticks.velocity[:, order]
        self.sample_s, self.is_on = ticks.sample_s[:, order], ticks.enabled[:, order] > 0
        self.commands = np.nan_to_num(ticks.applied[:, :, order])
        # Latency runs from the oldest sample to the last delivery. Beside the loop it spans ticks.
        delivered_s = np.fmin.reduce(ticks.sample_s, axis=1) + ticks.latency_ms / 1e3
        on_wire_s = delivered_s - ticks.sent_s
        on_wire_s = on_wire_s[(on_wire_s >= 0) & (on_wire_s < self.period_s)]
        self.arrival_s = ticks.sent_s + (np.median(on_wire_s) if len(on_wire_s) else 0)
        self.is_heard = np.isfinite(self.position + self.velocity) & (
            ticks.time_s[:, None] - self.sample_s < _LONGEST_HOLE * self.period_s
        )
        # The moment that each tick's joint samples are of, and each joint's angle just then.
        heard_s = np.where(self.is_heard, self.sample_s, ticks.time_s[:, None])
        self.time_s: Floats = np.maximum.accumulate(np.median(heard_s, axis=1))
        self.aligned = self.position + self.velocity * (self.time_s[:, None] - heard_s)

    def imu_at(self, tick: int) -> Floats:
        imu: Floats = self.ticks.imu[tick].copy()
        late_s = self.time_s[tick] - self.ticks.imu_s[tick]
        if np.isfinite(imu[:7].sum() + late_s) and imu[:4].any():
            mujoco.mju_quatIntegrate(imu[:4], imu[4:7], late_s)
        return imu

    def windows(self, window_s: float, settling_s: float) -> Iterator[slice]:
        """Each begins with the tick that gives its starting state."""
        size, steps = max(round(window_s / self.period_s), 1), np.diff(self.ticks.time_s)
        lead = int(np.ceil(settling_s / self.period_s))
        for first in range(lead, len(self.time_s) - size, size):
            if steps[first - lead : first + size].max() < _LONGEST_HOLE * self.period_s:
                yield slice(first, first + size + 1)

"""Commands on their way through the motors, each of which has its own delay."""

import numpy as np

from reflexarc.models.actuators.network import LOOK_BACK_S
from reflexarc.runtime.hal import Floats

ROWS = 5  # of a command: the torque at rest at zero, kp, kd, the target, the feed-forward torque
_WATCHED = slice(3, 5)  # the network sees how these have changed


class DelayLine:
    """A delay between two physics steps blends the commands of both."""

    def __init__(self, delay_s: Floats, step_s: float, latest: Floats) -> None:
        lags = np.array([delay_s] * ROWS + [delay_s + LOOK_BACK_S] * 2) / step_s
        whole = np.floor(lags + 1e-9).astype(int)
        self._depth = depth = int(whole.max()) + 2
        self._weights = np.array([1 - (lags - whole), lags - whole])
        # Each command is kept twice, so that the last `depth` of them always lie in a row.
        self._kept = np.tile(latest, (2 * depth, 1, 1))
        places = np.arange(latest.size).reshape(latest.shape)
        newer = np.vstack([places, places[_WATCHED]]) + (depth - 1 - whole) * latest.size
        self._places, self._newest = np.array([newer, newer - latest.size]), 0
        self._out: Floats = np.zeros(lags.shape)
        self.acting: Floats = self._out[:ROWS]

    def step(self, latest: Floats) -> None:
        self._newest = newest = (self._newest + 1) % self._depth
        self._kept[newest :: self._depth] = latest
        both = self._kept[newest + 1 :].take(self._places)
        both *= self._weights
        np.add(both[0], both[1], out=self._out)

    def changes(self) -> Floats:
        return self._out[_WATCHED] - self._out[ROWS:]

    def forget(self, joints: slice | int) -> None:
        self._kept[:, :, joints] = 0

"""How far a policy's estimator is from the velocity sensor for which it stands in."""

import math

from reflexarc.runtime.loop import Loop
from reflexarc.runtime.safety.supervisor import Mode


class EstimateError:
    """A listener. It needs that sensor in the robot file, where the twin or a client feeds it."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._squares, self._steps = loop, 0.0, 0

    def __call__(self) -> None:
        loop, estimator = self._loop, self._loop.pipeline.estimator
        if estimator and estimator.stands_for and loop.player.observed:
            true = loop.pipeline.state.sensors[estimator.stands_for].tolist()
            error = math.dist(estimator.velocity.tolist(), true)
            if loop.safety.mode is Mode.RUNNING and math.isfinite(error):
                self._squares, self._steps = self._squares + error**2, self._steps + 1

    @property
    def rms_mps(self) -> float | None:
        return round(math.sqrt(self._squares / self._steps), 4) if self._steps else None

"""Inference whose results come in the same ticks as they did in a recording."""

import math
from collections.abc import Callable

from reflexarc.runtime.policy.network import Network


class RecordedInference:
    """The network runs on the input that it was started with, in the tick when its result came."""

    def __init__(self, network: Network, after: Callable[[], None]) -> None:
        self._network, self._after, self._input = network, after, network.input.copy()
        self.due = math.inf  # how many results this tick has

    def start(self) -> None:
        self._input[...] = self._network.input

    def finish(self) -> bool:
        if self.due < 1:
            return False
        self.due -= 1
        network, newer = self._network, self._network.input.copy()
        network.input[...] = self._input
        network.run()
        network.input[...] = newer
        self._after()
        return True

    def cancel(self) -> None:
        pass

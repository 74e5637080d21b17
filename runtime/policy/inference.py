"""Where a network runs: inside the tick, or in a worker process beside the loop."""

from typing import Protocol

from reflexarc.runtime.policy.network import Network


class Inference(Protocol):
    def start(self) -> None:
        """Begin on the network's input and state as they are now."""

    def finish(self) -> bool:
        """If the result is there, put it in the network's output and state. Never waits for
        another process.
        """

    def cancel(self) -> None: ...


class InlineInference:
    def __init__(self, network: Network) -> None:
        self.start = network.run

    def finish(self) -> bool:
        return True

    def cancel(self) -> None:
        pass

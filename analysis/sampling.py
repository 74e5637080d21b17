"""Which segments of a recording the twin replays: a bounded number, spread evenly over it."""

from reflexarc.analysis.blocks import ARMING, HOLDING, PARKING, RUNNING, Block, Ticks

MOST_SEGMENTS = 16


class _Decimator:
    """Keeps every block, then every second one, and so on, without knowing how many will come."""

    def __init__(self) -> None:
        self.kept: list[Ticks] = []
        self._seen, self._stride = 0, 1

    def offer(self, block: Block) -> None:
        if self._seen % self._stride == 0:
            self.kept.append(block.ticks)
            if len(self.kept) > MOST_SEGMENTS:
                self.kept, self._stride = self.kept[::2], 2 * self._stride
        self._seen += 1


class Sampler:
    def __init__(self) -> None:
        self._running, self._armed = _Decimator(), _Decimator()

    def offer(self, block: Block) -> None:
        if RUNNING in block.modes:
            self._running.offer(block)
        elif block.modes & {ARMING, HOLDING, PARKING}:
            self._armed.offer(block)

    def segments(self) -> list[Ticks]:
        """Of the policy at work if it ever was, since holding still is easy to predict."""
        chosen = [ticks.rows(ticks.mode == RUNNING) for ticks in self._running.kept]
        armed = [t.rows((t.mode >= ARMING) & (t.mode <= PARKING)) for t in self._armed.kept]
        return [ticks for ticks in chosen or armed if len(ticks.time_s) > 1]

"""How long to wait for replies, beyond their wire time, before asking again."""

from reflexarc.runtime.clock import NS_PER_MS

_LEAST_NS, _MOST_NS = NS_PER_MS, 3 * NS_PER_MS  # the most still leaves a 50 Hz tick two tries
_FORGETTING = 0.98  # for each exchange


class ReplyTimer:
    """Follows the slowest recent exchange, so that a slow adapter is not asked everything twice."""

    def __init__(self, most_ns: int = _MOST_NS) -> None:
        self.patience_ns, self._most_ns = float(_LEAST_NS), most_ns

    def add(self, late_ns: float, asked_again: bool) -> None:
        """After asking again, nobody knows which request was answered: back off, as TCP does."""
        needed_ns = 1.25 * self.patience_ns if asked_again else 2 * late_ns
        if needed_ns > _LEAST_NS or self.patience_ns > _LEAST_NS:
            fading_ns = self.patience_ns * _FORGETTING
            self.patience_ns = min(max(needed_ns, fading_ns, _LEAST_NS), self._most_ns)

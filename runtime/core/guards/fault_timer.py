"""How long a trouble may go on. A guard that any good sample resets misses what comes and goes."""

import math

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime.clock import NS_PER_S

Flags = NDArray[np.bool_]


class FaultTimer:
    """Adds up the time for which each of several things is in trouble.

    A good second takes off only `forgiving` seconds. With 0.25, trouble in more than a fifth of
    the time exhausts it in the end.
    """

    def __init__(
        self, count: int, limit_s: float, forgiving: float = 0.25, longest_look_s: float = math.inf
    ) -> None:
        self._longest_look_s = longest_look_s  # a longer gap was a stall, in which nothing was seen
        self._troubled_s, self._limit_s, self._forgiving = np.zeros(count), limit_s, forgiving
        self._last_ns: int | None = None

    def exhausted_by(self, in_trouble: Flags, now_ns: int) -> int | None:
        """The one that is in trouble now, and has been for too long."""
        elapsed_s = 0.0 if self._last_ns is None else (now_ns - self._last_ns) / NS_PER_S
        self._last_ns, troubled_s = now_ns, self._troubled_s
        if not (in_trouble.any() or troubled_s.any()):
            return None
        elapsed_s = min(elapsed_s, self._longest_look_s)
        troubled_s += np.where(in_trouble, elapsed_s, -self._forgiving * elapsed_s)
        worst = int(np.argmax(troubled_s * in_trouble))
        is_exhausted = in_trouble[worst] and troubled_s[worst] > self._limit_s
        np.clip(troubled_s, 0, self._limit_s, out=troubled_s)
        return worst if is_exhausted else None

    def acquit(self, which: Flags | bool = True) -> None:
        np.copyto(self._troubled_s, 0, where=which)

"""The cheapest test that numpy has for "are all these values in range?"."""

import numpy as np

from reflexarc.runtime.hal import Floats


class RangeCheck:
    """It watches the arrays that it was given, as they change. NaN is outside any bounds."""

    def __init__(self, values: Floats, low: Floats, high: Floats) -> None:
        self._values, self._low, self._high = values, low, high
        self._bytes = bytearray(2 * values.size)  # searching these is ten times faster than `all`
        self._inside = np.frombuffer(self._bytes, bool).reshape(2, *values.shape)
        self._above_low, self._below_high = self._inside

    def holds(self) -> bool:
        np.greater(self._values, self._low, self._above_low)
        np.less(self._values, self._high, self._below_high)
        return 0 not in self._bytes

    def outside(self) -> list[tuple[int, int]]:
        """The row and column of each value that was outside at the last test, row by row."""
        size, columns, found = self._values.size, self._values.shape[-1], []
        at = self._bytes.find(0)
        while at >= 0:
            found.append(divmod(at % size, columns))
            at = self._bytes.find(0, at + 1)
        return sorted(found)

"""Aligns a board's 32-bit microseconds with the host's clock."""

from reflexarc.firmware_bridge.bridge.protocol import WRAP, difference

_NS_PER_US = 1000
_DRIFT = 1e-3  # how much faster than ours a board's clock may run


class BoardClock:
    """A reply was stamped no earlier than its request could arrive. The latest of those bounds,
    aged by the drift, is kept. So a sample never passes for fresher than it is, even behind a
    constant delay, which a one-way stream could not show.
    """

    def __init__(self, board_us: int, earliest_ns: int) -> None:
        self._board_us, self._host_ns = board_us, earliest_ns  # one instant, on both clocks

    def note(self, board_us: int, earliest_ns: int, latest_ns: int) -> None:
        expected_ns = self.host_ns(board_us)
        expected_ns -= round(abs(expected_ns - self._host_ns) * _DRIFT)
        if not earliest_ns <= expected_ns <= latest_ns:
            expected_ns = min(earliest_ns, latest_ns)  # USB can be faster than its baud rate
        self._board_us, self._host_ns = board_us, expected_ns

    def host_ns(self, board_us: int) -> int:
        return self._host_ns + difference(board_us, self._board_us) * _NS_PER_US

    def board_us(self, host_ns: int) -> int:
        return (self._board_us + (host_ns - self._host_ns) // _NS_PER_US) % WRAP

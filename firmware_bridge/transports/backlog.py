"""Whether an adapter's serial line has fallen behind its CAN bus."""

from collections import deque

from reflexarc.firmware_bridge.transports.serial_link import byte_time_ns
from reflexarc.runtime.clock import NS_PER_MS, Clock

_USB_WAIT_NS = 3 * NS_PER_MS  # by which a read may trail the serial line
_REPLY_WITHIN_NS = 250 * NS_PER_MS  # with room for a stall, and for catching up after it
_LONG_NS, _MANY_FRAMES = 30 * NS_PER_MS, 8


class Backlog:
    """A line that never pauses, and brings more than was asked for, is not keeping up. Its frames
    have waited in the adapter, for a time that nothing tells.
    """

    def __init__(self, baud: int, clock: Clock) -> None:
        self._baud, self._clock = baud, clock
        self._asked_ns: deque[int] = deque(maxlen=4096)  # of each frame that is unanswered
        self._busy_since_ns = clock.now_ns()
        self._bytes = self._unasked = 0  # since then

    def expect_reply(self) -> None:
        self._asked_ns.append(self._clock.now_ns())

    def add(self, bytes_read: int, frames: int) -> None:
        now_ns, asked_ns = self._clock.now_ns(), self._asked_ns
        while asked_ns and now_ns - asked_ns[0] > _REPLY_WITHIN_NS:
            asked_ns.popleft()
        replies = min(frames, len(asked_ns))
        for _ in range(replies):
            asked_ns.popleft()
        self._bytes += bytes_read
        self._unasked += frames - replies
        if byte_time_ns(self._bytes, self._baud) < now_ns - self._busy_since_ns - _USB_WAIT_NS:
            self._busy_since_ns, self._bytes, self._unasked = now_ns, 0, 0

    @property
    def is_long(self) -> bool:
        busy_ns = self._clock.now_ns() - self._busy_since_ns
        return busy_ns > _LONG_NS and self._unasked > _MANY_FRAMES

"""Taking turns on a half-duplex line: one group read at a time, and no write across its replies."""

import math
from collections.abc import Sequence

from reflexarc.firmware_bridge.reply_timer import ReplyTimer
from reflexarc.firmware_bridge.servo import Dialect, Reply, Transfer
from reflexarc.firmware_bridge.transports.serial_link import SerialLink
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, Clock
from reflexarc.runtime.statistics import Tally

_MOST_PACKETS = 64  # that are kept ready-made


class ServoLine:
    def __init__(self, link: SerialLink, dialect: Dialect, clock: Clock, tally: Tally) -> None:
        self._link, self._dialect, self._clock, self._tally = link, dialect, clock, tally
        self._parser, self._timer = dialect.reply_parser(), ReplyTimer()
        self._byte_ns = 10 * NS_PER_S / link.baud
        self._packets: dict[tuple[bytes, Transfer, bool], tuple[bytes, float]] = {}
        self.block = Transfer(0, 0)  # that was last asked for
        self.missing: list[int] = []  # the ids that have not answered it, in their order
        self._written_ns = self._due_ns = self._latest_ns = 0.0

    @property
    def give_up_ns(self) -> float:
        return min(self._due_ns, self._latest_ns) + self._timer.patience_ns

    def read_time_ns(self, count: int, block: Transfer) -> float:
        request = self._dialect.sync_read(bytes(count), block.address, block.size)
        return (len(request) + self._dialect.reply_bytes(count, block.size)) * self._byte_ns

    def write(self, packets: bytes) -> int:
        """Returns when they will have arrived."""
        now_ns = self._clock.now_ns()
        self._link.write(packets)
        self._written_ns = max(self._written_ns, now_ns) + len(packets) * self._byte_ns
        return int(self._written_ns)

    def ask(self, ids: Sequence[int], block: Transfer, fast: bool) -> int:
        """Replies have no number, so whatever has come late for an earlier read is dropped."""
        key = bytes(ids), block, fast
        if key not in self._packets:
            if len(self._packets) >= _MOST_PACKETS:
                self._packets.clear()
            self._packets[key] = (
                self._dialect.sync_read(key[0], block.address, block.size, fast),
                self._dialect.reply_bytes(len(ids), block.size, fast) * self._byte_ns,
            )
        request, replies_ns = self._packets[key]
        self._link.read()
        self._parser.expect(block.size)
        self.block, self.missing, arrival_ns = block, list(ids), self.write(request)
        self._due_ns = arrival_ns + replies_ns
        self._latest_ns = self._due_ns + len(ids) * NS_PER_MS  # even if noise never ends
        return arrival_ns

    def replies(self, asked_again: bool = False) -> list[Reply]:
        if not (self.missing and (data := self._link.read())):
            return []
        replies, missing, size = [], self.missing, self.block.size
        for reply in self._parser.feed(data):
            if reply[0] in missing and len(reply[2]) == size:
                missing.remove(reply[0])
                replies.append(reply)
        if self._parser.corrupt:
            self._tally.add("corrupt_frames", self._link.name, self._parser.corrupt)
            self._parser.corrupt = 0
        now_ns = self._clock.now_ns()
        if not missing:
            self._timer.add(int(now_ns - self._due_ns), asked_again)
        self._due_ns = max(self._due_ns, now_ns)  # servos with a return delay take their time
        return replies

    def wait(self) -> bool:
        """For more bytes. False once there is no more hope of any."""
        if not self.missing or self._clock.now_ns() >= self.give_up_ns:
            return False
        self._clock.wait_readable([self._link.fileno()], math.ceil(self.give_up_ns))
        return True

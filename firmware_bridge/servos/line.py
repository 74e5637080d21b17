"""Taking turns on a half-duplex line: one group read at a time, and no write across its replies."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from reflexarc.firmware_bridge.reply_timer import ReplyTimer
from reflexarc.firmware_bridge.servos.servo import Reply, ReplyLayout, ServoProtocol, Transfer
from reflexarc.firmware_bridge.transports.serial_link import SerialLink
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, Clock
from reflexarc.runtime.statistics import Tally

_MOST_PATIENCE_NS = 9 * NS_PER_MS
_GAP_NS = 3 * NS_PER_MS // 2  # between two parts of one stream, which USB delivers each millisecond


class GroupRead(NamedTuple):
    ids: bytes
    block: Transfer
    request: bytes
    layout: ReplyLayout


@lru_cache(maxsize=256)
def group_read(
    packets: ServoProtocol, ids: bytes, block: Transfer, fast: bool = False
) -> GroupRead:
    request = packets.sync_read(ids, block.address, block.size, fast)
    return GroupRead(ids, block, request, packets.reply_layout(ids, block.size, fast))


class ServoLine:
    def __init__(
        self, link: SerialLink, packets: ServoProtocol, clock: Clock, tally: Tally
    ) -> None:
        self._link, self._clock, self._tally = link, clock, tally
        self._parser, self._timer = packets.reply_parser(), ReplyTimer(_MOST_PATIENCE_NS)
        self._byte_ns = 10 * NS_PER_S / link.baud
        self.adapter_ns = (link.latency_timer() or (0,))[0]
        self.asked = group_read(packets, b"", Transfer(0, 0))
        self.missing: Sequence[int] = b""  # the ids that have not answered it, in their order
        self._stream, self._parsed, self._is_new = b"", 0, False
        self._has_heard = False  # until then, nothing is known of how slow the adapter is
        self._is_patient = False
        self._written_ns = self._due_ns = self._heard_ns = 0.0

    @property
    def give_up_ns(self) -> float:
        """Servos with a return delay take their time. Noise that never ends must not."""
        quiet_ns = self._due_ns
        if self._heard_ns > quiet_ns:
            quiet_ns = min(self._heard_ns, quiet_ns + len(self.asked.ids) * NS_PER_MS)
        is_timed = self._has_heard and not self._is_patient
        latest_ns = quiet_ns + (self._timer.patience_ns if is_timed else _MOST_PATIENCE_NS)
        if self._has_heard and len(self.missing) < len(self.asked.ids):
            # The adapter's delay has passed, so the rest must follow at once.
            rest_ns = len(self.missing) * self.asked.layout.stride * self._byte_ns
            latest_ns = min(latest_ns, max(self._heard_ns + rest_ns, self._due_ns) + _GAP_NS)
        return latest_ns + self.adapter_ns

    def time_ns(self, read: GroupRead) -> float:
        return (len(read.request) + read.layout.length) * self._byte_ns

    def write(self, packets: bytes) -> int:
        """Returns when they will have arrived."""
        self._written_ns = max(self._written_ns, self._clock.now_ns())
        self._link.write(packets)
        self._written_ns += len(packets) * self._byte_ns
        return int(self._written_ns)

    def ask(self, read: GroupRead, is_patient: bool = False) -> int:
        """Replies have no number, so whatever has come late for an earlier read is dropped."""
        self._link.read()
        self._is_patient = is_patient
        arrival_ns = self.write(read.request)
        self.asked, self.missing, self._stream, self._parsed = read, read.ids, b"", 0
        self._due_ns, self._is_new = arrival_ns + read.layout.length * self._byte_ns, True
        return arrival_ns

    def listen(self, asked_again: bool) -> bytes | list[Reply]:
        """The whole stream, once it fits its layout. If it does not, the replies found in it."""
        if self._is_new:
            self._is_new = False
            if self._clock.now_ns() < self._written_ns:  # the request is still on its way
                return []
        if not (self.missing and (data := self._link.read())):
            return []
        if not self._stream:  # an adapter may echo
            data = data.removeprefix(self.asked.request)
        self._heard_ns, self._stream = self._clock.now_ns(), self._stream + data
        heard: bytes | list[Reply] = self._stream
        if self.asked.layout.fits(self._stream):
            self.missing = b""
        else:
            heard = self._parse()
        if not self.missing or (heard and not self._has_heard):
            self._timer.add(self._heard_ns - self._due_ns - self.adapter_ns, asked_again)
            self._has_heard = True
        return heard

    def _parse(self) -> list[Reply]:
        parser, size, missing, replies = self._parser, self.asked.block.size, list(self.missing), []
        if not self._parsed:
            parser.expect(size)
        for reply in parser.feed(self._stream[self._parsed :]):
            if reply[0] in missing and len(reply[2]) == size:
                missing.remove(reply[0])
                replies.append(reply)
        self._stream = self._stream[: self.asked.layout.length + 1]  # any longer, it cannot fit
        self.missing, self._parsed = missing, len(self._stream)
        if parser.corrupt:
            self._tally.add("corrupt_frames", self._link.name, parser.corrupt)
            parser.corrupt = 0
        return replies

    def split(self, stream: bytes) -> list[Reply]:
        """The replies in a stream that fits."""
        ids, block, _, layout = self.asked
        starts = range(layout.start, layout.length, layout.stride)
        return [(i, 0, stream[at : at + block.size]) for i, at in zip(ids, starts, strict=True)]

    def wait(self) -> bool:
        """For more bytes. False once there is no more hope of any."""
        if not self.missing or self._clock.now_ns() >= self.give_up_ns:
            return False
        self._clock.wait_readable([self._link.fileno()], math.ceil(self.give_up_ns))
        return True

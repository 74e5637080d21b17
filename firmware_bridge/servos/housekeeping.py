"""What is done for the servos on a line between ticks: setting up, slow reads, finding them."""

import itertools
from collections.abc import Sequence

from reflexarc.firmware_bridge.driver import DriverContext
from reflexarc.firmware_bridge.servos.line import ServoLine
from reflexarc.firmware_bridge.servos.reader import ServoReader
from reflexarc.firmware_bridge.servos.servo import Reply, Servo, Transfer
from reflexarc.runtime.clock import NS_PER_MS

_SET_UP_ROUNDS = 6  # in one stretch of spare time, so that other buses get some
_MOST_PENDING_READS = 3  # where one answer leads to the next
_SLOW_EVERY_NS = 45 * NS_PER_MS
_OVERDUE_NS = 50 * NS_PER_MS
_TURNAROUND_NS = 2 * NS_PER_MS  # of a USB adapter, at worst
_COULD_REBOOT_NS = 250 * NS_PER_MS  # far less than a servo takes to start
# Replies have no number, so on a line that lags by whole ticks they look punctual. The slow reads
# differ in size, and in this order no two in a row fit the replies to earlier ones.
_SLOW_ORDER = (0, 0, 1, 0, 2, 1, 1, 2, 2)


class ServoHousekeeping:
    def __init__(
        self, context: DriverContext, servos: Sequence[Servo], line: ServoLine, reader: ServoReader
    ) -> None:
        self._clock, self._time_ns = context.clock, context.state.time_ns
        self._servos, self._kind, self._line, self._reader = servos, type(servos[0]), line, reader
        self._by_id = {servo.id: servo for servo in servos}
        self._slow_turns = itertools.cycle([self._kind.slow_blocks[i] for i in _SLOW_ORDER])
        self._slow_answers = 0  # in a row
        self._answered_ns: dict[Servo, int] = {}  # when each began to answer
        self._done_ns = self._slow_ns = 0
        longest = reader.group(bytes(self._by_id), Transfer(0, 4))
        self._needed_ns = line.time_ns(longest) + _TURNAROUND_NS + line.adapter_ns

    def do(self, until_ns: int) -> None:
        """What has found no spare time for long goes anyway, and makes one tick a little late."""
        line, reader, now_ns = self._line, self._reader, self._clock.now_ns()
        if reader.catch_up():
            return
        is_busy = any(servo.is_busy() for servo in self._servos)
        free_ns = max(line.give_up_ns if line.missing else 0, now_ns)
        has_time = free_ns + self._needed_ns <= until_ns
        if not (is_busy or now_ns - self._slow_ns >= _SLOW_EVERY_NS):
            self._done_ns = now_ns
            if has_time and any(servo.pending_read for servo in self._servos):
                reader.finish()
                self.make_pending_reads()
            return
        if not has_time and now_ns - self._done_ns < _OVERDUE_NS:
            return
        reader.finish()
        self._done_ns = self._slow_ns = now_ns
        self._notice_silence(now_ns)
        if reader.polled and self._read_slowly() and is_busy:
            for _ in range(_SET_UP_ROUNDS):
                if not self._set_up() or self._clock.now_ns() + self._needed_ns > until_ns:
                    break
        self.make_pending_reads()
        self._probe_silent()
        reader.review()

    def make_pending_reads(self) -> None:
        """Waits for the replies, so that a fault is known by its cause and not by its effect."""
        reader = self._reader
        reader.has_pending_read = False
        for _ in range(_MOST_PENDING_READS):
            for block, ids in self._grouped([(s, s.pending_read) for s in reader.order]).items():
                self._dispatch(block, replies := reader.read(bytes(ids), block, reader.is_fast))
                if len(replies) < len(ids):
                    return

    def _notice_silence(self, now_ns: int) -> None:
        for servo, answered_ns in self._answered_ns.items():
            silent_ns = now_ns - max(self._time_ns[servo.joint], answered_ns)
            if servo.is_known and silent_ns > _COULD_REBOOT_NS:
                servo.lost()
                self._reader.review()

    def _read_slowly(self) -> bool:
        """Returns whether replies can be trusted to be those to the last request."""
        reader, block = self._reader, next(self._slow_turns)
        replies = reader.read(reader.polled, block, reader.is_fast)
        self._slow_answers = self._slow_answers + 1 if replies else 0
        if len(replies) == len(self._servos):
            reader.order = list(self._servos)
        if self._slow_answers < 2:
            self._slow_ns = 0  # again as soon as can be
            return False
        reader.trusted_until_ns = self._clock.now_ns() + _COULD_REBOOT_NS
        self._dispatch(block, replies)
        return True

    def _set_up(self) -> bool:
        """One step for each servo. Those that want the same share a packet. Returns whether to
        go on: after a reply has been missed, it could still come and pass for the next.
        """
        groups = self._grouped([(s, s.next_request()) for s in self._reader.order if s.is_known])
        for transfer, ids in groups.items():
            if transfer.data is None:
                self._dispatch(transfer, replies := self._reader.read(bytes(ids), transfer))
                if len(replies) < len(ids):
                    return False
        return bool(groups)

    def _probe_silent(self) -> None:
        probes = [(s, s.probe_request()) for s in self._reader.order if not s.is_known]
        for transfer, ids in self._grouped(probes).items():
            replies = self._reader.read(bytes(ids), transfer) if transfer.data is None else []
            for servo_id, _, _ in replies:
                servo = self._by_id[servo_id]
                servo.is_known, self._answered_ns[servo] = True, self._clock.now_ns()

    def _grouped(
        self, wanted: Sequence[tuple[Servo, Transfer | None]]
    ) -> dict[Transfer, list[int]]:
        """The writes among them are sent at once."""
        groups: dict[Transfer, list[int]] = {}
        for servo, transfer in wanted:
            if transfer:
                groups.setdefault(transfer, []).append(servo.id)
        for (address, size, data), ids in groups.items():
            if data is not None:
                rows = b"".join(bytes([servo_id]) + data for servo_id in ids)
                self._line.write(self._kind.packets.sync_write(address, size, rows))
        return groups

    def _dispatch(self, block: Transfer, replies: list[Reply]) -> None:
        for servo_id, _, data in replies:
            self._by_id[servo_id].on_block(block.address, data)

"""Reading the servos on a line: whom to ask, in which order, and whom to blame for silence."""

import math
from collections.abc import Sequence

from reflexarc.firmware_bridge.driver import DriverContext
from reflexarc.firmware_bridge.motors.motor import OURS
from reflexarc.firmware_bridge.servos.codec import ServoCodec
from reflexarc.firmware_bridge.servos.line import GroupRead, ServoLine, group_read
from reflexarc.firmware_bridge.servos.servo import Reply, Servo, Transfer
from reflexarc.runtime.clock import NS_PER_MS

RETRIES = 2
_BEHIND_NS, _GONE_NS = 40 * NS_PER_MS, 100 * NS_PER_MS  # ages of a servo's last sample


class ServoReader:
    """A silent servo silences those after it in a group read, so it is moved to the end."""

    codec: ServoCodec

    def __init__(self, context: DriverContext, servos: Sequence[Servo], line: ServoLine) -> None:
        self._tally, self._joints, self._line = context.tally, context.state.joints, line
        self._servos, self._kind, self._clock = servos, type(servos[0]), context.clock
        self._unanswered, self._blamed_at_ns = context.state.unanswered, dict[Servo, float]()
        self._places = {servo.id: place for place, servo in enumerate(servos)}
        self._unanswered[[servo.joint for servo in servos]] = 0
        self.order = list(servos)
        self.retries = 0
        self.has_pending_read = False  # for a servo, to be answered before this tick is judged
        self.trusted_until_ns = math.inf  # later samples are dated no later than this
        self.is_steady = False  # the driver sets it, and anything unusual takes it back
        self._asked_ns = self._polled_ns = 0
        self._may_be_behind = False
        self._has_retried = self._may_be_late = False  # the latter if a try brought nothing at all
        self._blocks: list[Reply] = []
        self._facts: object = None  # about the servos, from which the codec was made
        self.review()

    def review(self) -> None:
        """After anything that may have changed what is known of a servo."""
        servos, kind, self.is_steady = self._servos, self._kind, False
        known = [servo for servo in self.order if servo.is_known]
        self.polled = bytes(servo.id for servo in known)
        self.is_fast = bool(known) and all(servo.reads_fast for servo in known)
        self._poll = self.group(self.polled, kind.state_block, self.is_fast)
        self._whole = self.group(bytes(self._places), kind.state_block, self.is_fast)
        if (facts := [self.is_fast, *(servo.facts() for servo in servos)]) != self._facts:
            self._facts, self.codec = facts, kind.codec(servos, self._whole.layout, self._joints)

    def group(self, ids: bytes, block: Transfer, fast: bool = False) -> GroupRead:
        return group_read(self._kind.packets, ids, block, fast)

    def ask_state(self) -> None:
        if self._line.missing:
            self.finish()
        self._has_retried = self._may_be_late = False
        if self.polled:
            self._polled_ns = self._asked_ns = self._line.ask(self._poll)

    def read(self, ids: bytes, block: Transfer, fast: bool = False) -> list[Reply]:
        """Waits for the replies. After a poll whose own may have been late, it finds how late."""
        self._line.ask(self.group(ids, block, fast), is_patient=self._may_be_late)
        self._blocks, self._has_retried, self._may_be_late = [], False, False
        self.finish()
        return self._blocks

    def collect(self) -> bool:
        line = self._line
        if heard := line.listen(self._may_be_late):
            time_ns = min(self._asked_ns, self.trusted_until_ns)
            if not isinstance(heard, bytes):
                self._take(heard, time_ns)
            elif line.asked is self._whole:
                self.codec.take_all(heard, time_ns)
            else:
                self._take(line.split(heard), time_ns)
        return not line.missing

    def _take(self, replies: list[Reply], time_ns: float) -> None:
        if self._line.asked.block != self._kind.state_block:
            self._blocks += replies
            return
        self.codec.take({self._places[servo_id]: data for servo_id, _, data in replies}, time_ns)
        for servo_id, status, _ in replies:
            if status:
                self.is_steady = False
                self.has_pending_read |= self._servos[self._places[servo_id]].on_flags(status)

    def retry(self) -> None:
        """A try that brought some replies does not count: the tick's deadline bounds those."""
        line, self._has_retried = self._line, True
        if len(line.missing) == len(line.asked.ids):
            self.retries, self._may_be_late = self.retries - 1, True
        first, *others = line.missing
        self._blame()
        line.ask(self.group(bytes([*others, first]), line.asked.block, self.is_fast))

    def finish(self) -> None:
        """Until the line is free."""
        line = self._line
        while not self.collect() and line.wait():
            pass
        if line.missing:
            was_whole_tick = line.asked.block == self._kind.state_block and self._has_retried
            servo = self._blame()
            servo.was_missed |= was_whole_tick and self._unanswered.item(servo.joint) > 1
            line.missing = b""

    def catch_up(self) -> bool:
        """Where a slow adapter leaves a tick no time to ask again: read those that have missed
        the last poll and will soon be stale. Returns whether there were any.
        """
        if not self._may_be_behind:
            return False
        self.finish()
        self._may_be_behind, times_ns, now_ns = False, self._joints[-1], self._clock.now_ns()
        oldest_ns, newest_ns = now_ns - _GONE_NS, min(now_ns - _BEHIND_NS, self._polled_ns)
        ours = [servo for servo in self.order if servo.control is OURS and servo.is_known]
        behind = [servo for servo in ours if oldest_ns < times_ns[servo.joint] < newest_ns]
        if not behind:
            return False
        self._has_retried = self._may_be_late = False
        ids = bytes(servo.id for servo in behind)
        self._asked_ns = self._line.ask(self.group(ids, self._kind.state_block, self.is_fast))
        self.finish()
        return True

    def _blame(self) -> Servo:
        """The first that is missing goes last. Those that it silenced go first, since each place
        further down is one more chance of being silenced again.
        """
        servo, *silenced = (self._servos[self._places[each]] for each in self._line.missing)
        if servo.control is OURS:
            self._tally.add("lost_replies", servo.name)
        sampled_ns = self._joints[-1, servo.joint]
        is_again = self._blamed_at_ns.get(servo) == sampled_ns
        self._unanswered[servo.joint] = self._unanswered[servo.joint] + 1 if is_again else 1
        self._blamed_at_ns[servo] = sampled_ns
        others = [each for each in self.order if each is not servo and each not in silenced]
        self.order, self._may_be_behind = [*silenced, *others, servo], True
        self.review()
        return servo

"""The servos on one serial line: a group read and a group write in each tick."""

import itertools
import math
from collections.abc import Sequence

from reflexarc.firmware_bridge.driver import Driver, Link, Wiring
from reflexarc.firmware_bridge.motor import OURS, Hold
from reflexarc.firmware_bridge.servo import Goal, Servo, Transfer
from reflexarc.firmware_bridge.servo_line import ServoLine
from reflexarc.firmware_bridge.transports.serial_link import SerialLink, byte_time_ns
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.hal import Floats, Gains, Traffic

_RETRIES = 2
_SET_UP_ROUNDS = 6  # in one stretch of spare time, so that other buses get some
_SLOW_EVERY_NS = 45 * NS_PER_MS
_OVERDUE_NS = 50 * NS_PER_MS
_TURNAROUND_NS = 2 * NS_PER_MS  # of a USB adapter, at worst
_COULD_REBOOT_NS = 250 * NS_PER_MS  # far less than a servo takes to start
_MOST_SERVOS = 26  # a Feetech packet ends at 250 bytes


class ServoDriver(Driver):
    bus_kind = "serial"

    def __init__(self, wiring: Wiring, servos: Sequence[Servo]) -> None:
        super().__init__(wiring)
        if len(servos) > _MOST_SERVOS:
            why = f"one line carries at most {_MOST_SERVOS} servos. Spread them over more."
            raise servos[-1].spec.refusal("bus", why)
        self._clock, self._tally, self._state = wiring.clock, wiring.tally, wiring.state
        self._servos, self._kind = servos, type(servos[0])
        self._by_id = {servo.id: servo for servo in servos}
        # A silent servo silences those after it in a group read, so it is moved to the end.
        self._order = list(servos)
        self._polled: list[int] = []
        self._reads_fast = False
        self._slow_turns = itertools.cycle(self._kind.slow_blocks)
        self._asked_ns = self._arrival_ns = self._spare_ns = self._slow_ns = self._retries = 0
        self._in_step_ns = math.inf  # when a reply last showed which request it answers
        self._commands_ask = self._has_asked = False  # the latter since the last request

    def attach(self, link: Link) -> None:
        assert isinstance(link, SerialLink)
        self._line = ServoLine(link, self._kind.dialect, self._clock, self._tally)

    def untimed_motors(self) -> list[str]:
        return [servo.name for servo in self._servos if not servo.has_timeout]

    def traffic(self) -> Traffic:
        count, baud = len(self._servos), self._servos[0].spec.bus.baud or 0
        request = self._kind.dialect.sync_read(bytes(count), 0, 1)
        write_ns = byte_time_ns(len(self._kind.goal_packets([(0, 0, 0)] * count)), baud)
        exchange_ns = write_ns + round(self._line.read_time_ns(count, self._kind.state_block))
        return Traffic(self._bus, count, exchange_ns, write_ns - byte_time_ns(len(request), baud))

    def prepare(self, gains: Gains) -> None:
        for servo in self._servos:
            servo.prepare(gains)

    def known_origins(self) -> dict[str, str]:
        return {servo.name: servo.origin for servo in self._servos if servo.origin}

    # Reading

    def request(self, poll: bool) -> None:
        if poll or not self._has_asked:
            self._ask_state()
        self._retries, self._commands_ask, self._has_asked = _RETRIES, not poll, False
        self._arrival_ns = 0

    def _ask_state(self) -> None:
        self._finish_reading()
        if self._polled:
            self._asked_ns = self._line.ask(self._polled, self._kind.state_block, self._reads_fast)

    def collect(self) -> bool:
        line, by_id = self._line, self._by_id
        replies = line.replies(self._retries < _RETRIES)
        if line.block is self._kind.state_block:
            # On a line that lags by whole ticks these look punctual. Only the slow reads fail.
            time_ns, joints = (
                min(self._asked_ns, self._in_step_ns + _COULD_REBOOT_NS),
                self._state.joints,
            )
            for servo_id, status, data in replies:
                servo = by_id[servo_id]
                sample = servo.sample(status, data)
                joints[: len(sample), servo.joint] = sample
                joints[-1, servo.joint] = time_ns
        else:
            for servo_id, status, data in replies:
                by_id[servo_id].on_block(line.block.address, status, data)
                self._in_step_ns = self._clock.now_ns()
        return not line.missing

    def retry_at_ns(self) -> float:
        return self._line.give_up_ns if self._retries else math.inf

    def retry(self) -> None:
        self._retries -= 1
        first, *others = self._line.missing
        self._blame(self._by_id[first])
        self._line.ask([*others, first], self._line.block, self._reads_fast)

    def _finish_reading(self) -> None:
        line = self._line
        if line.missing:
            while not self.collect() and line.wait():
                pass
            if line.missing:
                self._blame(self._by_id[line.missing[0]])
                line.missing = []

    def _blame(self, servo: Servo) -> None:
        if servo.hold is OURS:
            self._tally.add("lost_replies", servo.name)
        self._order.remove(servo)
        self._order.append(servo)
        self._choose_polled()

    def _choose_polled(self) -> None:
        known = [servo for servo in self._order if servo.is_known]
        self._polled = [servo.id for servo in known]
        self._reads_fast = all(servo.reads_fast for servo in known)

    # Writing

    def send(self, command: Floats) -> None:
        goals, limp = self._sort(command, [s for s in self._servos if s.takes_commands()])
        self._arrival_ns = self._write(self._packets(goals, limp))
        if self._commands_ask:
            self._has_asked = True
            self._ask_state()

    def transmit(self, most: int | None = None) -> int:
        return self._arrival_ns

    def _sort(self, command: Floats, servos: Sequence[Servo]) -> tuple[list[Goal], list[int]]:
        goals, limp = [], []
        positions, _, stiffnesses, _, torques = command.tolist()
        for servo in servos:
            if not (kp := stiffnesses[i := servo.joint]):
                limp.append(servo.id)
            elif servo.takes_goals():
                goals.append(servo.goal(positions[i], kp, torques[i]))
        return goals, limp

    def _packets(self, goals: Sequence[Goal], limp: Sequence[int]) -> bytes:
        packets = self._kind.goal_packets(goals) if goals else b""
        return self._kind.limp_packets(limp) + packets if limp else packets

    def _write(self, packets: bytes) -> int:
        if not packets:
            return 0
        self._finish_reading()
        return self._line.write(packets)

    def enable(self) -> None:
        if goals := [servo.resting_goal() for servo in self._servos if servo.start_enabling()]:
            self._write(self._kind.enabling_packets(goals))

    def disable(self) -> None:
        for servo in self._servos:
            servo.switched_off()
        self._write(self._torque_off(self._servos))

    def clear_faults(self) -> None:
        self._write(b"".join(servo.clearing() for servo in self._servos if servo.forget_faults()))

    def last_words(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        heard = [servo for servo in self._servos if servo.origin]
        on = [s for s in heard if s.hold is not Hold.OFF and self._state.enabled[s.joint]]
        first = self._packets(*self._sort(stop, on))
        off = [servo for servo in heard if not (keep_holding and servo in on)]
        final = self._torque_off(off) if off else b""
        if keep_holding:
            final += b"".join(servo.untiming() for servo in on) + first
        return [first] * bool(first), [final] * bool(final)

    def _torque_off(self, servos: Sequence[Servo]) -> bytes:
        rows = bytes(byte for servo in servos for byte in (servo.id, 0))
        return self._kind.dialect.sync_write(self._kind.torque_enable, 1, rows)

    # Between ticks

    def use_spare_time(self, until_ns: int) -> None:
        """What has found no spare time for long goes anyway, and makes one tick a little late."""
        now_ns = self._clock.now_ns()
        needed_ns = self._line.read_time_ns(len(self._servos), Transfer(0, 4)) + _TURNAROUND_NS
        free_ns = self._line.give_up_ns if self._line.missing else now_ns
        if max(free_ns, now_ns) + needed_ns > until_ns and now_ns - self._spare_ns < _OVERDUE_NS:
            return
        self._finish_reading()
        self._spare_ns = now_ns
        for servo in self._servos:
            silent_ns = now_ns - max(self._state.time_ns[servo.joint], servo.known_since_ns)
            if servo.is_known and silent_ns > _COULD_REBOOT_NS:
                servo.lost()
        if self._polled and now_ns - self._slow_ns >= _SLOW_EVERY_NS:
            self._slow_ns = now_ns
            self._line.ask(self._polled, next(self._slow_turns), self._reads_fast)
            self._finish_reading()
        for _ in range(_SET_UP_ROUNDS):
            if not self._set_up() or self._clock.now_ns() + needed_ns > until_ns:
                break
        self._choose_polled()

    def _set_up(self) -> bool:
        """One step for each servo. Those that want the same share a packet."""
        groups: dict[Transfer, list[Servo]] = {}
        for servo in self._order:
            if not servo.is_known:
                servo.known_since_ns = self._clock.now_ns()
            if transfer := servo.next_request():
                groups.setdefault(transfer, []).append(servo)
        answered = False
        for (address, size, data), servos in groups.items():
            if data is None:
                before_ns = self._in_step_ns
                self._line.ask([servo.id for servo in servos], Transfer(address, size), fast=False)
                self._finish_reading()
                answered |= self._in_step_ns != before_ns
            else:
                rows = b"".join(bytes([servo.id]) + data for servo in servos)
                self._line.write(self._kind.dialect.sync_write(address, size, rows))
                answered |= servos[0].is_known
        return answered

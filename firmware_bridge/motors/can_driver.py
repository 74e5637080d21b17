"""The motors on one CAN bus, of any families: whom to ask, when to ask again, and spare time."""

import itertools
import math
from collections.abc import Sequence

from reflexarc.firmware_bridge.driver import Driver, DriverContext, Link
from reflexarc.firmware_bridge.motors.can_motor import CanMotor, Frames
from reflexarc.firmware_bridge.motors.motor import OURS, Control
from reflexarc.firmware_bridge.reply_timer import ReplyTimer
from reflexarc.firmware_bridge.transports.adapter_link import AdapterLink
from reflexarc.firmware_bridge.transports.can_frame import ID_MASK
from reflexarc.firmware_bridge.transports.can_link import CanLink
from reflexarc.runtime.clock import NS_PER_MS, to_ns
from reflexarc.runtime.guardian.process import PAUSE, PAUSE_S
from reflexarc.runtime.hal import Floats, Gains, Traffic

_RETRIES = 2
_PROBE_EVERY_NS = 18 * NS_PER_MS
_OVERDUE_NS = 50 * NS_PER_MS
_PROBE_LOST_NS = 1000 * NS_PER_MS
_USUAL_LAG_NS = 5 * NS_PER_MS
_GAP_NS = 3 * NS_PER_MS // 2  # between two replies of one burst
_SLOWEST_ADAPTER_NS = 8 * NS_PER_MS  # there and back
_MOST_ROUTES = 4096  # identifiers that are remembered: a stranger's could be endless


class CanDriver(Driver):
    bus_kind = "can"

    def __init__(self, context: DriverContext, motors: Sequence[CanMotor]) -> None:
        super().__init__(context)
        self._clock, self._tally, self._motors = context.clock, context.tally, motors
        _check_id_clashes(motors)
        families = {type(one): [m for m in motors if type(m) is type(one)] for one in motors}
        self._batches = {
            kind.batch(members, context.state.joints): members for kind, members in families.items()
        }
        self._routes: dict[int, list[CanMotor]] = {}
        self._one_at_a_time = [motor for motor in motors if motor.replies_on_own_id]
        self._all_answer = all(motor.answers_commands for motor in motors)
        self._exchange_ns = max(motor.poll_ns + motor.reply_ns for motor in motors)  # of one
        self._probe_turns = itertools.cycle(itertools.product((False, True), motors))
        self._timing: dict[CanMotor, int] = {}  # when each unanswered timed read was sent
        self._probed_ns = self._set_up_ns = self._read_ns = self._lag_ns = self._took_ns = 0
        self._missing: list[CanMotor] = []
        self._outbox: list[tuple[CanMotor, Frames]] = []
        self._reply_timer = ReplyTimer()
        self._arrival_ns = 0  # of the last frame from the outbox
        self._replies_ns = 0  # the wire time of the replies that it has asked for
        self._due_ns = 0  # when wire time alone would have brought every reply
        self._retries = self._heard_ns = 0
        self._has_polled = self._commanded = False  # the latter since the last request
        self._outbox_asks = self._commands_ask = False  # also those that answer no command
        self._was_out_of_turn = False  # the last command followed another within one tick
        self._has_stragglers = False  # replies to the last command, which may pass for the poll's
        self._pipelined = False  # whether a command may go out before the last one's replies are in

    def attach(self, link: Link) -> None:
        assert isinstance(link, CanLink)
        self._link = link

    def untimed_motors(self) -> dict[str, str]:
        return {motor.name: motor.timeout_advice for motor in self._motors if not motor.has_timeout}

    def traffic(self) -> Traffic:
        motors = self._motors
        commands_ns = sum(motor.command_ns for motor in motors)
        rest_ns = sum(m.reply_ns + (0 if m.answers_commands else m.poll_ns) for m in motors)
        return Traffic(
            self._bus, len(motors), commands_ns + rest_ns, commands_ns - motors[0].poll_ns
        )

    def prepare(self, gains: Gains) -> None:
        for motor in self._motors:
            motor.prepare(gains)

    def known_origins(self) -> dict[str, str]:
        return {motor.name: motor.origin for motor in self._motors if motor.origin}

    def request(self, poll: bool) -> None:
        self._retries, self._has_polled = _RETRIES, poll or not self._commanded
        self._commanded, self._pipelined, self._commands_ask = False, not self._has_polled, not poll
        if self._has_polled:
            self._read()  # the replies to the last command, which must not pass for fresh ones
            self._has_stragglers = not all(motor.answered for motor in self._missing)
            self._poll(self._motors)

    def collect(self) -> bool:
        self._read()
        if self._missing:
            missing = [motor for motor in self._missing if not motor.answered]
            if len(missing) < len(self._missing):
                self._heard_ns = self._read_ns
            self._missing = missing
            if self._has_polled and not self._missing:
                self._reply_timer.add(self._read_ns - self._due_ns, self._retries < _RETRIES)
        return not self._missing

    def is_settled(self) -> bool:
        return not self._has_stragglers

    def retry_at_ns(self) -> float:
        """Replies that are all missing, still coming in, or on a bus that lags are held up and
        not lost. Asking for them again would only crowd the bus.
        """
        if not self._retries or self._lag_ns:
            return math.inf
        # Two replies may well both be lost. But a serial adapter has no room for needless frames.
        patience_ns, is_serial = self._reply_timer.patience_ns, isinstance(self._link, AdapterLink)
        if len(self._missing) == len(self._motors) > (1 if is_serial else 2):
            return self._due_ns + _SLOWEST_ADAPTER_NS
        gap_ns = patience_ns if is_serial else _GAP_NS
        return max(self._due_ns + patience_ns, self._heard_ns + gap_ns)

    def retry(self) -> None:
        self._retries -= 1
        self._pipelined = False
        self._count_lost(self._missing)
        self._poll(self._missing, is_retry=True)
        self.transmit(is_retry=True)

    def give_up(self) -> None:
        if self._pipelined:  # otherwise a retry has counted them
            self._pipelined = False
            self._count_lost(self._missing)

    def enable(self) -> None:
        for motor in self._motors:
            if motor.start_enabling():
                motor.asked_ns = self._send(motor.enabling()) or motor.asked_ns

    def send(self, command: Floats) -> None:
        self._let_replies_pass()
        if self._pipelined:
            self._count_lost([motor for motor in self._missing if motor.overdue_ns])
        for batch in self._batches:
            batch.encode(command)
        asks = self._commanded = self._all_answer or self._commands_ask
        outbox = [(motor, motor.command) for motor in self._motors if motor.takes_commands()]
        if asks and not self._all_answer:
            outbox = [(m, f if m.answers_commands else (*f, *m.poll(False))) for m, f in outbox]
        self._post(outbox, asks)

    def transmit(self, most: int | None = None, is_retry: bool = False) -> int:
        for motor, frames in self._outbox[:most]:
            for frame in frames:
                self._arrival_ns = self._link.send(frame)
            if self._outbox_asks or motor.answers_commands:
                motor.expect_reply(self._pipelined)
                if not is_retry:  # a reply may only be late, so it is dated from the first request
                    motor.asked_ns = self._arrival_ns
                self._missing.append(motor)
                self._replies_ns += motor.reply_ns
            self._due_ns = self._arrival_ns + self._replies_ns
        del self._outbox[:most]
        return self._arrival_ns

    def use_spare_time(self, until_ns: int) -> None:
        """What has found no spare time for long goes anyway, and makes one tick a little late."""
        now_ns, exchange_ns = self._clock.now_ns(), self._exchange_ns
        spare_ns = until_ns - max(self._due_ns, now_ns)
        if not self._all_answer and self._has_polled:  # else the command has asked once more
            for motor in self._motors:
                if motor.unanswered and motor.control is OURS and spare_ns >= exchange_ns:
                    self._send(motor.poll(True))
                    spare_ns -= exchange_ns
        if spare_ns >= exchange_ns * len(self._motors) or now_ns - self._set_up_ns > _OVERDUE_NS:
            self._set_up_ns = now_ns
            for motor in self._motors:
                if frame := motor.next_request():
                    self._link.send(frame)
                    spare_ns -= exchange_ns
        if now_ns - self._probed_ns > (_PROBE_EVERY_NS if spare_ns >= exchange_ns else _OVERDUE_NS):
            self._probed_ns = now_ns
            self._probe(*next(self._probe_turns), now_ns)

    def disable(self) -> None:
        self._let_replies_pass()
        for motor in self._motors:
            was_off = motor.control is Control.OFF
            motor.switched_off()
            if not (was_off and self._is_busy(motor)):
                motor.asked_ns = self._send(motor.disabling())

    def clear_faults(self) -> None:
        for motor in self._motors:
            if motor.forget_faults():
                motor.asked_ns = self._send(motor.clearing()) or motor.asked_ns

    def stop_frames(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        first: list[bytes] = []
        final: list[bytes] = []
        later: list[bytes] = []
        for batch, motors in self._batches.items():
            for motor, frames in zip(motors, batch.encode_stop(stop), strict=True):
                repeated, ending = motor.stop_frames(frames, keep_holding)
                at_once = 1 if motor.replies_on_own_id else len(ending)
                first += map(bytes, repeated)
                final += map(bytes, ending[:at_once])
                later += map(bytes, ending[at_once:])
        return first, [*final, *self._pause_for_replies(), *later] if later else final

    def _pause_for_replies(self) -> list[bytes]:
        """The guardian reads nothing, so it goes by the clock."""
        pause_ns = self._exchange_ns * len(self._motors) + _SLOWEST_ADAPTER_NS / 2
        return [PAUSE] * math.ceil(pause_ns / to_ns(PAUSE_S))

    def _send(self, frames: Frames) -> int:
        return max(map(self._link.send, frames), default=0)

    def _post(self, outbox: list[tuple[CanMotor, Frames]], asks: bool) -> None:
        self._outbox, self._outbox_asks, self._missing = outbox, asks, []
        self._arrival_ns = self._replies_ns = 0

    def _poll(self, motors: Sequence[CanMotor], is_retry: bool = False) -> None:
        """For a motor that is busy, the reply that it owes will do."""
        busy = [] if is_retry else [m for m in self._one_at_a_time if self._is_busy(m)]
        free = [motor for motor in motors if motor not in busy] if busy else motors
        self._post([(m, frames) for m in free if (frames := m.poll(is_retry))], asks=True)
        for motor in busy:
            self._await(motor)

    def _is_busy(self, motor: CanMotor) -> bool:
        """Whether a frame to it might meet its reply to the last one."""
        lost_ns = self._clock.now_ns() - _SLOWEST_ADAPTER_NS
        return motor.replies_on_own_id and motor.owes_reply(lost_ns)

    def _let_replies_pass(self) -> None:
        """A stop comes out of turn, right after a command or right before one. Colliding with
        the replies to the first of them would hold up the second for longer than this does.
        """
        waits, self._was_out_of_turn = self._commanded or self._was_out_of_turn, self._commanded
        while waits and self._one_at_a_time:
            self._read()
            until_ns = self._due_ns + round(self._reply_timer.patience_ns)
            if self._read_ns >= until_ns or not any(map(self._is_busy, self._one_at_a_time)):
                return
            self._clock.wait_readable([self._link.fileno()], until_ns)

    def _await(self, motor: CanMotor) -> None:
        """A reply to a frame that did not go through the outbox."""
        motor.answered = False
        self._due_ns = max(self._due_ns, round(motor.asked_ns)) + motor.reply_ns
        if motor not in self._missing:
            self._missing.append(motor)

    def _count_lost(self, motors: list[CanMotor]) -> None:
        for motor in motors:
            if motor.control is OURS:
                self._tally.add("lost_replies", motor.name)

    def _probe(self, timed: bool, motor: CanMotor, now_ns: int) -> None:
        """Feedback has no sequence number, so on a bus that lags by a whole tick it looks punctual.
        Timed reads go one at a time, or a late reply would pass for a new one.
        """
        if motor.waiting:
            return
        if not timed:
            self._send(motor.slow_read())
        elif now_ns - self._timing.get(motor, -_PROBE_LOST_NS) >= _PROBE_LOST_NS:
            self._timing[motor] = now_ns
            self._send(motor.timed_read())

    def _read(self) -> None:
        routes, lag_ns = self._routes, self._lag_ns
        for can_id, data in self._link.read():
            for motor in routes.get(can_id) or self._route(can_id):
                if motor.receive(can_id, data, lag_ns) and motor in self._timing:
                    took_ns = self._read_ns - self._timing.pop(motor)  # it was not there then
                    # The shorter of the last two, since one stall is no lag.
                    self._lag_ns = lag_ns = max(0, min(took_ns, self._took_ns) - _USUAL_LAG_NS)
                    self._took_ns = took_ns
        for batch in self._batches:
            batch.decode()
        for motor in self._one_at_a_time:
            if frames := motor.follow_up():
                motor.asked_ns = self._send(frames)
                self._await(motor)
        self._read_ns = self._clock.now_ns()

    def _route(self, can_id: int) -> list[CanMotor]:
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        motors = self._routes[can_id] = [m for m in self._motors if m.listens_to(can_id)]
        return motors


def _check_id_clashes(motors: Sequence[CanMotor]) -> None:
    for motor, other in itertools.permutations(motors, 2):
        motor.neighbours.append(other)
        for taken in filter(other.is_addressed_by, motor.identifiers()):
            raise motor.spec.refusal(
                "id",
                f"its frames use the identifier {taken & ID_MASK:#x}, on which {other.name} would "
                "act too. Give each family its own bus. With some, other ids will do.",
            )

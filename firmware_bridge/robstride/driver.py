"""The RobStride motors on one CAN bus."""

import itertools
import math
from functools import partial

from reflexarc.firmware_bridge.driver import Driver, Link, Wiring
from reflexarc.firmware_bridge.reply_timer import ReplyTimer
from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.codec import CommandEncoder, FeedbackDecoder
from reflexarc.firmware_bridge.robstride.motor import OURS, Motor
from reflexarc.firmware_bridge.robstride.protocol import Frame, Parameter, Type
from reflexarc.firmware_bridge.robstride.settings import motor_settings
from reflexarc.firmware_bridge.transports.can_frame import frame_time_ns
from reflexarc.firmware_bridge.transports.can_link import CanLink
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats, Traffic

_RETRIES = 2
_PROBE_EVERY_NS = 18 * NS_PER_MS
_OVERDUE_NS = 50 * NS_PER_MS
_PROBE_LOST_NS = 1000 * NS_PER_MS
_PROBED = (Parameter.VOLTAGE, Parameter.POSITION)
_USUAL_LAG_NS = 5 * NS_PER_MS
_TYPE_AND_SOURCE = 0x1F00FF00  # of an identifier
_COMMANDS = (Type.IMPEDANCE, Type.ENABLE, Type.DISABLE, Type.SET_ZERO, Type.SET_ID, Type.WRITE)


class RobstrideDriver(Driver):
    bus_kind = "can"
    has_motor_timeout = True

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._state, self._clock, self._tally = wiring.state, wiring.clock, wiring.tally
        settings = [motor_settings(wiring.robot, name) for name in wiring.names]
        self._decoder = FeedbackDecoder(settings, wiring.state.joints)
        self._motors = [
            Motor(one, wiring.state, partial(self._decoder.take, i))
            for i, one in enumerate(settings)
        ]
        self._commands, self._stops = (
            CommandEncoder(settings, len(wiring.robot.joints)) for _ in range(2)
        )
        self._encoded = b""
        self._standing = dict(zip(self._motors, self._commands.frames, strict=True))
        self._by_id = {motor.settings.id: motor for motor in self._motors}
        self._by_feedback = {
            kind << 24 | motor.settings.id << 8: motor
            for motor in self._motors
            for kind in (Type.FEEDBACK, Type.REPORT)
        }
        self._frame_ns = frame_time_ns(8, True, wiring.robot.buses[wiring.bus].bitrate)
        self._probe_turns = itertools.cycle(itertools.product(_PROBED, self._motors))
        self._probes: dict[int, int] = {}  # when each unanswered one was sent
        self._probed_ns = self._set_up_ns = self._read_ns = self._lag_ns = 0
        self._missing: list[Motor] = []
        self._outbox: list[tuple[Motor, bytes | memoryview]] = []
        self._reply_timer = ReplyTimer()
        self._arrival_ns = 0  # of the last frame from the outbox
        self._due_ns = 0  # when wire time alone would have brought every reply
        self._retries = 0
        self._has_polled = self._commanded = False  # the latter since the last request
        self._has_stragglers = False  # replies to the last command, which may pass for the poll's
        self._pipelined = False  # whether a command may go out before the last one's replies are in

    def attach(self, link: Link) -> None:
        assert isinstance(link, CanLink)
        self._link = link

    def traffic(self) -> Traffic:
        count = len(self._motors)
        return Traffic(self._bus, count, 2 * count * self._frame_ns, (count - 1) * self._frame_ns)

    def prepare(self, gains) -> None:
        kp, kd = gains.max_kp, gains.max_kd
        for motor in self._motors:
            name, joint, _, model, ranges, *_ = settings = motor.settings
            if settings.continuous and kp[joint] > 0:
                raise InputError(
                    f"joints.{name}: an {model}'s position wraps, so a continuous joint cannot "
                    "have a kp. Use a velocity or torque action, or give it a `range_rad`."
                )
            for gain, value, most in (("kp", kp[joint], ranges.kp), ("kd", kd[joint], ranges.kd)):
                if value > most:
                    raise InputError(
                        f"joints.{name}: needs {gain} = {value:g} at the motor, and an {model} "
                        f"takes at most {most:g}. Lower the gain, or change the motor or the gear."
                    )

    def request(self, poll: bool) -> None:
        self._retries, self._has_polled = _RETRIES, poll or not self._commanded
        self._commanded, self._pipelined = False, not self._has_polled
        if self._has_polled:
            self._read()  # the replies to the last command, which must not pass for fresh ones
            self._has_stragglers = not all(motor.answered for motor in self._missing)
            self._poll(self._motors)

    def collect(self) -> bool:
        self._read()
        if self._missing:
            self._missing = [motor for motor in self._missing if not motor.answered]
            if self._has_polled and not self._missing:
                self._reply_timer.add(self._read_ns - self._due_ns, self._retries < _RETRIES)
        return not self._missing

    def is_settled(self) -> bool:
        return not self._has_stragglers

    def retry_at_ns(self) -> float:
        return self._due_ns + self._reply_timer.patience_ns if self._retries else math.inf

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
            for frame in motor.enable():
                self._send(motor, frame)

    def send(self, command: Floats) -> None:
        if self._pipelined:
            self._count_lost([motor for motor in self._missing if motor.overdue_ns])
        if (values := command.tobytes()) != self._encoded:  # between steps it seldom changes
            self._commands.encode(command)
            self._encoded = values
        self._commanded, self._missing = True, []
        self._outbox = [pair for pair in self._standing.items() if pair[0].takes_commands()]

    def transmit(self, most: int | None = None, is_retry: bool = False) -> int:
        for motor, frame in self._outbox[:most]:
            self._arrival_ns = arrival_ns = self._link.send_packed(frame, self._frame_ns)
            motor.expect_reply(self._pipelined)
            if not is_retry:  # a reply may only be late, so it is dated from the first request
                motor.asked_ns = arrival_ns
            self._missing.append(motor)
            self._due_ns = arrival_ns + len(self._missing) * self._frame_ns
        del self._outbox[:most]
        return self._arrival_ns if self._missing else 0

    def rehearse(self, command: Floats) -> None:
        self._stops.encode(command)

    def use_spare_time(self, until_ns: int) -> None:
        """What has found no spare time for long goes anyway, and makes one tick a little late."""
        now_ns, exchange_ns = self._clock.now_ns(), 2 * self._frame_ns
        spare_ns = until_ns - max(self._due_ns, now_ns)
        if spare_ns >= exchange_ns * len(self._motors) or now_ns - self._set_up_ns > _OVERDUE_NS:
            self._set_up_ns = now_ns
            for motor in self._motors:
                if frame := motor.set_up.next_frame():
                    self._link.send(*frame)
                    spare_ns -= exchange_ns
        if now_ns - self._probed_ns > (_PROBE_EVERY_NS if spare_ns >= exchange_ns else _OVERDUE_NS):
            self._probed_ns = now_ns
            self._probe(*next(self._probe_turns), now_ns)

    def disable(self) -> None:
        for motor in self._motors:
            self._send(motor, motor.disable())

    def clear_faults(self) -> None:
        for motor in self._motors:
            if frame := motor.clear_faults():
                self._send(motor, frame)

    def last_words(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        self._stops.encode(stop)
        words: tuple[list[bytes], list[bytes]] = [], []
        for motor, frame in zip(self._motors, self._stops.frames, strict=True):
            first, final = motor.last_words(bytes(frame), keep_holding)
            words[0].extend(first)
            words[1].extend(final)
        return words

    def _send(self, motor: Motor, frame: Frame) -> None:
        motor.asked_ns = self._link.send(*frame)

    def _poll(self, motors: list[Motor], is_retry: bool = False) -> None:
        self._missing = []
        for motor in motors:
            if motor.hold is OURS:
                self._outbox.append((motor, self._standing[motor]))
            elif frame := motor.poll(is_retry):
                self._outbox.append((motor, CanLink.packed(*frame)))

    def _count_lost(self, motors: list[Motor]) -> None:
        for motor in motors:
            if motor.hold is OURS:
                self._tally.add("lost_replies", motor.settings.name)

    def _probe(self, index: int, motor: Motor, now_ns: int) -> None:
        """Reads the supply, and times the bus. Feedback has no sequence number, so on a bus that
        lags by a whole tick it looks punctual. A read's reply says what it answers.
        """
        if motor.set_up.waiting:
            return
        if index == Parameter.POSITION:  # one at a time, or a late reply would pass for a new one
            if now_ns - self._probes.get(motor.settings.id, -_PROBE_LOST_NS) < _PROBE_LOST_NS:
                return
            self._probes[motor.settings.id] = now_ns
        self._link.send(*protocol.read(motor.settings.id, index))

    def _read(self) -> None:
        for can_id, data, extended in self._link.read():
            if not (extended and len(data) == 8):
                continue
            if motor := self._by_feedback.get(can_id & _TYPE_AND_SOURCE):
                motor.on_feedback(can_id, data, self._lag_ns)
            else:
                self._dispatch(can_id, data)
        self._decoder.decode()
        self._read_ns = self._clock.now_ns()

    def _dispatch(self, can_id: int, data: bytes) -> None:
        kind, source, destination = protocol.split_id(can_id)
        motor = self._by_id.get(source)  # which host id a reply carries is not documented
        if kind in _COMMANDS:
            if commanded := self._by_id.get(destination):
                commanded.latch(
                    "foreign_command", "was commanded by another program. End it, then clear."
                )
        elif kind == Type.FAULT:  # the manuals disagree on where the motor's id is
            if motor := motor or self._by_id.get(destination):
                motor.on_fault(protocol.parse_fault_report(data)[0])
        elif motor is None:
            return
        elif kind == Type.READ:
            index, value = protocol.parse_read_reply(can_id, data)
            motor.on_read_reply(index, value)
            if index == Parameter.POSITION and (sent_ns := self._probes.pop(source, None)):
                self._lag_ns = max(0, self._read_ns - sent_ns - _USUAL_LAG_NS)
        elif kind == Type.PING and destination == 0xFE:
            motor.on_ping_reply(data)
            emulated = data.startswith(protocol.EMULATOR_MARK)
            self.origins[motor.settings.name] = "emulated" if emulated else "real"

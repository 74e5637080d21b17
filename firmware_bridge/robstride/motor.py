"""One RobStride or CyberGear motor as the host knows it."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from functools import partial

from reflexarc.firmware_bridge.driver import Wiring
from reflexarc.firmware_bridge.motors.can_motor import Batch, CanMotor, Frames
from reflexarc.firmware_bridge.motors.motor import OURS, TRIES, Hold, Values
from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.codec import CommandEncoder, FeedbackDecoder
from reflexarc.firmware_bridge.robstride.protocol import Parameter, Type
from reflexarc.firmware_bridge.robstride.settings import GAIN_ERROR, GAINS_FIXED_IN, settings_of
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, packed
from reflexarc.runtime.hal import Floats, Gains

_LIMP_REPLIES = 3  # one alone could be a late reply to something else
_LIMP_ROUNDS = 40  # no document promises a reply while disabled; then repeating has to do
_COMMANDS = (Type.IMPEDANCE, Type.ENABLE, Type.DISABLE, Type.SET_ZERO, Type.SET_ID, Type.WRITE)


def _packed(frame: protocol.Frame) -> bytes:
    return packed(EXTENDED | frame[0], frame[1])


class _WholeBus(Batch):
    def __init__(self, motors: Sequence["RobstrideMotor"], state: Floats) -> None:
        settings = [motor.settings for motor in motors]
        self._decoder = FeedbackDecoder(settings, state)
        self._commands, self._aside = (CommandEncoder(settings, state.shape[1]) for _ in range(2))
        self._aside_frames: list[Frames] = [(frame,) for frame in self._aside.frames]
        self._encoded = b""
        for i, motor in enumerate(motors):
            motor.command, motor.keep = (self._commands.frames[i],), partial(self._decoder.take, i)

    def encode(self, command: Floats) -> None:
        if (values := command.tobytes()) != self._encoded:  # between steps it seldom changes
            self._commands.encode(command)
            self._encoded = values

    def encode_aside(self, command: Floats) -> list[Frames]:
        self._aside.encode(command)
        return self._aside_frames

    def decode(self) -> None:
        self._decoder.decode()


class RobstrideMotor(CanMotor):
    batch = _WholeBus
    timeout_advice = "`options.write_timeout` sets one, with an undocumented frame."
    keep: Callable[[bytes], None]  # takes the data of a feedback frame, for the bus's decoder

    def __init__(self, wiring: Wiring, name: str) -> None:
        self.settings = settings = settings_of(wiring.robot, name)
        super().__init__(wiring, settings.spec, settings.lost_turn_rad)
        self.has_timeout = settings.has_timeout
        self.command_ns = self.poll_ns = self.reply_ns = self._wire_ns(8, extended=True)
        self._disable = _packed(protocol.disable(self.id))
        self._limp = _packed(protocol.impedance(self.id, settings.ranges, 0, 0, 0, 0, 0))
        self._healthy_id: int | None = None
        self._cap: float | None = None  # as the motor has it now
        self._version: tuple[int, ...] | None = None
        self._asked_version = self._is_clearing_target = self._polled_limp = False
        self._limp_replies = 0

    def prepare(self, gains: Gains) -> None:
        self.spec.check_gains(gains, self.settings.ranges.kp, self.settings.ranges.kd)

    def identifiers(self) -> Collection[int]:
        ends = (protocol.HOST_ID, self.id), (0, self.id), (self.id, protocol.HOST_ID)
        return [EXTENDED | kind << 24 | s << 8 | d for kind in Type for s, d in ends]

    def is_addressed_by(self, can_id: int) -> bool:
        return can_id & (EXTENDED | 0xFF) == EXTENDED | self.id

    def listens_to(self, can_id: int) -> bool:
        return can_id >= EXTENDED and self.id in protocol.split_id(can_id)[1:]

    # Frames to send

    def poll(self, is_retry: bool) -> Frames:
        """The protocol has no plain request for state."""
        if self.hold is OURS:
            return self.command
        clears = self._is_clearing_target and not (is_retry or self._running)
        self._polled_limp = self.hold is Hold.OFF and clears
        if self.hold is Hold.ENABLING or self._polled_limp:
            return (self._limp,)
        if self.hold is Hold.OFF:
            return self.disabling()
        # Writing a value that it already has is the one way to get feedback in any state.
        return () if self._cap is None else (self._tell(Parameter.TORQUE_CAP, self._cap),)

    def enabling(self) -> Frames:
        has_timeout = self._kept and self._kept.get(Parameter.TIMEOUT)
        proof = self._ask_for_proof(Parameter.TIMEOUT if has_timeout else Parameter.TORQUE_CAP)
        return self._limp, _packed(protocol.enable(self.id)), proof

    def disabling(self) -> Frames:
        return (self._disable,)

    def clearing(self) -> Frames:
        return (_packed(protocol.disable(self.id, clear_faults=True)),)

    def untiming(self) -> Frames:
        return (self._tell(Parameter.TIMEOUT, 0),) if self.has_timeout else ()

    def slow_read(self) -> Frames:
        return (self._ask(Parameter.VOLTAGE),)

    def timed_read(self) -> Frames:
        return (self._ask(Parameter.POSITION),)

    def _ask(self, key: Parameter) -> bytes:
        return _packed(protocol.read(self.id, key))

    def _tell(self, key: Parameter, value: float) -> bytes:
        if key is Parameter.TIMEOUT and self.settings.is_cybergear:
            return _packed(protocol.write_config(self.id, protocol.CYBERGEAR_TIMEOUT, int(value)))
        return _packed(protocol.write(self.id, key, value))

    # Frames received

    def receive(self, can_id: int, data: bytes, lag_ns: float) -> bool:
        if len(data) != 8:
            return False
        # The identifier holds the status, so a running motor's seldom needs to be looked into.
        if can_id == self._healthy_id and self.hold is OURS and not self.waiting:
            self.keep(data)
            self._date_sample(lag_ns)
            self._was_away = False
            return False
        kind, source, destination = protocol.split_id(can_id)
        if kind in _COMMANDS:
            if destination == self.id:
                self._on_foreign_command()
        elif kind == Type.FAULT:
            self._on_fault_report(data, source)
        elif source != self.id:  # which host id a reply carries is not documented
            return False
        elif kind in (Type.FEEDBACK, Type.REPORT):
            self._on_feedback(can_id, data, lag_ns)
        elif kind == Type.READ:
            return self._on_read_reply(*protocol.parse_read_reply(can_id, data))
        elif kind == Type.PING and destination == 0xFE:
            if self.origin and self.hold is not Hold.UNKNOWN:  # unasked: it was just powered up
                self.rebooted()
            self.origin = "emulated" if data.startswith(protocol.EMULATOR_MARK) else "real"
        return False

    def _on_feedback(self, can_id: int, data: bytes, lag_ns: float) -> None:
        # The version comes as a feedback frame, which would read as -12.49 rad.
        if (
            self._asked_version
            and self.hold is Hold.OFF
            and (version := protocol.parse_version(data))
        ):
            self._version = version
            return
        self.keep(data)
        self._date_sample(lag_ns)
        mode, flags = protocol.parse_status(can_id)
        self._limp_replies += self._polled_limp
        self._polled_limp, running = False, mode == protocol.RUNNING
        self.on_status(running, kept_its_power=True)  # its settings will show if it has not
        self._healthy_id = can_id if running and not flags else None
        if flags:
            cyber = self.settings.is_cybergear
            names = protocol.CYBERGEAR_STATUS_FLAGS if cyber else protocol.STATUS_FLAGS
            self.on_fault(protocol.flag_names(flags, names))

    def _on_fault_report(self, data: bytes, source: int) -> None:
        """The manuals disagree on which end of the identifier names the motor."""
        if source == self.id or all(source != other.id for other in self.neighbours):
            cyber = self.settings.is_cybergear
            names = protocol.CYBERGEAR_FAULT_FLAGS if cyber else protocol.FAULT_FLAGS
            self.on_fault(protocol.parse_fault_report(data, names)[0])

    def _on_read_reply(self, index: int, value: float | None) -> bool:
        if index == Parameter.VOLTAGE and value is not None:
            self._state.voltage[self.joint] = value
        elif index == Parameter.TORQUE_CAP and value is not None:
            self._cap = value
        if index in list(Parameter):
            self.on_setting(index, value)
        return index == Parameter.POSITION

    # Setting up

    def _look(self) -> Generator[bytes | None, None, Values]:
        self._is_clearing_target = False
        while self.origin is None:
            yield _packed(protocol.ping(self.id))
        found = yield from self._read(Parameter.TORQUE_CAP, Parameter.TIMEOUT, Parameter.RUN_MODE)
        if None in (found[Parameter.TORQUE_CAP], found[Parameter.RUN_MODE]):
            yield from self._refuse("does not report its torque cap. Is it a RobStride motor?")
        return found

    def _obeys_us(self, found: Values) -> bool:
        return bool(found[Parameter.RUN_MODE] == protocol.IMPEDANCE_MODE)

    def _configure(self, found: Values) -> Iterator[bytes | None]:
        if self.hold is Hold.OFF:
            yield from self._check_firmware()
        wanted = {
            Parameter.TORQUE_CAP: self.spec.torque_cap_nm,
            Parameter.RUN_MODE: protocol.IMPEDANCE_MODE,
        }
        timeout = round(self.spec.timeout_s / protocol.TIMEOUT_UNIT_S)
        if self.has_timeout and found[Parameter.TIMEOUT] is not None:
            wanted[Parameter.TIMEOUT] = timeout
        elif self.has_timeout:  # this firmware cannot read it back
            yield from itertools.repeat(self._tell(Parameter.TIMEOUT, timeout), TRIES)
        yield from self._keep(wanted, found)
        if self.hold is Hold.OFF:
            yield from self._clear_target()

    def _check_firmware(self) -> Iterator[bytes | None]:
        fixed_in = GAINS_FIXED_IN.get(self.spec.model)
        if fixed_in is None or self.settings.gain_factor:
            return
        self._asked_version = True
        for attempt in itertools.count(1):
            if self._version is not None and self._version >= fixed_in:
                return
            if attempt == TRIES:
                version = ".".join(map(str, self._version or ["of an unknown version"]))
                self._wait_for(
                    "drive_settings",
                    f"has firmware {version}, and older ones apply gains {GAIN_ERROR} times too "
                    f"strongly. Update it, or set options.gain_factor to {GAIN_ERROR} or 1.",
                )
            yield _packed(protocol.ask_version(self.id))

    def _clear_target(self) -> Iterator[None]:
        """A motor keeps its last target, and would jump to it when enabled. While this lasts,
        it is polled with a limp command.
        """
        self._is_clearing_target, self._limp_replies, before = True, 0, self._statuses
        while self._limp_replies < _LIMP_REPLIES and self._statuses - before < _LIMP_ROUNDS:
            yield None
        self._is_clearing_target = False

"""One moteus controller as the host knows it.

It has no enable: any command starts it, also one that waited in a send queue while its power was
off. So while it is armed it listens on another CAN prefix, which lasts only as long as its power.
"""

import math
from collections.abc import Collection, Generator, Iterator

from reflexarc.firmware_bridge.cutouts import Cutouts, factory_cutouts
from reflexarc.firmware_bridge.driver import Wiring
from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.console import Console
from reflexarc.firmware_bridge.moteus.protocol import QUERY, STOP, Kind, Mode, Register, Type, write
from reflexarc.firmware_bridge.moteus.settings import settings_of
from reflexarc.firmware_bridge.motors.can_motor import CanMotor, Frames
from reflexarc.firmware_bridge.motors.motor import OURS, Hold, Values
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, packed, split

KP, KD = "servo.pid_position.kp", "servo.pid_position.kd"
BOUNDS = "servopos.position_min", "servopos.position_max"
TIMEOUT_MODE, RATIO = "servo.timeout_mode", "motor_position.rotor_to_output_ratio"
CUTOUTS = "servo.fault_temperature", "servo.max_voltage"
_RELATIVE, _ROTOR = 0, 1  # what its position is referenced to
_STATE = Register.MODE, Register.POSITION, Register.VELOCITY, Register.TORQUE
_HEALTH = Register.TEMPERATURE, Register.VOLTAGE, Register.FAULT
_POSITION_MODE = write(Type.INT8, Register.MODE, Mode.POSITION)
# Without these it would follow a trajectory, and integrate.
_PLAIN = write(Type.INT8, Register.VELOCITY_LIMIT, -1, -1) + write(
    Type.INT8, Register.INTEGRATOR_SCALE, 0
)


def _flagged(can_id: int) -> int:
    return can_id | EXTENDED * (can_id > 0x7FF)


class MoteusMotor(CanMotor):
    has_timeout = True
    tolerates_fd = True
    answers_commands = False

    def __init__(self, wiring: Wiring, name: str) -> None:
        spec, self._options = settings_of(wiring.robot, name)
        super().__init__(wiring, spec, self._options.lost_turn_rad or math.tau)
        self._home, self._armed = self._options.prefix, self._options.armed_prefix
        self._prefixes = tuple({self._home: None, self._armed: None})
        self._prefix = self._home  # on which it last answered
        self.command_ns, self.reply_ns = self._wire_ns(48, True), self._wire_ns(24, True)
        self.poll_ns = self._wire_ns(len(QUERY), True)
        self._watchdog = write(Type.INT16, Register.WATCHDOG, (spec.timeout_s or math.nan) + 1e-4)
        self._stop_is_hold = wiring.robot.safety.stop == "hold"
        self._console, self._mode = Console(), 0.0
        self._config: Values = {}  # read again only when it has been away

    def identifiers(self) -> Collection[int]:
        ends = (self.id, 0, False), (self.id, 0, True), (0, self.id, False)
        return [_flagged(protocol.can_id(d, p, s, r)) for p in self._prefixes for d, s, r in ends]

    def is_addressed_by(self, can_id: int) -> bool:
        prefix, _, _, destination = protocol.split_id(can_id)
        return prefix in self._prefixes and destination in (self.id, protocol.BROADCAST)

    def listens_to(self, can_id: int) -> bool:
        prefix, _, source, destination = protocol.split_id(can_id)
        is_reply = prefix in self._prefixes and (source, destination) == (self.id, 0)
        return is_reply or self.is_addressed_by(can_id)

    # Frames to send

    def encode(
        self, position: float, velocity: float, kp: float, kd: float, torque: float
    ) -> Frames:
        own_kp, own_kd = self._config.get(KP), self._config.get(KD)
        if not (own_kp and own_kd):  # a stop has come before its gains are known
            damping = write(Type.INT8, Register.MODE, Mode.ZERO_VELOCITY) + self._watchdog
            return (self._frame(damping),) if kd and not kp else ()
        target = position / math.tau if kp else math.nan
        scales = kp * math.tau / own_kp, kd * math.tau / own_kd
        values = target, velocity / math.tau, torque, *scales, self.spec.torque_cap_nm
        data = (
            _POSITION_MODE + write(Type.FLOAT, Register.TARGET, *values) + self._watchdog + _PLAIN
        )
        return (self._frame(data),)

    def poll(self, is_retry: bool) -> Frames:
        """A query does not restart its watchdog. If silent, it is sought on both prefixes."""
        is_lost = not self.answered or self.hold is Hold.UNKNOWN
        if self.hold is Hold.OFF:
            homeward = self.disabling() if is_lost or self._prefix != self._home else ()
            return *homeward, self._frame(STOP + QUERY, self._home, reply=True)
        prefixes = self._prefixes if is_lost else (self._prefix,)
        return [self._frame(QUERY, prefix, reply=True) for prefix in prefixes]

    def enabling(self) -> Frames:
        if self._prefix != self._armed:
            return self._move(self._home, self._armed), self._frame(QUERY, self._armed, reply=True)
        return self.encode(0, 0, 0, 0, 0)

    def disabling(self) -> Frames:
        stops = [self._frame(STOP, prefix) for prefix in reversed(self._prefixes)]
        if self._armed == self._home:
            return stops
        fetch = self._frame(protocol.poll_text(), self._armed, reply=True)
        return *stops, fetch, self._move(self._armed, self._home)

    def last_words(self, stop: Frames, keep_holding: bool) -> tuple[Frames, Frames]:
        first, final = super().last_words(stop, keep_holding)
        endless = write(Type.INT16, Register.WATCHDOG, math.nan)
        if first and keep_holding:  # the later write of a register counts
            final = [self._frame(split(first[0])[1].rstrip(bytes([Kind.PADDING])) + endless)]
        return first, final

    def timed_read(self) -> Frames:
        return (self._ask(Register.FIRMWARE),)

    def _move(self, old: int, new: int) -> bytes:
        return self._frame(protocol.text(f"conf set can.prefix {new}\n".encode()), old)

    def _frame(self, data: bytes, prefix: int | None = None, reply: bool = False) -> bytes:
        can_id = protocol.can_id(self.id, self._prefix if prefix is None else prefix, reply=reply)
        return packed(_flagged(can_id), protocol.padded(data), fd=True)

    def _ask(self, key: Register) -> bytes:
        return self._frame(protocol.read(Type.INT32, key), reply=True)

    # Frames received

    def receive(self, can_id: int, data: bytes, lag_ns: float) -> bool:
        subframes = protocol.parse(data)
        if self.is_addressed_by(can_id):
            if any(subframe.kind is Kind.WRITE for subframe in subframes):
                self._on_foreign_command()
            return False
        values = protocol.registers([s for s in subframes if s.kind is Kind.REPLY])
        if all(register in values for register in (*_STATE, *_HEALTH)):
            self._on_state(values, protocol.split_id(can_id)[0], lag_ns)
            return False
        for subframe in subframes:
            if subframe.kind is Kind.TEXT_FROM_MOTOR:
                self._console.hear(subframe.text)
            elif subframe.kind is Kind.READ_ERROR:
                self.on_setting(subframe.register, None)
        for register, value in values.items():
            self.on_setting(register, value)
        return Register.FIRMWARE in values

    def _on_state(self, values: dict[int, float], prefix: int, lag_ns: float) -> None:
        mode, position, velocity, torque = map(values.__getitem__, _STATE)
        celsius, volts, fault = map(values.__getitem__, _HEALTH)
        self._store_floats(position * math.tau, velocity * math.tau, torque, celsius, volts)
        self._date_sample(lag_ns)
        is_armed, was_armed = prefix != self._home, self._prefix != self._home
        self._prefix, self._mode = prefix, mode
        if self._was_away and not is_armed:
            self._config = {}
        if was_armed and not is_armed and self.hold is OURS:
            self.rebooted()
        self.on_status(self._makes_torque(mode), kept_its_power=is_armed)
        if mode == Mode.FAULT:  # while it runs, the code only names the limit that acts
            self.on_fault([protocol.FAULTS.get(fault, f"fault {fault:g}")])

    def _makes_torque(self, mode: float) -> bool:
        if mode == Mode.TIMEOUT:  # it can be configured to hold its load then
            may_hold = self._config.get(TIMEOUT_MODE, Mode.POSITION) == Mode.POSITION
            if may_hold and self.hold is OURS and self._stop_is_hold:
                self.hold = Hold.INHERITED
                self.begin()
            return may_hold and self.hold in (Hold.UNKNOWN, Hold.INHERITED)
        return mode > 4

    def takes_commands(self) -> bool:
        """One that holds by itself is deaf to a hold, and taking it over would drop its load."""
        is_left = self.hold is Hold.INHERITED and self._stop_is_hold and not self._obeys_us({})
        return not is_left and super().takes_commands()

    # Setting up

    def _look(self) -> Generator[bytes | None, None, Values]:
        found = yield from self._read(Register.UUID, Register.REFERENCE)
        self.origin = "emulated" if found[Register.UUID] == protocol.EMULATOR_MARK else "real"
        for name in (KP, KD, TIMEOUT_MODE, RATIO, *BOUNDS, *CUTOUTS):
            if name not in self._config:
                self._wait_for("setting_up", "is being set up")
                self._config[name] = yield from self._say(self._console.get(name))
        if why := self._against_config(found[Register.REFERENCE]):
            self._config = {}
            yield from self._refuse(why)
        factory = factory_cutouts(self.spec.joint)
        celsius, volts = (self._config[name] for name in CUTOUTS)
        cutouts = Cutouts(celsius or factory.celsius, factory.low_v, volts or factory.high_v)
        self._state.cutouts[:, self.joint] = cutouts
        on_rotor = found[Register.REFERENCE] == _ROTOR and self._config[RATIO]
        self._lost_turn_rad = self._options.lost_turn_rad or math.tau * (on_rotor or 1)
        return found

    def _say(self, talk: Generator[bytes, None, float | None]) -> Generator[bytes, None, object]:
        try:
            while True:
                data = next(talk)
                yield self._frame(data, reply=data[0] == Kind.POLL_TEXT)
        except StopIteration as end:
            return end.value

    def _against_config(self, reference: float | None) -> str | None:
        config, joint = self._config, self.spec.joint
        if not all(1e-9 < (config[gain] or 0) < math.inf for gain in (KP, KD)):
            return f"needs {KP} and kd above zero: the gains that it is sent are multiples of them"
        if reference == _RELATIVE and not joint.continuous:
            return "has no absolute position. Configure its `motor_position`."
        low, high = (math.nan if config[bound] is None else config[bound] for bound in BOUNDS)
        if (high - low) * math.tau < (joint.travel[1] - joint.travel[0]) * joint.gear - 0.01:
            return (
                f"has position limits of {low:g} to {high:g} turns, which is less than its travel. "
                f"Set {BOUNDS[0]} and _max to that, or to nan."
            )
        return None

    def _obeys_us(self, found: Values) -> bool:
        return self._mode != Mode.TIMEOUT and self._prefix == self._armed

    def _configure(self, found: Values) -> Iterator[bytes | None]:
        while self.hold is Hold.OFF and (self._prefix != self._home or self._mode):
            yield None
        for data in self._console.drain():
            yield self._frame(data, reply=True)

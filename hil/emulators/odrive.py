"""An ODrive axis. 0.5 follows the open firmware, and 0.6 its documents. It has no integrator."""

import math
import struct
from functools import partial

from reflexarc.firmware_bridge.odrive import protocol
from reflexarc.firmware_bridge.odrive.protocol import FLOATS, Command
from reflexarc.firmware_bridge.odrive.settings import (
    HARD_MAX,
    INPUT_SCALES,
    TORQUE_CONSTANT,
    WATCHDOG_ON,
    WATCHDOG_TIMEOUT,
    Endpoints,
    settings_of,
)
from reflexarc.firmware_bridge.transports.can_frame import REMOTE
from reflexarc.hil.emulators import odrive_config as config
from reflexarc.hil.emulators.motor import EmulatedCanMotor
from reflexarc.hil.emulators.shaft import Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.runtime.clock import NS_PER_MS, to_ns

_STEP = Law(1e-5, math.tau / 1000, 1e-4, 1e-6, 0.001)
_STARTING_NS = NS_PER_MS  # assumed
_OVERSPEED = 1.2  # times the velocity limit
_MIN_VOLTS, _MAX_CELSIUS = 10.5, 120
_ERRORS = {  # on 0.5 and on 0.6
    "overcurrent": (0x40, 0x1000),
    "undervoltage": (0x40, 0x200),
    "hot": (0x40, 0x2000),
    "overspeed": (0x200, 0x8000),
    "estop": (0x4000, 0x2000000),
    "watchdog": (0x800, 0x1000000),
}
_STEER_EVERY_NS = NS_PER_MS  # while its velocity limit acts
_ENCODER_ERROR, _POWERS = 0x04, 0x1D  # readings that no driver asks for
_FIRST_SERIAL = int.from_bytes(b"RFXE\0\0")
_DISARMED = 3  # a procedure result
_DISCOVERY_NS = 500 * NS_PER_MS  # assumed: the longest delay of an unaddressed drive's answer
_TAKES_GAINS_FROM = 0, 5, 4
_MODE_MOVES_TARGET_FROM = _MEASURES_IQ_FROM = _TAKES_EMPTY_REQUESTS_FROM = 0, 5, 5
_LAST_OF_0_5 = 0, 5, 6
_CONFIRMS_WRITES_FROM = 0, 6, 11
_SETPOINTS = Command.SET_POSITION, Command.SET_VELOCITY, Command.SET_TORQUE


class OdriveEmulator(EmulatedCanMotor):
    """`stored` is its saved configuration, and `parameters` its RAM."""

    FIRMWARES = (
        *("0.6.11", "0.6.10", "0.6.8"),
        *("0.5.6", "0.5.5", "0.5.4", "0.5.3"),
    )
    boot_ns = 500 * NS_PER_MS  # assumed

    def __init__(self, context: EmulatorContext) -> None:
        spec, options, _, self._endpoints = settings = settings_of(context.robot, context.name)
        self.version = config.version_of(context, settings, self.FIRMWARES)
        self.is_old, self._bitrate = self.version <= _LAST_OF_0_5, spec.bus.bitrate
        self.stored = config.stored_settings(context, settings, self.version)
        self.stored_id, self.serial = int(self.stored[config.NODE_ID]), _FIRST_SERIAL + spec.index
        self.counts_per_turn = max(1, int(self.stored[config.ENCODER_CPR]))
        super().__init__(context, Shaft(context, _STEP, options.lost_turn_rad))
        self.shaft.watched.takes_pieces = True
        self.shaft.watched.can_time_out = bool(options.watchdog_s or options.endpoints)
        heartbeat_ms = int(self.stored[config.HEARTBEAT_MS])
        for period_ms, command in (heartbeat_ms, Command.HEARTBEAT), (10, Command.ESTIMATES):
            if period_ms > 0:
                say, phase_ns = partial(self._say, command), self._random.randrange(10 * NS_PER_MS)
                every = partial(self._clock.call_every, period_ms * NS_PER_MS, say)
                self._clock.call_at(self._clock.now_ns() + phase_ns, every)

    def _boot(self) -> None:
        self.id, self.parameters, self.error = self.stored_id, dict(self.stored), 0
        # At another bit rate it neither hears nor acknowledges, as if it were off.
        self.powered = self.stored[config.BITRATE] in (config.ANY_BITRATE, self._bitrate)
        self._is_starting = self._has_run = self._will_steer = self._would_not_start = False
        self.mode, self._input = protocol.POSITION_MODE, (0.0, 0.0, 0.0)
        self._position_gain, self._kd = 20.0, 1 / 6 / math.tau
        self._velocity_limit, self._current_a = math.tau * (2 if self.is_old else 10), 10.0
        self._fed_ns = self._clock.now_ns()
        self._use_parameters()
        self.shaft.forget_turns(keeps_zero=False)

    @property
    def _has_address(self) -> bool:
        return self.version >= config.HAS_ADDRESS_FROM

    def _trip_on_overcurrent(self) -> None:
        self._trip("overcurrent")

    def _timeout_counts(self) -> bool:
        return self.powered  # also while it is idle

    def _time_out(self) -> None:
        self._trip("watchdog")

    def _trip(self, cause: str) -> None:
        self.error |= _ERRORS[cause][not self.is_old]
        self._switch_off()

    def _switch_off(self) -> None:
        self._is_starting = False
        super()._switch_off()

    # Frames

    def is_for(self, frame: CanFrame) -> bool:
        node = (frame.can_id & ~REMOTE) >> 5
        return node == self.id or (node == protocol.BROADCAST and self._has_address)

    def foreign_command(self) -> CanFrame:
        return CanFrame(protocol.can_id(self.id, Command.SET_VELOCITY), bytes(8))

    def receive(self, frame: CanFrame) -> None:
        if not self.powered:
            return
        command, data = frame.can_id & 0x1F, frame.data.ljust(8, b"\0")
        if self.is_old or command in _SETPOINTS:  # on 0.5 even a request feeds the watchdog
            self._feed()
        is_empty = not frame.data and self.version >= _TAKES_EMPTY_REQUESTS_FROM
        if frame.can_id & REMOTE or (is_empty and self._reading(command)):
            if command == Command.ADDRESS and self.id == protocol.BROADCAST:
                due_ns = self._clock.now_ns() + self._random.randrange(_DISCOVERY_NS)
                self._clock.call_at(due_ns, partial(self._say, command))
            elif not (self.is_old and command == Command.HEARTBEAT):
                self._say(command)
        elif command in _SETPOINTS:
            self._take_setpoint(command, data)
            if self.running:
                self.shaft.announce(self._law(), frame.sent_ns)
        else:  # the monitor hears of new gains with the setpoint that follows them
            self._carry_out(command, data)
        self._steer()

    def _take_setpoint(self, command: int, data: bytes) -> None:
        (position, velocity, _), (first, second) = self._input, FLOATS.unpack(data)
        if command == Command.SET_POSITION:
            position, velocity, torque = protocol.parse_set_position(data)
            scales = [protocol.INPUT_SCALE / (self.parameters[name] or 1) for name in INPUT_SCALES]
            self._input = position, velocity * scales[0], torque * scales[1]
        elif command == Command.SET_VELOCITY:
            self._input = position, first * math.tau, second
        else:
            self._input = position, velocity, first

    def _carry_out(self, command: int, data: bytes) -> None:
        first, second = FLOATS.unpack(data)
        if command == Command.SET_STATE and data[0] == protocol.CLOSED_LOOP:
            self._begin_closed_loop()
        elif command == Command.SET_STATE:
            self._switch_off()
        elif command == Command.ESTOP:
            self._trip("estop")
        elif command == Command.CLEAR_ERRORS:
            self.error, self._would_not_start = 0, False
            self._watch_timeout()
        elif command == Command.REBOOT:
            if data[:1] == protocol.SAVE and self._has_address:
                self.stored, self.stored_id = dict(self.parameters), self.id
            self._restart()
        elif command == Command.UPDATE_FIRMWARE and not self.is_old:
            self._restart(wakes=False)  # until its power is cut
        elif command == Command.ADDRESS:
            self._take_address(*protocol.parse_address(data))
        elif command == Command.SET_MODE:
            # Also if that was its mode already. 0.6 is taken to do the same.
            if data[0] == protocol.POSITION_MODE and self.version >= _MODE_MOVES_TARGET_FROM:
                self._aim_where_it_is()
            self.mode = data[0]
        elif command == Command.SET_LIMITS:
            self._velocity_limit, self._current_a = first * math.tau, second
            self._use_parameters()
        elif command == Command.SET_POSITION_GAIN and self.version >= _TAKES_GAINS_FROM:
            self._position_gain = first
        elif command == Command.SET_VELOCITY_GAINS and self.version >= _TAKES_GAINS_FROM:
            self._kd = first / math.tau
        elif command == Command.SET_ABSOLUTE:
            counted = protocol.COUNTS.unpack(data)[0] / self.counts_per_turn
            self.shaft.set_zero(math.tau * (counted if self.is_old else first))
        elif command == Command.PARAMETER and self._endpoints and not self.is_old:
            self._on_parameter(data, self._endpoints)

    def _take_address(self, node: int, serial: int) -> None:
        if not self._has_address or serial in (0, self.serial):
            self.id = node
        elif node == self.id:  # it gives way to the drive that is meant
            self.id = protocol.BROADCAST

    def _begin_closed_loop(self) -> None:
        self._would_not_start = not self.stored[config.CALIBRATED]
        if self.is_old and self._would_not_start:
            self.error |= protocol.INVALID_STATE
        self._is_starting = not (self.running or self.error or self._would_not_start)
        self._clock.call_at(self._clock.now_ns() + _STARTING_NS, self._start)

    def _start(self) -> None:
        if self._is_starting:
            self._is_starting, self.running, self._has_run = False, True, True
            self._aim_where_it_is()
            self.shaft.obey(self._law(), self._clock.now_ns())

    def _aim_where_it_is(self) -> None:
        """Its feed-forward terms stay."""
        self._input = self.shaft.measure()[0], *self._input[1:]

    def _law(self) -> Law:
        (target, velocity, torque), kd = self._input, self._kd
        if self.mode == protocol.TORQUE_MODE:
            return Law(0, 0, 0, 0, torque)
        gain = self._position_gain if self.mode == protocol.POSITION_MODE else 0.0
        return Law(target, velocity, gain * kd, kd, torque)

    def _steer(self) -> None:
        """The spring acts through a velocity, so that limit caps it, until the target is near."""
        if not self.running:
            return
        law = self._limited_law()
        if law != self._law() and not self._will_steer:
            self._will_steer = True
            self._clock.call_at(self._clock.now_ns() + _STEER_EVERY_NS, self._steer_again)
        self.shaft.steer(law)

    def _limited_law(self) -> Law:
        law, limit = self._law(), self._velocity_limit
        spring = law.kp * (law.position - self.shaft.measure()[0])
        if abs(wanted := law.velocity + (law.kd and spring / law.kd)) > limit:
            return Law(0, math.copysign(limit, wanted), 0, law.kd, law.torque)
        return law

    def _steer_again(self) -> None:
        self._will_steer = False
        self._steer()

    def _on_parameter(self, data: bytes, endpoints: Endpoints) -> None:
        for name, (endpoint, kind) in endpoints.places.items():
            if endpoint != protocol.parse_endpoint(data):
                continue
            if data[0] and 0 <= (value := protocol.parse_parameter(data, kind)) < 1e6:
                self.parameters[name] = value
                self._use_parameters()
            if not data[0] or self.version >= _CONFIRMS_WRITES_FROM:
                reply = b"\0" + protocol.parameter(endpoint, kind, self.parameters[name])[1:]
                self._send(protocol.can_id(self.id, Command.PARAMETER_REPLY), reply)

    def _use_parameters(self) -> None:
        parameters = self.parameters
        self._timeout_ns = to_ns(parameters[WATCHDOG_TIMEOUT] * parameters[WATCHDOG_ON])
        self.shaft.set_limits(self._current_a * parameters[TORQUE_CONSTANT], self._timeout_ns)
        self._watch_timeout()

    # What it says

    def _say(self, command: int) -> None:
        is_mute = self.id == protocol.BROADCAST and command != Command.ADDRESS  # unaddressed
        if self.powered and not is_mute and (data := self._reading(command)):
            is_estimate = command == Command.ESTIMATES and not self._is_blind
            has_motion = is_estimate or command == Command.ENCODER_COUNT
            motion = self.shaft.measure()[:2] if has_motion else None
            self._send(self.id << 5 | command, data, motion)

    @property
    def _is_blind(self) -> bool:
        return self.is_old and self.version >= _LAST_OF_0_5 and not self._has_run

    def _details(self) -> bytes:
        """Of a heartbeat. On 0.5.6, whether the motor, the encoder or the controller has failed."""
        if not self.is_old:
            result = protocol.NOT_CALIBRATED if self._would_not_start else 0
            return bytes([_DISARMED if self.error else result, 0, 0])
        failures = self.error if self.version >= _LAST_OF_0_5 else 0
        return bytes(bool(failures & failed) for failed in (0x40, 0x100, 0x200))

    def _currents(self, position: float, velocity: float, torque: float) -> tuple[float, float]:
        """On 0.5 they have the sign of the motor's wiring, and not that of its encoder."""
        law, direction = self._limited_law(), self.stored[config.DIRECTION] if self.is_old else 1
        wanted = law.kp * (law.position - position) + law.kd * (law.velocity - velocity)
        wanted += law.torque + self.stored[config.ANTICOGGING_NM]  # which the cogging takes up
        amps_per_nm = direction / (self.parameters[TORQUE_CONSTANT] or 1) if self.running else 0
        setpoint = min(max(wanted * amps_per_nm, -self._current_a), self._current_a)
        if self.version < _MEASURES_IQ_FROM:
            return 0, setpoint  # the first is the d axis's
        return setpoint, torque * amps_per_nm

    def _reading(self, command: int) -> bytes | None:
        position, velocity, torque = self.shaft.measure()
        volts, celsius = self._sensors.supply_v(self.name), self._sensors.temperature_c(self.name)
        hard_max_nm = self.parameters[HARD_MAX] * self.parameters[TORQUE_CONSTANT]
        for cause, is_so in (
            ("overcurrent", self.running and not self.is_old and abs(torque) > hard_max_nm),
            ("undervoltage", volts < _MIN_VOLTS),
            ("hot", celsius >= _MAX_CELSIUS),
            ("overspeed", self.running and abs(velocity) > _OVERSPEED * self._velocity_limit),
        ):
            if is_so:
                self._trip(cause)
        torque = torque if self.running else 0.0
        match command, self.is_old:
            case Command.HEARTBEAT, _:
                state = protocol.CLOSED_LOOP if self.running else protocol.IDLE
                return protocol.heartbeat(protocol.Heartbeat(self.error, state, self._details()))
            case Command.ESTIMATES, _:
                return bytes(8) if self._is_blind else protocol.estimates(position, velocity)
            case Command.IQ, _:
                return FLOATS.pack(*self._currents(position, velocity, torque))
            case Command.SUPPLY, _:
                return FLOATS.pack(volts, torque * velocity / max(volts, 1))
            case Command.ERROR, True:
                return struct.pack("<Q", 0x1000 if self.error & 0x40 else 0)
            case Command.ERROR, False:
                return struct.pack("<II", 0, self.error)
            case other, True if other == _ENCODER_ERROR:
                return bytes(8)
            case Command.CONTROLLER_ERROR, True if self.version >= _LAST_OF_0_5:
                return struct.pack("<Q", bool(self.error & 0x200))
            case other, False if other == _POWERS:
                return FLOATS.pack(*[torque * velocity] * 2)
            case Command.ENCODER_COUNT, True:
                count = round(position / math.tau * self.counts_per_turn)
                return protocol.COUNTS.pack(count, count % self.counts_per_turn)
            case Command.PARAMETER_REPLY, True:
                return bytes(7) + bytes([protocol.EMULATOR_MARK])
            case Command.TEMPERATURE, is_old:
                return bytes(8) if is_old else FLOATS.pack(30, celsius)
            case Command.ADDRESS, False if self._has_address:
                return protocol.address(self.id, self.serial) + bytes(1)
            case Command.TORQUES, False:
                return FLOATS.pack(torque, torque)
            case Command.VERSION, False:
                hardware = self._endpoints.versions[0] if self._endpoints else "5.2.0"
                return bytes([2, *config.numbers(hardware), *self.version, protocol.EMULATOR_MARK])
        return None

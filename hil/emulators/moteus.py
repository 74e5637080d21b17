"""A moteus controller, after its open firmware. It has no integrator, and no stay-within mode."""

import math

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.motor import BOUNDS, KD, KP, RATIO, TIMEOUT_MODE
from reflexarc.firmware_bridge.moteus.protocol import Kind, Mode, Register, Subframe, Type
from reflexarc.firmware_bridge.moteus.settings import settings_of
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, REMOTE
from reflexarc.hil.emulators.moteus_console import EmulatedConsole
from reflexarc.hil.emulators.motor import EmulatedCanMotor
from reflexarc.hil.emulators.shaft import LIMP, Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.hil.wire.devices import Seat
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns

PREFIX, ACCELERATION, TIMEOUT = "can.prefix", "servo.default_accel_limit", "servo.default_timeout_s"
_STEP = Law(1e-5, 1e-5, 1e-4, 1e-6, 1e-5)
_STARTING_NS, _GLIDE_NS = 2 * NS_PER_MS, 2 * NS_PER_MS  # the first is assumed
_DRIVER_FAULT, _HOT, _OUTSIDE_LIMITS, _UNDERVOLTAGE, _CHANGED = 33, 38, 39, 40, 41
_OVERVOLTAGE, _AT_MAX_TORQUE = 34, 102
_MIN_VOLTS, _TIMEOUT_NM = 4, 5.0
_FAULT_CELSIUS, _MAX_VOLTS = "servo.fault_temperature", "servo.max_voltage"
_COMMAND = range(Register.TARGET, Register.INTEGRATOR_SCALE + 1)
_NAN_HAS_A_MEANING = Register.TARGET, Register.WATCHDOG
_UNKNOWN, _READ_ONLY = 1, 2


class MoteusEmulator(EmulatedCanMotor):
    def __init__(self, seat: Seat) -> None:
        spec, options = settings_of(seat.robot, seat.name)
        self._serial, self._peak_nm = spec.index, 2 * spec.torque_cap_nm
        lost_turn_rad = options.lost_turn_rad or math.tau
        self.reference = 2 if lost_turn_rad == math.tau else 1
        stored = {PREFIX: options.prefix, KP: 4, KD: 0.05, TIMEOUT: 0.1, TIMEOUT_MODE: 12}
        stored |= {
            protocol.ID_SETTING: spec.id,
            ACCELERATION: 50,
            _FAULT_CELSIUS: 75,  # some boards have 105
            _MAX_VOLTS: 56,
            RATIO: lost_turn_rad / math.tau,
            **dict.fromkeys(BOUNDS, math.nan),
        }
        self.console = EmulatedConsole(stored, self._on_setting)
        self._commands = 0
        super().__init__(seat, Shaft(seat, _STEP, lost_turn_rad, -lost_turn_rad / 2))

    @property
    def id(self) -> int:
        return int(self.console.values[protocol.ID_SETTING])

    def _boot(self) -> None:
        self.mode, self.fault, self._ready_ns, self._cap_nm = int(Mode.STOPPED), 0, 0, self._peak_nm
        self._aim = 0.0, 0.0  # the position and velocity that it steers to, in turns
        self.console.restart()
        self.shaft.forget_turns(keeps_zero=False)

    def _on_setting(self) -> None:
        if self.running:
            self._trip(_CHANGED)

    def _trip_on_overcurrent(self) -> None:
        self._trip(_DRIVER_FAULT)

    def _trip(self, fault: int) -> None:
        self._switch_off()
        self.mode, self.fault = Mode.FAULT, fault

    def _switch_off(self) -> None:
        self.mode, self._commands = Mode.STOPPED, self._commands + 1
        super()._switch_off()

    def _timeout_counts(self) -> bool:
        return self.mode == Mode.POSITION

    def _time_out(self) -> None:
        config, position = self.console.values, self.shaft.measure()[0]
        self.mode, self._commands, action = Mode.TIMEOUT, self._commands + 1, config[TIMEOUT_MODE]
        kp, kd = config[KP] / math.tau * (action == Mode.POSITION), config[KD] / math.tau
        self.shaft.set_limits(min(self._cap_nm, _TIMEOUT_NM), self._timeout_ns)
        self.shaft.obey(Law(position, 0, kp, kd, 0) if action else LIMP, None)

    # Frames

    def is_for(self, frame: CanFrame) -> bool:
        prefix, _, _, destination = protocol.split_id(frame.can_id)
        is_mine = destination in (self.id, protocol.BROADCAST) and not frame.can_id & REMOTE
        return is_mine and prefix == self.console.values[PREFIX]

    def foreign_command(self) -> CanFrame:
        can_id = protocol.can_id(self.id, int(self.console.values[PREFIX]))
        return CanFrame(can_id | EXTENDED, protocol.write(Type.INT8, Register.TARGET, 0), fd=True)

    def receive(self, frame: CanFrame) -> None:
        if not (self.powered and self.is_for(frame)):
            return
        prefix, wants_reply, source, _ = protocol.split_id(frame.can_id)
        command: dict[int, float] = {}
        motion, reply = self.shaft.measure(), b""
        readings = self._readings(*motion)
        for subframe in protocol.parse(frame.data):
            if subframe.kind is Kind.WRITE:
                reply += self._write(subframe, command, readings)
            elif subframe.kind is Kind.TEXT_TO_MOTOR:
                self.console.hear(subframe.text)
            elif subframe.kind is Kind.POLL_TEXT and wants_reply:
                reply += protocol.text(self.console.fetch(subframe.size), Kind.TEXT_FROM_MOTOR)
            elif subframe.kind is Kind.READ:
                wanted = range(subframe.register, subframe.register + min(subframe.size, 16))
                if unknown := [register for register in wanted if register not in readings]:
                    reply += protocol.error(Kind.READ_ERROR, unknown[0], _UNKNOWN)
                    break
                values = (readings[register] for register in wanted)
                reply += protocol.write(subframe.type, wanted.start, *values, kind=Kind.REPLY)
        if wants_reply:  # it shows the mode from before this frame
            can_id, has_state = protocol.can_id(source, prefix, self.id), len(reply) > 20
            data, fd = protocol.padded(reply[:64]), frame.fd or len(reply) > 8
            self._send(
                can_id | EXTENDED * (can_id > 0x7FF), data, motion[:2] if has_state else None, fd
            )
        if Register.MODE in command:
            self._carry_out(command, frame.sent_ns)

    def _readings(self, position: float, velocity: float, torque: float) -> dict[int, float]:
        volts, celsius = self._senses.supply_v(self.name), self._senses.temperature_c(self.name)
        for fault, has_come in (
            (_UNDERVOLTAGE, volts < _MIN_VOLTS),
            (_OVERVOLTAGE, volts > self.console.values[_MAX_VOLTS]),
            (_HOT, celsius >= self.console.values[_FAULT_CELSIUS]),
        ):
            if has_come and self.running:
                self._trip(fault)
        is_starting = self.mode == Mode.POSITION and self._clock.now_ns() < self._ready_ns
        is_limited = self.running and abs(torque) >= 0.999 * self._cap_nm
        uuid = protocol.EMULATOR_MARK, self._serial, 0, 0
        return {
            **dict.fromkeys(range(Register.FAULT), 0),
            Register.MODE: Mode.STARTING if is_starting else self.mode,
            Register.POSITION: position / math.tau,
            Register.VELOCITY: velocity / math.tau,
            Register.TORQUE: torque * self.running,
            Register.REFERENCE: self.reference,
            Register.VOLTAGE: volts,
            Register.TEMPERATURE: celsius,
            Register.FAULT: self.fault or _AT_MAX_TORQUE * is_limited,
            Register.FIRMWARE: 0x010100,
            Register.MAP_VERSION: 5,
            **dict(enumerate(uuid, Register.UUID)),
        }

    def _write(
        self, subframe: Subframe, command: dict[int, float], readings: dict[int, float]
    ) -> bytes:
        for register, value in enumerate(subframe.values, subframe.register):
            if register == Register.MODE:
                command.clear()  # which is why it must come first
            if register == Register.MODE or register in _COMMAND:
                if register in _NAN_HAS_A_MEANING or not math.isnan(value):  # else as if omitted
                    command[register] = value
            elif register == Register.SET_EXACT and math.isfinite(value):
                self.shaft.set_zero(value * math.tau)
            elif register != Register.SET_NEAREST:
                code = _READ_ONLY if register in readings else _UNKNOWN
                return protocol.error(Kind.WRITE_ERROR, register, code)
        return b""

    # Control

    def _carry_out(self, command: dict[int, float], sent_ns: int | None) -> None:
        mode, config = command[Register.MODE], self.console.values
        position, velocity = (value / math.tau for value in self.shaft.measure()[:2])
        if mode == Mode.STOPPED:
            self._switch_off()
            self.fault = 0
        if self.mode in (Mode.FAULT, Mode.TIMEOUT):  # they latch until a stop
            return
        if (
            not self.running
            and mode
            and (position < config[BOUNDS[0]] or position > config[BOUNDS[1]])
        ):
            self._trip(_OUTSIDE_LIMITS)
        elif mode in (Mode.POSITION, Mode.ZERO_VELOCITY, Mode.BRAKE):
            if self.mode != Mode.POSITION:
                self._aim, self._ready_ns = (
                    (position, velocity),
                    self._clock.now_ns() + _STARTING_NS,
                )
            self.mode, self.running, self._commands = int(mode), True, self._commands + 1
            timeout_s = command.get(Register.WATCHDOG) or config[TIMEOUT]
            self._timeout_ns = to_ns(timeout_s) if 0 < timeout_s < 1e6 else 0
            self._cap_nm = min(self._peak_nm, abs(command.get(Register.MAX_TORQUE, math.inf)))
            self.shaft.set_limits(self._cap_nm, self._timeout_ns)
            self._feed()
            self._control(command, sent_ns)

    def _control(self, command: dict[int, float], sent_ns: int | None) -> None:
        config = self.console.values
        kd = config[KD] * command.get(Register.KD_SCALE, 1) / math.tau
        if self.mode != Mode.POSITION:
            self.shaft.obey(Law(0, 0, 0, kd, 0), sent_ns)
            return
        kp = config[KP] * command.get(Register.KP_SCALE, 1) / math.tau
        target = command.get(Register.TARGET, 0.0)  # left out it means zero, and not "stay"
        speed, torque = (
            command.get(Register.TARGET_VELOCITY, 0.0),
            command.get(Register.FEED_FORWARD, 0.0),
        )
        limit = command.get(Register.ACCELERATION_LIMIT, config[ACCELERATION])
        is_smooth, commands = limit > 0, self._commands
        if not is_smooth:
            self._aim = self._aim[0] if math.isnan(target) else target, speed

        def law() -> Law:
            return Law(self._aim[0] * math.tau, self._aim[1] * math.tau, kp, kd, torque)

        def glide() -> None:
            """Its aim moves on between frames, and with a limit it follows a trajectory."""
            if commands == self._commands:
                self._aim = _advanced(*self._aim, target, speed, limit if is_smooth else math.inf)
                self.shaft.steer(law())
                self._clock.call_at(self._clock.now_ns() + _GLIDE_NS, glide)

        self.shaft.obey(law(), sent_ns)
        if is_smooth or (kp and speed):
            self._clock.call_at(self._clock.now_ns() + _GLIDE_NS, glide)


def _advanced(
    position: float, velocity: float, target: float, speed: float, limit: float
) -> tuple[float, float]:
    step_s, left = _GLIDE_NS / NS_PER_S, target - position
    wanted = speed
    if math.isfinite(left) and math.isfinite(limit):  # as fast as still lets it arrive at `speed`
        braking = math.sqrt(speed**2 + 2 * limit * abs(left)) - limit * step_s / 2
        wanted = math.copysign(min(max(braking, 0), abs(left) / step_s), left)
    velocity += min(max(wanted - velocity, -limit * step_s), limit * step_s)
    return position + velocity * step_s, velocity

"""A moteus controller, after its open firmware.

It has no integrator, and neither the stay-within nor the fixed voltage mode.
"""

import math

from reflexarc.firmware_bridge.moteus import protocol
from reflexarc.firmware_bridge.moteus.config import (
    BEMF,
    BEMF_OVERRIDE,
    BOUNDS,
    CUTOUTS,
    FIXED_VOLTAGE,
    KD,
    KP,
    POLES,
    RATIO,
    RELATIVE,
    SLIPS,
    TIMEOUT_MODE,
    bounds_turns,
)
from reflexarc.firmware_bridge.moteus.protocol import Kind, Mode, Register, Subframe, Type
from reflexarc.firmware_bridge.moteus.settings import settings_of
from reflexarc.firmware_bridge.transports.can_frame import EXTENDED, REMOTE
from reflexarc.hil.emulators.moteus_console import EmulatedConsole
from reflexarc.hil.emulators.moteus_trajectory import NO_LIMITS, Aim, Limits, advanced
from reflexarc.hil.emulators.motor import EmulatedCanMotor
from reflexarc.hil.emulators.shaft import LIMP, Shaft
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.can_wire import CanFrame
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, to_ns

PREFIX, TIMEOUT = "can.prefix", "servo.default_timeout_s"
_LIMITS = {
    Register.VELOCITY_LIMIT: "servo.default_velocity_limit",
    Register.ACCELERATION_LIMIT: "servo.default_accel_limit",
}
_TIMEOUT_TORQUE = "servo.timeout_max_torque_Nm"
_FAULT_CELSIUS, _MAX_VOLTS = CUTOUTS
_VERSIONS = {"1.1.0": 0x010100, "0.1-20250327": 0x010A, "0.1-20241114": 0x0109}
_NEGATIVE_IS_NO_LIMIT_FROM, _LIMITS_ACCELERATION_FROM = 0x010A, 0x010E
_AS_SOLD = {
    protocol.ID_SETTING: 1,
    PREFIX: 0,
    POLES: 0,
    RATIO: 1,
    KP: 4,
    KD: 0.05,
    BOUNDS[0]: -0.01,
    BOUNDS[1]: 0.01,
    TIMEOUT: 0.1,
    TIMEOUT_MODE: 12,
    _TIMEOUT_TORQUE: 5,
    _FAULT_CELSIUS: 75,  # some boards have 105
    _MAX_VOLTS: 56,
    **dict.fromkeys((BEMF, BEMF_OVERRIDE, FIXED_VOLTAGE), 0),
    **dict.fromkeys((*SLIPS, *_LIMITS.values()), math.nan),
}
_STREAMING = "telemetry"  # no setting: it lasts until its power is cut
_STORED = {name.rpartition(".")[2].lower(): name for name in (*_AS_SOLD, _STREAMING)}
_STEP = Law(1e-5, 1e-5, 1e-4, 1e-6, 1e-5)
_STARTING_NS, _TRAJECTORY_STEP_NS = 2 * NS_PER_MS, 2 * NS_PER_MS  # the first is assumed
_DRIVER_FAULT, _HOT, _OUTSIDE_LIMITS, _UNDERVOLTAGE, _CHANGED = 33, 38, 39, 40, 41
_OVERVOLTAGE, _NOT_CALIBRATED, _BEMF_WITHOUT_LIMIT, _AT_MAX_TORQUE = 34, 36, 47, 102
_MIN_VOLTS = 4
_COMMAND = range(Register.TARGET, Register.INTEGRATOR_SCALE + 1)
_NAN_HAS_A_MEANING = Register.TARGET, Register.WATCHDOG
_UNKNOWN, _READ_ONLY = 1, 2


class MoteusEmulator(EmulatedCanMotor):
    FIRMWARES = tuple(_VERSIONS)

    def __init__(self, context: EmulatorContext) -> None:
        spec, options = settings_of(context.robot, context.name)
        self.version = _VERSIONS[context.firmware(self.FIRMWARES)]
        self._serial, self._peak_nm = spec.index, 2 * spec.torque_cap_nm
        stored = dict(_AS_SOLD)
        if self.version >= _LIMITS_ACCELERATION_FROM:
            stored[_LIMITS[Register.ACCELERATION_LIMIT]] = 50
        if not context.settings.factory_id:
            stored[protocol.ID_SETTING] = spec.id
        if not context.settings.factory:
            stored |= {PREFIX: options.prefix, POLES: 14, **dict.fromkeys(BOUNDS, math.nan)}
            stored[RATIO] = (options.lost_turn_rad or math.tau) / math.tau
        stored |= context.stored(_STORED)
        is_streaming = bool(stored.pop(_STREAMING, 0))
        lost_turn_rad = math.tau * (abs(stored[RATIO]) or 1)
        self.reference = 2 if lost_turn_rad == math.tau else 1
        self.console = EmulatedConsole(stored, self._on_setting)
        self._commands = 0
        super().__init__(context, Shaft(context, _STEP, lost_turn_rad, -lost_turn_rad / 2))
        self.console.is_streaming = is_streaming

    @property
    def id(self) -> int:
        return int(self.console.values[protocol.ID_SETTING])

    def _boot(self) -> None:
        self.mode, self.fault, self._ready_ns, self._cap_nm = int(Mode.STOPPED), 0, 0, self._peak_nm
        self._aim, self._kd_scale = Aim(0, 0), 1.0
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
        if action == Mode.POSITION:
            self.shaft.set_limits(self._peak_nm, self._timeout_ns)
            law = Law(position, 0, config[KP] / math.tau, config[KD] / math.tau, 0)
            self.shaft.obey(law, None)
        elif action:
            self._damp(None)
        else:
            self.shaft.obey(LIMP, None)

    def _damp(self, sent_ns: int | None) -> None:
        """With the newest command's scale, but with a cap of its own."""
        config = self.console.values
        self.shaft.set_limits(min(self._peak_nm, config[_TIMEOUT_TORQUE]), self._timeout_ns)
        self.shaft.obey(Law(0, 0, 0, config[KD] * self._kd_scale / math.tau, 0), sent_ns)

    # Frames

    def is_for(self, frame: CanFrame) -> bool:
        prefix, _, _, destination = protocol.split_id(frame.can_id)
        is_mine = destination in (self.id, protocol.BROADCAST) and not frame.can_id & REMOTE
        # Its filter for standard frames has no room for the prefix.
        return is_mine and (prefix == self.console.values[PREFIX] or frame.can_id < EXTENDED)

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
            can_id |= EXTENDED if can_id > 0x7FF else 0
            self._send(can_id, data, motion[:2] if has_state else None, fd)
        if Register.MODE in command:
            self._carry_out(command, frame.sent_ns)

    def _readings(self, position: float, velocity: float, torque: float) -> dict[int, float]:
        volts, celsius = self._sensors.supply_v(self.name), self._sensors.temperature_c(self.name)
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
            Register.TORQUE: torque if self.running else 0.0,
            Register.REFERENCE: self.reference if self.console.values[POLES] else RELATIVE,
            Register.VOLTAGE: volts,
            Register.TEMPERATURE: celsius,
            Register.FAULT: self.fault or (_AT_MAX_TORQUE if is_limited else 0),
            Register.FIRMWARE: self.version,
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
        self._kd_scale = command.get(Register.KD_SCALE, 1)
        if self.mode == Mode.TIMEOUT and config[TIMEOUT_MODE] == Mode.ZERO_VELOCITY:
            self._damp(None)
        if self.mode in (Mode.STOPPED, Mode.POSITION, Mode.ZERO_VELOCITY, Mode.BRAKE) and mode:
            self._enter(command, Aim(position, velocity), sent_ns)

    def _enter(self, command: dict[int, float], measured: Aim, sent_ns: int | None) -> None:
        """Not after a fault or a timeout, which latch until a stop."""
        mode, config = command[Register.MODE], self.console.values
        low, high = bounds_turns(config)
        has_bemf = config[BEMF] and not config[BEMF_OVERRIDE]
        if has_bemf and math.isinf(self._limits(command).acceleration):
            self._trip(_BEMF_WITHOUT_LIMIT)
        elif mode == Mode.POSITION != self.mode and not low <= measured.position <= high:
            self._trip(_OUTSIDE_LIMITS)
        elif not config[POLES]:
            self._trip(_NOT_CALIBRATED)
        elif mode in (Mode.POSITION, Mode.ZERO_VELOCITY, Mode.BRAKE):
            if self.mode != Mode.POSITION:
                self._aim, self._ready_ns = measured, self._clock.now_ns() + _STARTING_NS
            self.mode, self.running, self._commands = int(mode), True, self._commands + 1
            timeout_s = command.get(Register.WATCHDOG) or config[TIMEOUT]
            self._timeout_ns = to_ns(timeout_s) if 0 < timeout_s < 1e6 else 0
            self._cap_nm = min(self._peak_nm, abs(command.get(Register.MAX_TORQUE, math.inf)))
            self._feed()
            if mode == Mode.POSITION:
                self._control(command, sent_ns)
            else:
                self._damp(sent_ns)

    def _limits(self, command: dict[int, float]) -> Limits:
        def limit(register: Register) -> float:
            value = command.get(register, self.console.values[_LIMITS[register]])
            is_off = value < 0 and self.version >= _NEGATIVE_IS_NO_LIMIT_FROM
            return math.inf if is_off or math.isnan(value) else value

        return Limits(*map(limit, _LIMITS))

    def _control(self, command: dict[int, float], sent_ns: int | None) -> None:
        config, limits, commands = self.console.values, self._limits(command), self._commands
        kp = config[KP] * command.get(Register.KP_SCALE, 1) / math.tau
        kd, torque = config[KD] * self._kd_scale / math.tau, command.get(Register.FEED_FORWARD, 0.0)
        # Left out, the position means zero, and not "stay".
        target = Aim(command.get(Register.TARGET, 0.0), command.get(Register.TARGET_VELOCITY, 0.0))
        if limits == NO_LIMITS:
            stays = math.isnan(target.position)
            self._aim = target._replace(position=self._aim.position) if stays else target

        def law() -> Law:
            position, velocity = self._aim = self._confined(self._aim)
            return Law(position * math.tau, velocity * math.tau, kp, kd, torque)

        def glide() -> None:
            """Its aim moves on between frames, and with a limit it follows a trajectory."""
            if commands == self._commands:
                self._aim = advanced(self._aim, target, limits, _TRAJECTORY_STEP_NS / NS_PER_S)
                self.shaft.steer(law())
                self._clock.call_at(self._clock.now_ns() + _TRAJECTORY_STEP_NS, glide)

        self.shaft.set_limits(self._cap_nm, self._timeout_ns)
        self.shaft.obey(law(), sent_ns)
        if limits != NO_LIMITS or (kp and target.velocity) or self._slips():
            self._clock.call_at(self._clock.now_ns() + _TRAJECTORY_STEP_NS, glide)

    def _slips(self) -> bool:
        return any(math.isfinite(self.console.values[name]) for name in SLIPS)

    def _confined(self, aim: Aim) -> Aim:
        """To within its slips of what it measures, and to within its position limits."""
        config = self.console.values
        if self._slips():
            measured = (value / math.tau for value in self.shaft.measure()[:2])
            aim = Aim(*map(_near, aim, measured, (config[name] for name in SLIPS)))
        low, high = bounds_turns(config)
        return aim if low <= aim.position <= high else Aim(min(max(aim.position, low), high), 0)


def _near(value: float, centre: float, reach: float) -> float:
    return value if math.isnan(reach) else min(max(value, centre - reach), centre + reach)

"""A Feetech STS servo in position mode. Where nothing is known, it takes the less kind reading."""

from collections.abc import Callable

from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.feetech.protocol import BROADCAST, Instruction, Register
from reflexarc.firmware_bridge.feetech.settings import MODELS, settings_of
from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, TICKS
from reflexarc.hil.emulators.servo import EmulatedServo, calibrated_offset, row_for, stored_in
from reflexarc.hil.emulators.servo_ramp import GoalRamp
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.servo_wire import Answer, Request, RequestParser
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S

_VOLTAGE, _HOT, _OVERCURRENT, _OVERLOAD = 0x01, 0x04, 0x08, 0x20
_UNLOADED_NS = NS_PER_S // 10  # after a protection has acted, until a goal undoes it: assumed
_REPLY_DELAY_NS = 20_000, 60_000  # assumed
_STORABLE = {*range(Register.ID, Register.TORQUE_ENABLE), *range(80, 87)}
_WRITABLE = {*_STORABLE, *range(Register.TORQUE_ENABLE, Register.POSITION)}
_RELABEL = 128  # in Register.TORQUE_ENABLE
_ACCELERATION_UNIT_RAD_S2 = 100 * TICK_RAD
_FACTORY_ID, _FACTORY_BAUD = 1, 1_000_000
_MOST_TWO_CELL_V = 9.0  # on a higher supply, an STS3215 is taken to be the kind for 12 V
_BYTE = range(255)
_STORED = {
    "model_number": (Register.MODEL, range(1 << 16)),
    "min_position": (Register.MIN_POSITION, range(TICKS)),
    "max_position": (Register.MAX_POSITION, range(TICKS)),
    "max_temperature": (Register.MAX_TEMPERATURE, range(101)),
    "max_voltage": (Register.MAX_VOLTAGE, _BYTE),
    "min_voltage": (Register.MIN_VOLTAGE, _BYTE),
    "max_torque": (Register.MAX_TORQUE, range(1001)),
    "phase": (Register.PHASE, _BYTE),
    "protections": (Register.PROTECTIONS, _BYTE),
    "p_gain": (Register.P_GAIN, _BYTE),
    "d_gain": (Register.D_GAIN, _BYTE),
    "resolution": (Register.RESOLUTION, range(1, 129)),
    "homing_offset": (Register.OFFSET, range(-2047, 2048)),
    "operating_mode": (Register.MODE, range(4)),
    "overload_torque": (Register.OVERLOAD_TORQUE, _BYTE),
    "max_acceleration": (Register.MAX_ACCELERATION, _BYTE),
    "acceleration_multiplier": (Register.ACCELERATION_MULTIPLIER, _BYTE),
}


class FeetechEmulator(EmulatedServo):
    """A homing offset from the robot file is a calibration: with it applied, the zero is right."""

    FIRMWARES = "3.10", "3.9"  # which has no instruction to relabel
    id_register, bauds = Register.ID, protocol.BAUDS
    sizes, full_duty = protocol.SIZES, 1000

    def __init__(self, context: EmulatorContext) -> None:
        settings, is_new = settings_of(context.robot, context.name), context.settings.factory_id
        spec, volts = settings.spec, MODELS[settings.spec.model].volts
        self._version = tuple(map(int, context.firmware(self.FIRMWARES).split(".")))
        supply_v = context.sensors.supply_v(context.name, volts)
        stored: dict[int, int] = {
            Register.FIRMWARE: self._version[0],
            Register.FIRMWARE_MINOR: self._version[1],
            Register.BYTE_ORDER: protocol.EMULATOR_MARK,
            Register.MODEL: settings.model_number,
            Register.ID: _FACTORY_ID if is_new else spec.id,
            Register.BAUD: protocol.BAUDS.index(_FACTORY_BAUD if is_new else spec.bus.baud),
            Register.REPLY_LEVEL: 1,
            Register.MAX_POSITION: TICKS - 1,
            Register.MAX_TEMPERATURE: 70,
            Register.MAX_VOLTAGE: 80 if max(volts, supply_v) <= _MOST_TWO_CELL_V else 140,
            Register.MIN_VOLTAGE: 40,
            Register.MAX_TORQUE: 1000,
            Register.PHASE: protocol.FINE_SPEED | protocol.ZERO_IS_FULL_SPEED,
            Register.PROTECTIONS: _HOT | _OVERCURRENT | _OVERLOAD,
            Register.P_GAIN: 32,
            Register.D_GAIN: 32,
            Register.RESOLUTION: 1,
            Register.OFFSET: calibrated_offset(context, settings),
            Register.TORQUE_AFTER_OVERLOAD: 20,
            Register.OVERLOAD_TIME: 200,
            Register.OVERLOAD_TORQUE: 80,
            Register.MAX_ACCELERATION: 50,
            Register.ACCELERATION_MULTIPLIER: 1,
            **stored_in(context, _STORED),
        }
        offset = stored[Register.OFFSET]
        stored[Register.OFFSET] = protocol.unsigned(offset, 11)
        super().__init__(context, settings, volts, stored, offset)
        self.shaft.watched.can_time_out = False
        self._ramp = GoalRamp(self.shaft, context.clock)

    def _boot(self) -> None:
        self.table, self.flags = bytearray(self.stored), 0
        self[Register.TORQUE_LIMIT], self[Register.LOCK] = self[Register.MAX_TORQUE], 1
        self._unloaded_until_ns = 0
        self._easy_ns = self._clock.now_ns()  # when its load was last below the threshold
        self.shaft.forget_turns()

    def _trip_on_overcurrent(self) -> None:
        self._unload(_OVERCURRENT)

    def _unload(self, flags: int) -> None:
        self.flags |= flags
        self._unloaded_until_ns = self._clock.now_ns() + _UNLOADED_NS
        self._switch_off()

    def _switch_off(self) -> None:
        self[Register.TORQUE_ENABLE] = 0
        self._ramp.stop()
        super()._switch_off()

    # Packets

    def new_parser(self) -> RequestParser:
        return protocol.Parser()

    def turn_in(self, request: Request) -> int | None:
        servo, instruction, parameters = request
        if (servo, instruction) == (BROADCAST, Instruction.SYNC_READ):
            return None if (place := parameters[2:].find(self.id)) < 0 else place
        return 0 if servo in (self.id, BROADCAST) else None

    def receive(self, request: Request, sent_ns: int, said: bytes) -> Answer | None:
        servo, instruction, parameters = request
        if instruction in (Instruction.READ, Instruction.SYNC_READ) and len(parameters) >= 2:
            if servo == BROADCAST and instruction == Instruction.READ:
                return None
            address, size = parameters[0], min(parameters[1], 250)
            on_arrival = self._refresh() if address + size > Register.POSITION else None
            return self._answer(bytes(self.table[address : address + size]), on_arrival)
        if instruction == Instruction.PING:
            return self._answer()
        done = self._carry_out(instruction, parameters, sent_ns)
        answers = done and servo != BROADCAST and self[Register.REPLY_LEVEL]
        return self._answer() if answers else None

    def _answer(self, data: bytes = b"", on_arrival: Callable[[], None] | None = None) -> Answer:
        delay_ns = int(self._random.uniform(*_REPLY_DELAY_NS))
        return Answer(protocol.packet(self.id, self.flags, data), delay_ns, on_arrival)

    def _carry_out(self, instruction: int, parameters: bytes, sent_ns: int) -> bool:
        """Returns whether it deserves an answer."""
        if instruction == Instruction.SYNC_WRITE and len(parameters) > 2:
            if data := row_for(self.id, parameters[2:], parameters[1]):
                self._write(parameters[0], data, sent_ns)
        elif instruction == Instruction.WRITE and parameters:
            self._write(parameters[0], parameters[1:], sent_ns)
        elif instruction == Instruction.REG_WRITE and parameters:
            self._pending = parameters[0], parameters[1:]
        elif instruction == Instruction.ACTION and self._pending:
            self._write(*self._pending, sent_ns)
            self._pending = None
        elif instruction == Instruction.RELABEL:
            if self._version < (3, 10):
                return False
            self._relabel(int.from_bytes(parameters, "little") if parameters else MIDDLE)
        elif instruction == Instruction.RESTART:
            self._restart()
            return False
        return instruction in list(Instruction)

    def _write(self, address: int, data: bytes, sent_ns: int) -> None:
        touched = [a for a in range(address, address + len(data)) if a in _WRITABLE]
        for place in touched:
            self.table[place] = data[place - address]
            if place in _STORABLE and not self[Register.LOCK]:
                self.stored[place], self.stored_writes = self.table[place], self.stored_writes + 1
        if self._clock.now_ns() < self._unloaded_until_ns:
            self._switch_off()
            return
        if self[Register.TORQUE_ENABLE] == _RELABEL:
            self[Register.TORQUE_ENABLE] = self.running
            self._relabel(MIDDLE)
        if Register.GOAL_POSITION in touched:  # even just after the torque was switched off
            self[Register.TORQUE_ENABLE], self.flags = 1, self.flags & ~(_OVERLOAD | _OVERCURRENT)
        if self[Register.TORQUE_ENABLE] != 1:
            self._switch_off()
        else:  # so switching on jumps to the old goal
            self.running = True
            self._control(None if address in _STORABLE else sent_ns)

    # Control

    def _offset(self) -> int:
        return protocol.signed(self[Register.OFFSET], 11)

    def _relabel(self, ticks: int) -> None:
        self[Register.OFFSET] = protocol.unsigned(self._measure()[0] - ticks, 11)

    def _control(self, sent_ns: int | None) -> None:
        goal = protocol.signed(self[Register.GOAL_POSITION], 15)
        if highest := self[Register.MAX_POSITION]:  # clamped, and the register does not show it
            goal = min(max(goal, self[Register.MIN_POSITION]), highest)
        goal += self._offset()
        if not self[Register.PHASE] & protocol.COUNTS_TURNS:  # it steers by what it reports
            goal += (self._measure()[0] - self._offset()) // TICKS * TICKS
        if not (self[Register.GOAL_SPEED] or self[Register.PHASE] & protocol.ZERO_IS_FULL_SPEED):
            goal = self._measure()[0]
        is_overloaded = self.flags & _OVERLOAD & self[Register.PROTECTIONS]
        most = 10 * self[Register.TORQUE_AFTER_OVERLOAD] if is_overloaded else self.full_duty
        duty = min(self[Register.TORQUE_LIMIT], most) if self[Register.MODE] == 0 else 0
        self._pull(goal, self[Register.P_GAIN], duty, sent_ns)

    def _obey(self, law: Law, sent_ns: int | None) -> None:
        """An acceleration of 0 is "the most", which is the product of two factory settings."""
        most = self[Register.MAX_ACCELERATION] * self[Register.ACCELERATION_MULTIPLIER]
        acceleration = self[Register.ACCELERATION] or most
        self._ramp.follow(law, acceleration * _ACCELERATION_UNIT_RAD_S2, sent_ns)

    def _refresh(self) -> Callable[[], None]:
        ticks, velocity, duty, on_arrival = self._measure()
        volts, celsius = self._supply_v(), self._sensors.temperature_c(self.name)
        self._protect(duty, volts, celsius)
        phase, ticks = self[Register.PHASE], ticks - self._offset()
        speed = round(velocity / TICK_RAD / 50) * (50 if phase & protocol.FINE_SPEED else 1)
        position = ticks if phase & protocol.COUNTS_TURNS else ticks % TICKS
        self[Register.POSITION] = protocol.unsigned(position, 15)
        self[Register.SPEED] = protocol.unsigned(speed, 15)
        self[Register.LOAD] = protocol.unsigned(-duty, 10)  # nobody knows its sign
        self[Register.VOLTAGE] = min(round(10 * volts), 255)
        self[Register.TEMPERATURE], self[Register.STATUS] = min(round(celsius), 255), self.flags
        return on_arrival

    def _protect(self, duty: int, volts: float, celsius: float) -> None:
        now_ns = self._clock.now_ns()
        is_supplied = self[Register.MIN_VOLTAGE] <= 10 * volts <= self[Register.MAX_VOLTAGE]
        is_hot = celsius > self[Register.MAX_TEMPERATURE]
        flags = (0 if is_supplied else _VOLTAGE) | (_HOT if is_hot else 0)
        if flags & self[Register.PROTECTIONS]:
            self._unload(flags)
        elif now_ns >= self._unloaded_until_ns:
            self.flags = self.flags & ~(_VOLTAGE | _HOT) | flags
        patience_ns = 10 * NS_PER_MS * self[Register.OVERLOAD_TIME]
        if abs(duty) <= 10 * self[Register.OVERLOAD_TORQUE]:
            self._easy_ns = now_ns
        elif now_ns - self._easy_ns > patience_ns and self.running:
            self.flags |= _OVERLOAD
            self._control(None)

"""A Dynamixel X servo in position mode. Where nothing is known, it takes the less kind reading."""

import math
import struct
from collections.abc import Callable

from reflexarc.firmware_bridge.dynamixel import protocol
from reflexarc.firmware_bridge.dynamixel.protocol import BROADCAST, Error, Instruction, Register
from reflexarc.firmware_bridge.dynamixel.settings import (
    FULL_DUTY,
    MODELS,
    has_later_features,
    has_watchdog,
    settings_of,
)
from reflexarc.firmware_bridge.servos.settings import TICKS
from reflexarc.hil.emulators.servo import EmulatedServo, calibrated_offset, row_for, stored_in
from reflexarc.hil.wire.devices import EmulatorContext
from reflexarc.hil.wire.servo_wire import Answer, Request, RequestParser
from reflexarc.runtime.clock import to_ns

_VOLTAGE, _HOT, _OVERLOAD = 0x01, 0x04, 0x20
_GOALS = {Register.GOAL_PWM, Register.GOAL_CURRENT, Register.GOAL_VELOCITY, Register.GOAL_POSITION}
_READ_ONLY = {*range(Register.ID), Register.HARDWARE_ERROR, *range(120, 256)}
_MOST = {
    Register.TORQUE_ENABLE: 1,
    Register.LED: 1,
    Register.REPLY_LEVEL: 2,
    Register.WATCHDOG: 127,
}
_ZERO_AT_FIRST = (
    Register.I_GAIN,
    Register.ACCELERATION_GAIN,
    Register.VELOCITY_GAIN,
    Register.PROFILE_ACCELERATION,
    Register.PROFILE_VELOCITY,
)
_GROUP_READS = Instruction.SYNC_READ, Instruction.FAST_SYNC_READ
_GOAL_SWITCHES_ON = 0x08  # of Register.DRIVE_MODE
_RESET_ID_TOO, _MOST_OFFSET_IN_ONE_TURN = b"\xff", 1024
_TURNAROUND_NS = 10_000  # assumed
_BY_SERIES = (
    Register.MAX_TEMPERATURE,
    Register.MIN_VOLTAGE,
    Register.MAX_VOLTAGE,
    Register.SHUTDOWN,
)
_FACTORY = {
    "XL330": (70, 35, 70, 53),
    "XC330": (70, 55, 140, 52),
    "XL430": (72, 60, 140, 52),
    **dict.fromkeys(("XM430", "XM540", "XH540"), (80, 95, 160, 52)),
}
_GAINS_AT_POWER_UP = {"XL330": (400, 0), "XC330": (900, 0), "XL430": (640, 4000)}  # P and D
_USUAL_GAINS = 800, 0
_FACTORY_ID, _FACTORY_BAUD = 1, 57_600
_STORED = {
    "model_number": (Register.MODEL, range(1 << 16)),
    "return_delay": (Register.RETURN_DELAY, range(255)),
    "drive_mode": (Register.DRIVE_MODE, range(16)),
    "operating_mode": (Register.MODE, range(17)),
    "secondary_id": (Register.SECONDARY_ID, range(256)),
    "homing_offset": (Register.HOMING_OFFSET, range(-1_044_479, 1_044_480)),
    "max_temperature": (Register.MAX_TEMPERATURE, range(101)),
    "max_voltage": (Register.MAX_VOLTAGE, range(161)),
    "min_voltage": (Register.MIN_VOLTAGE, range(161)),
    "pwm_limit": (Register.PWM_LIMIT, range(FULL_DUTY + 1)),
    "max_position": (Register.MAX_POSITION, range(TICKS)),
    "min_position": (Register.MIN_POSITION, range(TICKS)),
    "startup_configuration": (Register.STARTUP, range(4)),
    "shutdown": (Register.SHUTDOWN, range(64)),
}
_SPAN, _BULK = struct.Struct("<HH"), struct.Struct("<BHH")


class DynamixelEmulator(EmulatedServo):
    """A homing offset from the robot file is a calibration: with it added, the zero is right."""

    # Fast sync read came after 44, and the bus watchdog after 37.
    FIRMWARES = "48", "44", "37"
    id_register, bauds = Register.ID, protocol.BAUDS
    sizes, full_duty = protocol.SIZES, FULL_DUTY

    def __init__(self, context: EmulatorContext) -> None:
        settings, is_new = settings_of(context.robot, context.name), context.settings.factory_id
        spec = settings.spec
        self._series = spec.model[:5]
        self._factory: dict[int, int] = {
            Register.MODEL: settings.model_number,
            Register.MODEL_INFORMATION: protocol.EMULATOR_MARK,
            Register.FIRMWARE: int(context.firmware(self.FIRMWARES)),
            Register.ID: _FACTORY_ID if is_new else spec.id,
            Register.BAUD: protocol.BAUDS.index(_FACTORY_BAUD if is_new else spec.bus.baud),
            Register.RETURN_DELAY: 250,
            Register.MODE: protocol.POSITION_MODE,
            Register.SECONDARY_ID: 255,
            **dict(zip(_BY_SERIES, _FACTORY[self._series], strict=True)),
            Register.PWM_LIMIT: FULL_DUTY,
            Register.MAX_POSITION: TICKS - 1,
        }
        stored = dict(self._factory)
        if offset := calibrated_offset(context, settings):  # as LeRobot leaves it
            stored[Register.HOMING_OFFSET] = offset
            stored[Register.MODE] = protocol.EXTENDED_POSITION_MODE
        stored |= stored_in(context, _STORED)
        horn_ticks = -stored.get(Register.HOMING_OFFSET, 0)
        super().__init__(context, settings, MODELS[spec.model].volts, stored, horn_ticks)

    def _boot(self) -> None:
        self.table, self._timeout_ns = bytearray(self.stored), 0
        self[Register.REPLY_LEVEL] = 2
        self._reset_controller()
        self.shaft.forget_turns()
        if self[Register.STARTUP] & 1:
            self[Register.GOAL_POSITION] = self._measure()[0] + self._offset()
            self[Register.TORQUE_ENABLE] = 1
            self._control(None)

    def _reset_controller(self) -> None:
        gains = _GAINS_AT_POWER_UP.get(self._series, _USUAL_GAINS)
        self[Register.P_GAIN], self[Register.D_GAIN] = gains
        self[Register.GOAL_PWM] = self[Register.PWM_LIMIT]
        for register in _ZERO_AT_FIRST:
            self[register] = 0

    def _trip_on_overcurrent(self) -> None:
        self._trip(_OVERLOAD)

    def _trip(self, error: int) -> None:
        self[Register.HARDWARE_ERROR] |= error
        if error & self[Register.SHUTDOWN]:
            self._switch_off()

    def _switch_off(self) -> None:
        self[Register.TORQUE_ENABLE] = 0
        super()._switch_off()

    def _time_out(self) -> None:
        """It stops, and goes on holding. With many turns and an offset, one was seen to run on."""
        self[Register.WATCHDOG], self._timeout_ns = protocol.WATCHDOG_TRIPPED, 0
        self[Register.GOAL_POSITION] = self._measure()[0] + self._offset()
        if not self._has_one_turn and self._offset():
            self[Register.GOAL_POSITION] += int(math.copysign(256 * TICKS, self._offset()))
        self._control(None)

    # Packets

    def new_parser(self) -> RequestParser:
        return protocol.Parser()

    def turn_in(self, request: Request) -> int | None:
        servo, instruction, parameters = request
        if servo != BROADCAST:
            return 0 if servo == self.id else None
        if instruction in (*_GROUP_READS, Instruction.BULK_READ):
            is_bulk = instruction == Instruction.BULK_READ
            ids = parameters[:: _BULK.size] if is_bulk else parameters[_SPAN.size :]
            return None if (place := ids.find(self.id)) < 0 else place
        return self.id if instruction == Instruction.PING else 0

    def receive(self, request: Request, sent_ns: int, said: bytes) -> Answer | None:
        servo, instruction, parameters = request
        self._feed()  # any packet does, also one that only reads
        if instruction == Instruction.PING:
            identity = bytes(self.table[:2]) + bytes([self[Register.FIRMWARE]])
            return self._answer(0, identity)._replace(has_own_slot=True)
        if instruction == Instruction.BULK_READ:
            parameters = parameters[(self.turn_in(request) or 0) * _BULK.size + 1 :]
        if instruction in (Instruction.READ, Instruction.BULK_READ, *_GROUP_READS):
            is_addressed = servo != BROADCAST or instruction != Instruction.READ
            answers = is_addressed and len(parameters) >= _SPAN.size and self[Register.REPLY_LEVEL]
            return self._read(instruction, parameters, said) if answers else None
        answers = servo != BROADCAST and self[Register.REPLY_LEVEL] == 2
        error = self._carry_out(instruction, parameters, sent_ns)
        return self._answer(error) if answers else None

    def _read(self, instruction: int, parameters: bytes, said: bytes) -> Answer | None:
        address, size = _SPAN.unpack_from(parameters)
        if address + size > len(self.table):
            return self._answer(Error.ACCESS)
        on_arrival = self._refresh()
        data = bytes(self.table[address : address + size])
        if not address <= Register.POSITION < address + size:
            on_arrival = None
        if instruction != Instruction.FAST_SYNC_READ:
            return self._answer(0, data, on_arrival)
        if not has_later_features(self._settings.spec.model, self[Register.FIRMWARE]):
            return None
        part = protocol.fast_reply(said, len(parameters) - _SPAN.size, self.id, self._alert(), data)
        return Answer(part, self._delay_ns(), on_arrival)

    def _answer(
        self, error: int, data: bytes = b"", on_arrival: Callable[[], None] | None = None
    ) -> Answer:
        reply = protocol.reply(self.id, error | self._alert(), data)
        return Answer(reply, self._delay_ns(), on_arrival)

    def _alert(self) -> int:
        return protocol.ALERT if self[Register.HARDWARE_ERROR] else 0

    def _delay_ns(self) -> int:
        return _TURNAROUND_NS + 2000 * self[Register.RETURN_DELAY]

    def _carry_out(self, instruction: int, parameters: bytes, sent_ns: int) -> int:
        address = int.from_bytes(parameters[:2], "little")
        if instruction == Instruction.WRITE:
            return self._write(address, parameters[2:], sent_ns)
        if instruction == Instruction.SYNC_WRITE:
            size = int.from_bytes(parameters[2:4], "little")
            if data := row_for(self.id, parameters[4:], size):
                self._write(address, data, sent_ns)
            data = row_for(self[Register.SECONDARY_ID], parameters[4:], size)
            if data and address >= Register.TORQUE_ENABLE:
                self._write(address, data, sent_ns)
        elif instruction == Instruction.BULK_WRITE:
            while len(parameters) > _BULK.size:
                servo, address, size = _BULK.unpack_from(parameters)
                data, parameters = parameters[_BULK.size :][:size], parameters[_BULK.size + size :]
                if servo == self.id:
                    self._write(address, data, sent_ns)
        elif instruction == Instruction.REG_WRITE:
            self._pending = address, parameters[2:]
        elif instruction == Instruction.ACTION and self._pending:
            pending, self._pending = self._pending, None
            return self._write(*pending, sent_ns)
        elif instruction == Instruction.REBOOT:
            self._restart()
        elif instruction == Instruction.FACTORY_RESET:
            kept_id = _FACTORY_ID if parameters == _RESET_ID_TOO else self.id
            self._store(self._factory | {Register.ID: kept_id})
            self._restart()
        elif instruction == Instruction.CLEAR:
            self.shaft.forget_turns()
        else:
            return Error.INSTRUCTION
        return 0

    def _write(self, address: int, data: bytes, sent_ns: int) -> int:
        before, end = bytearray(self.table), address + len(data)
        touched = {register for register in self.sizes if address <= register < end}
        is_stored = address < Register.TORQUE_ENABLE
        is_writable = end <= len(self.table) and _READ_ONLY.isdisjoint(range(address, end))
        if not is_writable or (is_stored and self.running):
            return Error.ACCESS
        model, firmware = self._settings.spec.model, self[Register.FIRMWARE]
        if Register.WATCHDOG in touched and not has_watchdog(model, firmware):
            return Error.ACCESS
        if any(register + self.sizes[register] > end for register in touched):
            return Error.LENGTH
        self.table[address:end] = data
        if error := self._write_error(touched, was_tripped=before[Register.WATCHDOG] > 127):
            self.table = before
            return error
        if is_stored:
            self.stored[address:end], self.stored_writes = data, self.stored_writes + 1
        if Register.MODE in touched:
            self._reset_controller()
        if Register.WATCHDOG in touched:
            self._timeout_ns = to_ns(self[Register.WATCHDOG] * protocol.WATCHDOG_UNIT_S)
        if touched & _GOALS and self[Register.DRIVE_MODE] & _GOAL_SWITCHES_ON:
            self[Register.TORQUE_ENABLE] = 1
        self._control(sent_ns if touched & {*_GOALS, Register.TORQUE_ENABLE} else None)
        return 0

    def _write_error(self, touched: set[int], was_tripped: bool) -> int:
        if any(self[register] > most for register, most in _MOST.items() if register in touched):
            return Error.RANGE
        if was_tripped and (
            touched & _GOALS or (Register.WATCHDOG in touched and self[Register.WATCHDOG])
        ):
            return Error.RANGE
        goal = self._signed(Register.GOAL_POSITION)
        in_limits = self[Register.MIN_POSITION] <= goal <= self[Register.MAX_POSITION]
        if Register.GOAL_POSITION in touched and self._has_one_turn and not in_limits:
            return Error.LIMIT
        too_much = abs(self._signed(Register.GOAL_PWM)) > self[Register.PWM_LIMIT]
        return Error.LIMIT if Register.GOAL_PWM in touched and too_much else 0

    # Control

    @property
    def _has_one_turn(self) -> bool:
        return self[Register.MODE] == protocol.POSITION_MODE

    def _signed(self, register: int) -> int:
        return int.from_bytes(self.table[register:][: self.sizes[register]], "little", signed=True)

    def _offset(self) -> int:
        offset = self._signed(Register.HOMING_OFFSET)
        return 0 if self._has_one_turn and abs(offset) > _MOST_OFFSET_IN_ONE_TURN else offset

    def _control(self, sent_ns: int | None) -> None:
        is_shut_down = self[Register.HARDWARE_ERROR] & self[Register.SHUTDOWN]
        if is_shut_down or not self[Register.TORQUE_ENABLE]:
            self._switch_off()
            return
        if not self.running:  # it keeps its old goal
            self.running = True
            self.shaft.watched.can_time_out = self._has_one_turn or not self._offset()
            if self._has_one_turn:
                self.shaft.fold()
            self._feed()
        duty = abs(self._signed(Register.GOAL_PWM)) if self[Register.MODE] in (3, 4) else 0
        goal = self._signed(Register.GOAL_POSITION) - self._offset()
        self._pull(goal, self[Register.P_GAIN], duty, sent_ns)

    def _refresh(self) -> Callable[[], None] | None:
        ticks, velocity, duty, on_arrival = self._measure()
        volts, celsius = self._supply_v(), self._sensors.temperature_c(self.name)
        if celsius > self[Register.MAX_TEMPERATURE]:
            self._trip(_HOT)
        if not self[Register.MIN_VOLTAGE] <= 10 * volts <= self[Register.MAX_VOLTAGE]:
            self._trip(_VOLTAGE)
        self[Register.PWM] = self[Register.CURRENT] = duty
        self[Register.VELOCITY] = round(velocity * 60 / math.tau / protocol.VELOCITY_UNIT_RPM)
        self[Register.POSITION] = ticks + self._offset()
        self[Register.VOLTAGE] = round(10 * volts)
        self[Register.TEMPERATURE] = min(round(celsius), 255)
        return on_arrival

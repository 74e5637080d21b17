"""A Feetech STS servo in position mode. Where nothing is known, it takes the less kind reading."""

from collections.abc import Callable

from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.feetech.protocol import BROADCAST, Instruction, Register
from reflexarc.firmware_bridge.feetech.settings import MODELS, settings_of
from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, TICKS
from reflexarc.hil.emulators.servo import EmulatedServo, row_for
from reflexarc.hil.wire.devices import Seat
from reflexarc.hil.wire.servo_wire import Answer, Request, RequestParser
from reflexarc.runtime.clock import NS_PER_S

_VOLTAGE, _HOT, _OVERCURRENT, _OVERLOAD = 0x01, 0x04, 0x08, 0x20
_OVERLOAD_DUTY, _OVERLOAD_NS, _DUTY_AFTER_OVERLOAD = 800, 2 * NS_PER_S, 200
_UNLOADED_NS = NS_PER_S // 10  # after a protection has acted, until a goal undoes it: assumed
_REPLY_DELAY_NS = 20_000, 60_000  # assumed
_WRITABLE = range(Register.ID, Register.POSITION)
_RELABEL = 128  # in Register.TORQUE_ENABLE


class FeetechEmulator(EmulatedServo):
    sizes, full_duty = protocol.SIZES, 1000

    def __init__(self, seat: Seat) -> None:
        settings = settings_of(seat.robot, seat.name)
        stored: dict[int, int] = {
            Register.FIRMWARE: protocol.EMULATOR_FIRMWARE,
            Register.MODEL: settings.model_number,
            Register.ID: settings.spec.id,
            Register.BAUD: protocol.BAUDS.index(settings.spec.bus.baud),
            Register.REPLY_LEVEL: 1,
            Register.MAX_POSITION: TICKS - 1,
            Register.MAX_TEMPERATURE: 70,
            Register.MAX_VOLTAGE: 140,
            Register.MIN_VOLTAGE: 40,
            Register.MAX_TORQUE: 1000,
            Register.PHASE: protocol.FINE_SPEED | protocol.ZERO_IS_FULL_SPEED,
            Register.P_GAIN: 32,
            Register.D_GAIN: 32,
        }
        super().__init__(seat, settings, MODELS[settings.spec.model].volts, stored)
        self.shaft.watched.can_time_out = False

    @property
    def id(self) -> int:
        return self[Register.ID]

    @property
    def baud(self) -> int:
        return protocol.BAUDS[self[Register.BAUD] % len(protocol.BAUDS)]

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
        return (
            self._answer() if done and servo != BROADCAST and self[Register.REPLY_LEVEL] else None
        )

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
            self._relabel(int.from_bytes(parameters, "little") if parameters else MIDDLE)
        elif instruction == Instruction.RESTART:
            self._restart()
            return False
        return instruction in list(Instruction)

    def _write(self, address: int, data: bytes, sent_ns: int) -> None:
        touched = [a for a in range(address, address + len(data)) if a in _WRITABLE]
        for place in touched:
            self.table[place] = data[place - address]
            if place < Register.TORQUE_ENABLE and not self[Register.LOCK]:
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
            self._control(sent_ns if address >= Register.TORQUE_ENABLE else None)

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
        most = _DUTY_AFTER_OVERLOAD if self.flags & _OVERLOAD else self.full_duty
        duty = min(self[Register.TORQUE_LIMIT], most) * (self[Register.MODE] == 0)
        self._pull(goal, self[Register.P_GAIN], duty, sent_ns)

    def _refresh(self) -> Callable[[], None]:
        ticks, velocity, duty, on_arrival = self._measure()
        volts, celsius = self._supply_v(), self._senses.temperature_c(self.name)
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
        unloading = _VOLTAGE * (not is_supplied) | _HOT * (celsius > self[Register.MAX_TEMPERATURE])
        if unloading:
            self._unload(unloading)
        elif now_ns >= self._unloaded_until_ns:
            self.flags &= ~(_VOLTAGE | _HOT)
        if abs(duty) <= _OVERLOAD_DUTY:
            self._easy_ns = now_ns
        elif now_ns - self._easy_ns > _OVERLOAD_NS and self.running:
            self.flags |= _OVERLOAD
            self._control(None)

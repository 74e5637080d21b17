"""One Dynamixel servo as the host knows it."""

import math
from collections.abc import Generator, Iterator
from typing import ClassVar

from reflexarc.firmware_bridge.driver import Wiring
from reflexarc.firmware_bridge.dynamixel import protocol
from reflexarc.firmware_bridge.dynamixel.codec import DynamixelCodec
from reflexarc.firmware_bridge.dynamixel.protocol import Instruction, Register
from reflexarc.firmware_bridge.dynamixel.settings import (
    FULL_DUTY,
    MODELS,
    has_later_features,
    settings_of,
)
from reflexarc.firmware_bridge.motors.motor import TRIES, Hold, Values
from reflexarc.firmware_bridge.servos.servo import Dialect, Servo, Transfer

_FIXED = Register.MODEL, Register.MODEL_INFORMATION, Register.FIRMWARE, Register.PWM_LIMIT
_LIMITS = Register.MIN_POSITION, Register.MAX_POSITION
_CUTOUTS = Register.MAX_TEMPERATURE, Register.MIN_VOLTAGE, Register.MAX_VOLTAGE
_MOST_OFFSET = 1024  # in position mode it ignores a larger one
_STORED = {Register.MODE: protocol.POSITION_MODE, Register.RETURN_DELAY: 0}
_ZEROS = Register.I_GAIN, Register.PROFILE_ACCELERATION, Register.PROFILE_VELOCITY
# The bits that switch its torque on unasked: with any goal, and at power-up.
_SELF_STARTS = {Register.DRIVE_MODE: 0x08, Register.STARTUP: 0x01}


class DynamixelServo(Servo):
    has_timeout = True
    dialect: ClassVar[Dialect] = protocol
    codec = DynamixelCodec
    state_block = Transfer(Register.PWM, 12)
    slow_blocks = (
        Transfer(Register.TORQUE_ENABLE, 2),
        Transfer(Register.VOLTAGE, 3),
        Transfer(Register.WATCHDOG, 1),
    )
    torque_enable, proof = Register.TORQUE_ENABLE, Register.P_GAIN
    voltage, temperature = Register.VOLTAGE, Register.TEMPERATURE
    full_duty, most_p_gain = FULL_DUTY, 16383

    def __init__(self, wiring: Wiring, name: str) -> None:
        super().__init__(settings_of(wiring.robot, name), wiring.state)
        self.speed_unit_rad_s = protocol.VELOCITY_UNIT_RPM * math.tau / 60
        self._watchdog = min(math.floor(self.spec.timeout_s / protocol.WATCHDOG_UNIT_S + 1e-6), 127)
        self._watchdog = self._watchdog or int(self.spec.timeout_s > 0)
        self._is_alerting, self._summoned = False, 0

    def on_flags(self, status: int) -> None:
        if status & protocol.ALERT and not self._faulted:
            self._is_alerting = True
            self.on_fault(["a hardware error: heat, overload, its supply or its encoder"])

    def clearing(self) -> bytes:
        """Only a restart clears a hardware error. Its reply is kept off the shared line."""
        self.lost()
        quiet = protocol.sync_write(Register.REPLY_LEVEL, 1, bytes((self.id, 1)))
        return quiet + protocol.packet(self.id, Instruction.REBOOT)

    def untiming(self) -> bytes:
        return protocol.sync_write(Register.WATCHDOG, 1, bytes((self.id, 0)))

    def summons(self) -> Transfer:
        """It may have been told to answer only pings."""
        self._summoned += 1
        return super().summons() if self._summoned % TRIES else self._tell(Register.REPLY_LEVEL, 2)

    def next_request(self) -> Transfer | None:
        return self._ask(Register.HARDWARE_ERROR) if self._is_alerting else super().next_request()

    def _on_register(self, register: int, value: int) -> None:
        super()._on_register(register, value)
        if register == Register.HARDWARE_ERROR and self._is_alerting:
            self._is_alerting, self._latched = False, None
            names = [name for bit, name in protocol.HARDWARE_ERRORS.items() if value & bit]
            self.on_fault(names or ["a hardware error"])
        elif (register, value) == (Register.WATCHDOG, protocol.WATCHDOG_TRIPPED):
            self._state.facts.timeouts[self.name] += 1
            is_in_use = not self.waiting and self.hold is not Hold.INHERITED
            if is_in_use:  # it refuses goals now, and a group write does not show that
                self.begin("drive_off", "was stopped by its own watchdog")

    def _look(self) -> Generator[Transfer | None, None, Values]:
        found = yield from self._recall(*_FIXED, *_LIMITS, *_CUTOUTS, Register.HOMING_OFFSET)
        is_recent = has_later_features(self.spec.model, found[Register.FIRMWARE])
        self.reads_fast = is_recent and self.settings.options.fast_sync_read
        names = {model.number: name for name, model in MODELS.items()}
        is_emulated = found[Register.MODEL_INFORMATION] == protocol.EMULATOR_MARK
        yield from self._identify(found[Register.MODEL], names, is_emulated)
        self._use_cutouts(*(found[key] for key in _CUTOUTS))
        yield from self._use_limits(*(found[limit] for limit in _LIMITS))
        offset = (found[Register.HOMING_OFFSET] + (1 << 31)) % (1 << 32) - (1 << 31)
        self.first_tick = offset if abs(offset) <= _MOST_OFFSET else 0
        self.cap = min(self.cap, found[Register.PWM_LIMIT])  # it would refuse more
        return found | (yield from self._read(*_STORED, *(_SELF_STARTS if is_recent else ())))

    def _obeys_us(self, found: Values) -> bool:
        return bool(found[Register.MODE] == protocol.POSITION_MODE)

    def _configure(self, found: Values) -> Iterator[Transfer | None]:
        """A change of mode resets the gains, and a tripped watchdog locks the goals."""
        wanted = {Register.P_GAIN: self._p_gain} | dict.fromkeys(_ZEROS, 0)
        if self.hold is Hold.OFF:
            tamed = {key: found[key] & ~bit for key, bit in _SELF_STARTS.items() if key in found}
            yield from self._keep(_STORED | tamed, found)
            wanted[Register.GOAL_PWM] = 0
        found.update((yield from self._read(Register.WATCHDOG, *wanted)))
        if found[Register.WATCHDOG] == protocol.WATCHDOG_TRIPPED:
            yield from self._keep({Register.WATCHDOG: 0}, found)
        yield from self._keep(wanted | {Register.WATCHDOG: self._watchdog}, found)

"""One Feetech servo as the host knows it. It has no watchdog, and any goal switches it on."""

from collections.abc import Generator, Iterator
from typing import ClassVar

from reflexarc.firmware_bridge.driver import Wiring
from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.feetech.codec import FeetechCodec
from reflexarc.firmware_bridge.feetech.protocol import Register
from reflexarc.firmware_bridge.feetech.settings import MODELS, settings_of
from reflexarc.firmware_bridge.motors.motor import Hold, Values
from reflexarc.firmware_bridge.servos.servo import Dialect, Servo, Transfer
from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, TICKS

_FIXED = Register.FIRMWARE, Register.MODEL, Register.PHASE
_ENDED_BY_A_GOAL = 0x08 | 0x20  # overcurrent and overload, perhaps
_LIMITS = Register.MIN_POSITION, Register.MAX_POSITION
_CUTOUTS = Register.MAX_TEMPERATURE, Register.MIN_VOLTAGE, Register.MAX_VOLTAGE
_MOST_LASTING_DUTY = 780  # from 800, its overload protection lets go after two seconds


class FeetechServo(Servo):
    dialect: ClassVar[Dialect] = protocol
    codec = FeetechCodec
    state_block = Transfer(Register.POSITION, 6)
    slow_blocks = (
        Transfer(Register.TORQUE_ENABLE, 1),
        Transfer(Register.VOLTAGE, 2),
        Transfer(Register.TORQUE_ENABLE, 4),
    )
    torque_enable, proof = Register.TORQUE_ENABLE, Register.P_GAIN
    voltage, temperature = Register.VOLTAGE, Register.TEMPERATURE
    full_duty, most_p_gain = 1000, 254

    def __init__(self, wiring: Wiring, name: str) -> None:
        super().__init__(settings_of(wiring.robot, name), wiring.state)
        self._is_protecting = False
        if self.spec.joint.gripper:
            self.cap = min(self.cap, _MOST_LASTING_DUTY)

    def on_flags(self, status: int) -> None:
        self.was_missed |= not self._faulted
        self._is_protecting |= bool(status & _ENDED_BY_A_GOAL)
        self.on_fault(protocol.flag_names(status))

    def takes_goals(self) -> bool:
        """One would bring back a servo that has given up, or that may have while unheard."""
        self._is_protecting &= self._faulted
        return super().takes_goals() and not (self.was_missed or self._is_protecting)

    def clearing(self) -> bytes:
        """Nobody knows what ends a protection: a goal, here with no torque, or a switching off."""
        ticks = round(self._state.position[self.joint] / TICK_RAD) + MIDDLE
        goal = bytes((self.id,)) + protocol.unsigned(ticks, 15).to_bytes(2, "little") + bytes(6)
        off = protocol.sync_write(Register.TORQUE_ENABLE, 1, bytes((self.id, 0)))
        return protocol.sync_write(Register.GOAL_POSITION, 8, goal) + off

    def _on_register(self, register: int, value: int) -> None:
        super()._on_register(register, value)
        if register == Register.GOAL_POSITION and self.hold is Hold.INHERITED:
            self.found_goal = protocol.signed(value, 15)

    def _look(self) -> Generator[Transfer | None, None, Values]:
        found = yield from self._recall(*_FIXED, *_LIMITS, *_CUTOUTS)
        self.speed_unit_rad_s = TICK_RAD * (
            1 if found[Register.PHASE] & protocol.FINE_SPEED else 50
        )
        names = {model.number: name for name, model in MODELS.items()}
        is_emulated = found[Register.FIRMWARE] == protocol.EMULATOR_FIRMWARE
        yield from self._identify(found[Register.MODEL], names, is_emulated)
        self._use_cutouts(*(found[key] for key in _CUTOUTS))
        lowest, highest = (found[limit] for limit in _LIMITS)
        yield from self._use_limits(lowest, min(highest or TICKS, TICKS - 1))
        changing = Register.GOAL_POSITION, Register.LOCK, Register.TORQUE_LIMIT, *self._wanted()
        return found | (yield from self._read(*dict.fromkeys(changing)))

    def _wanted(self) -> dict[int, int]:
        zeros = Register.MODE, Register.I_GAIN, Register.ACCELERATION
        off = () if self._running else (Register.TORQUE_LIMIT,)
        return {Register.P_GAIN: self._p_gain} | dict.fromkeys((*zeros, *off), 0)

    def _obeys_us(self, found: Values) -> bool:
        return bool(found[Register.MODE] == 0)

    def _configure(self, found: Values) -> Iterator[Transfer | None]:
        yield from self._keep({Register.LOCK: 1}, found)  # first, or the rest would be stored
        one_turn = found[Register.PHASE] & ~protocol.COUNTS_TURNS  # some units come with that set
        phase = {Register.PHASE: one_turn} if self.hold is Hold.OFF else {}
        yield from self._keep(self._wanted() | phase, found)

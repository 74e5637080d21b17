"""One Feetech servo as the host knows it. It has no watchdog, and any goal switches it on."""

import math
import struct
from collections.abc import Generator, Iterator, Sequence
from typing import ClassVar

from reflexarc.firmware_bridge.driver import Wiring
from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.feetech.protocol import Register
from reflexarc.firmware_bridge.feetech.settings import MODELS, settings_of
from reflexarc.firmware_bridge.motor import Values
from reflexarc.firmware_bridge.servo import Dialect, Goal, Sample, Servo, Transfer
from reflexarc.firmware_bridge.servo_settings import MIDDLE, TICK_RAD, TICKS

_STATE = struct.Struct("<HHHBB").unpack
_GOAL = struct.Struct("<BHHHH").pack  # id, position, a time that it ignores, speed, ceiling
_FASTEST_TICKS_S = 5000  # beyond any model. Zero means "stop" or "full speed", by a setting
_FIXED = Register.FIRMWARE, Register.MODEL, Register.PHASE
_LIMITS = Register.MIN_POSITION, Register.MAX_POSITION


class FeetechServo(Servo):
    dialect: ClassVar[Dialect] = protocol
    state_block = Transfer(Register.POSITION, 8)
    slow_blocks = [Transfer(Register.TORQUE_ENABLE, size) for size in (1, 2, 4)]
    torque_enable, proof = Register.TORQUE_ENABLE, Register.P_GAIN
    full_duty, most_p_gain = 1000, 254

    def __init__(self, wiring: Wiring, name: str) -> None:
        super().__init__(settings_of(wiring.robot, name), wiring.state)
        self._speed_rad_s = TICK_RAD  # of one count
        self._damping = self.settings.damping

    def sample(self, status: int, data: bytes) -> Sample:
        ticks, speed, load, decivolts, celsius = _STATE(data)
        if status:
            self.on_fault(protocol.flag_names(status))
        ticks = (0x8000 - ticks if ticks >= 0x8000 else ticks) % TICKS  # some units count turns
        self.position = position = (ticks - MIDDLE) * TICK_RAD
        velocity = (0x8000 - speed if speed >= 0x8000 else speed) * self._speed_rad_s
        # The load is a duty, whose sign is unverified: it pulls towards the goal.
        duty_nm = math.copysign((load & 0x3FF) / self._duty_per_nm, self.goal_rad - position)
        return position, velocity, duty_nm - self._damping * velocity, celsius, decivolts / 10

    @classmethod
    def goal_packets(cls, goals: Sequence[Goal]) -> bytes:
        rows = b"".join(
            [_GOAL(i, ticks, 0, _FASTEST_TICKS_S, ceiling) for i, ticks, ceiling in goals]
        )
        return protocol.sync_write(Register.GOAL_POSITION, 8, rows)

    @classmethod
    def limp_packets(cls, ids: Sequence[int]) -> bytes:
        return protocol.sync_write(
            Register.TORQUE_LIMIT, 2, b"".join(bytes((i, 0, 0)) for i in ids)
        )

    @classmethod
    def enabling_packets(cls, goals: Sequence[Goal]) -> bytes:
        on = b"".join(bytes((servo_id, 1)) for servo_id, _, _ in goals)
        return cls.goal_packets(goals) + protocol.sync_write(Register.TORQUE_ENABLE, 1, on)

    def _on_register(self, register: int, value: int) -> None:
        if register == Register.GOAL_POSITION:  # of a servo that was found holding, too
            self.goal_rad = (protocol.signed(value, 15) - MIDDLE) * TICK_RAD
        super()._on_register(register, value)

    def _look(self) -> Generator[Transfer | None, None, Values]:
        found = yield from self._recall(*_FIXED, *_LIMITS)
        self._speed_rad_s = TICK_RAD * (1 if found[Register.PHASE] & protocol.FINE_SPEED else 50)
        names = {model.number: name for name, model in MODELS.items()}
        is_emulated = found[Register.FIRMWARE] == protocol.EMULATOR_FIRMWARE
        yield from self._identify(found[Register.MODEL], names, is_emulated)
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
        yield from self._keep(self._wanted(), found)

"""A line of Dynamixel servos' goals and states."""

from collections.abc import Sequence

import numpy as np

from reflexarc.firmware_bridge.dynamixel import protocol
from reflexarc.firmware_bridge.dynamixel.protocol import Register
from reflexarc.firmware_bridge.servos.codec import Chosen, ServoCodec
from reflexarc.firmware_bridge.servos.servo import ReplyLayout, Servo
from reflexarc.firmware_bridge.servos.settings import TICKS
from reflexarc.runtime.hal import Floats

_GOAL = int(Register.GOAL_POSITION)
_ANY_COUNT = -(1 << 31), 1 << 32  # the first, and how many there are


class DynamixelCodec(ServoCodec):
    def __init__(self, servos: Sequence[Servo], layout: ReplyLayout, state: Floats) -> None:
        super().__init__(servos, layout, state)
        self._duty, self._ticks_and_speed = self._view("<i2", 0)[0], self._view("<i4", 4, 2)[::-1]
        self._position_and_velocity = self._motion[:2]
        self._goals, self._ceilings = self._table(("at", "<i4")), self._table(("duty", "<u2"))
        self._goal_ticks = self._goals["at"]
        spans = [_ANY_COUNT if s.first_tick is None else (s.first_tick, TICKS) for s in servos]
        self._first_tick, self._span = np.array(spans, float).T.copy()
        self._ceilings_for: Chosen | None = None  # whom the next packet was made for
        self._ceiling_packet = b""

    def _decode(self) -> None:
        position = self._position
        self._position_and_velocity[...], self._torque[...] = self._ticks_and_speed, self._duty
        position -= self._first_tick  # it counts turns, until its torque is switched on
        np.remainder(position, self._span, position)
        position += self._first_tick

    def _set_ceilings(self, duty: Floats) -> None:
        self._ceilings["duty"], self._ceilings_for = duty, None

    def goal_packets(self, chosen: Chosen) -> bytes:
        """The goal comes first, or a raised ceiling would act on the old one."""
        if chosen != self._ceilings_for:
            rows = self._ceilings[chosen].tobytes()
            self._ceilings_for = chosen
            self._ceiling_packet = protocol.sync_write(Register.GOAL_PWM, 2, rows)
        self._goal_ticks[...] = np.floor(self._ticks, self._scratch)  # it may be negative
        return protocol.sync_write(_GOAL, 4, self._goals[chosen].tobytes()) + self._ceiling_packet

    def limp_packets(self, chosen: Sequence[int]) -> bytes:
        return protocol.sync_write(Register.GOAL_PWM, 2, self._rows(chosen, bytes(2)))

    def enabling_packets(self, chosen: list[int]) -> bytes:
        on = protocol.sync_write(Register.TORQUE_ENABLE, 1, self._rows(chosen, b"\x01"))
        return self.limp_packets(chosen) + on + self.goal_packets(chosen)

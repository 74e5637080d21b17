"""A line of Feetech servos' goals and states."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from reflexarc.firmware_bridge.feetech import protocol
from reflexarc.firmware_bridge.feetech.protocol import Register
from reflexarc.firmware_bridge.servos.codec import Chosen, ServoCodec
from reflexarc.firmware_bridge.servos.servo import ReplyLayout, Servo
from reflexarc.runtime.hal import Floats

_FASTEST_TICKS_S = 5000  # beyond any model. Zero means "stop" or "full speed", by a setting
_GOAL = int(Register.GOAL_POSITION)


@cache
def _meanings() -> Floats:
    """Of every word as a signed number, and then as the size of a duty."""
    words = np.arange(0x10000)
    signed = np.where(words >> 15, 0x8000 - words, words)
    return np.concatenate([signed, words & 0x3FF], dtype=float)


class FeetechCodec(ServoCodec):
    def __init__(self, servos: Sequence[Servo], layout: ReplyLayout, state: Floats) -> None:
        super().__init__(servos, layout, state)
        self._words, self._indices = self._view("<u2", 0, 3), np.zeros((3, len(servos)), np.intp)
        self._table_starts = self._indices + np.c_[[0, 0, 0x10000]]
        self._goals = self._table(*((name, "<u2") for name in ("at", "time", "speed", "ceiling")))
        self._goals["speed"], self._goal_ticks = _FASTEST_TICKS_S, self._goals["at"]

    def _decode(self) -> None:
        position, duty = self._position, self._torque
        np.add(self._words, self._table_starts, self._indices)
        _meanings().take(self._indices, out=self._motion, mode="clip")
        # The sign of the duty is unverified. It pulls towards the goal.
        np.subtract(self._ticks, position, self._scratch)
        np.copysign(duty, self._scratch, duty)

    def _set_ceilings(self, duty: Floats) -> None:
        self._goals["ceiling"] = duty

    def goal_packets(self, chosen: Chosen) -> bytes:
        self._goal_ticks[...] = self._ticks
        return protocol.sync_write(_GOAL, 8, self._goals[chosen].tobytes())

    def limp_packets(self, chosen: Sequence[int]) -> bytes:
        return protocol.sync_write(Register.TORQUE_LIMIT, 2, self._rows(chosen, bytes(2)))

    def enabling_packets(self, chosen: list[int]) -> bytes:
        on = protocol.sync_write(Register.TORQUE_ENABLE, 1, self._rows(chosen, b"\x01"))
        return self.goal_packets(chosen) + on

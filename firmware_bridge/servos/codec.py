"""A whole line's goals and states at once, in buffers that are made once. No I/O.

A servo's loop sets a PWM duty in proportion to its error, so it is a spring of one stiffness with
a ceiling. A command becomes a goal and a ceiling, which are in its RAM and take effect at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reflexarc.firmware_bridge.servos.servo import ReplyLayout, Servo
from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, TICKS
from reflexarc.runtime.hal import Floats

Chosen = slice | list[int]  # servos, by their place on the line


class ServoCodec:
    """Made again whenever something has been learnt about a servo."""

    def __init__(self, servos: Sequence[Servo], layout: ReplyLayout, state: Floats) -> None:
        self.layout, self._servos, self._state = layout, servos, state
        count, joints = len(servos), [servo.joint for servo in servos]
        self._stream = bytearray(layout.length)
        self._places = np.add.outer(np.arange(len(state)) * state.shape[1], joints)
        self._sample_places = self._places[[0, 1, 2, -1]]
        self._sample: Floats = np.zeros((4, count))
        self._motion, self._time = self._sample[:3], self._sample[3]
        self._position, self._velocity, self._torque = self._motion
        self._scratch: Floats = np.zeros(count)
        self._damping, self._duty_per_nm, self._stiffness, self._full_kp, self._cap = np.array(
            [(s.settings.damping, s.duty_per_nm, s.stiffness, s.full_kp, s.cap) for s in servos]
        ).T.copy()
        units = [(TICK_RAD, s.speed_unit_rad_s, 1 / s.duty_per_nm) for s in servos]
        self._scale = np.array(units).T.copy()
        # Arrays, since numpy takes twice as long over a plain number.
        self._per_rad = np.full(count, 1 / TICK_RAD)
        turns = np.array([servo.whole_turns * TICKS for servo in servos], float)
        self._middle = MIDDLE + turns
        self._lowest, self._highest = np.array([s.limits for s in servos]).T.copy() + turns
        self._command_places = self._places[[0, 2, 4]]
        self._command: Floats = np.zeros((3, count))
        self._target, self._effort = self._command[0], self._command[1:]
        self._same_effort = b""  # for which the next two hold
        self._bias: Floats = np.zeros(count)
        self.limp: list[int] = []
        self._ticks: Floats = np.array([servo.found_goal for servo in servos], float)

    # What a family fills in

    def _decode(self) -> None:
        """From the stream to `_motion`, as ticks, and counts of speed and duty."""
        raise NotImplementedError

    def _set_ceilings(self, duty: Floats) -> None:
        raise NotImplementedError

    def goal_packets(self, chosen: Chosen) -> bytes:
        raise NotImplementedError

    def limp_packets(self, chosen: Sequence[int]) -> bytes:
        """A ceiling of zero. It must switch nothing on."""
        raise NotImplementedError

    def enabling_packets(self, chosen: list[int]) -> bytes:
        raise NotImplementedError

    # States

    def take_all(self, stream: bytes, time_ns: float) -> None:
        self._stream[:] = stream
        self._decode_all(time_ns)
        self._state.put(self._sample_places, self._sample)

    def take(self, replies: dict[int, bytes], time_ns: float) -> None:
        """Each servo's data, by its place."""
        for place, data in replies.items():
            start = self.layout.start + place * self.layout.stride
            self._stream[start : start + len(data)] = data
        self._decode_all(time_ns)
        heard = list(replies)
        self._state.put(self._sample_places[:, heard], self._sample[:, heard])

    def _decode_all(self, time_ns: float) -> None:
        self._time.fill(time_ns)
        self._decode()
        self._position -= self._middle
        self._motion *= self._scale
        np.multiply(self._velocity, self._damping, self._scratch)  # its back-EMF
        self._torque -= self._scratch

    def _view(self, dtype: str, at: int, rows: int = 1) -> Any:
        """Of the stream: so many values in a row, from that place in each servo's data."""
        shape, strides = (rows, len(self._servos)), (np.dtype(dtype).itemsize, self.layout.stride)
        return np.ndarray(shape, dtype, self._stream, self.layout.start + at, strides)

    # Commands

    def aim(self, command: Floats) -> None:
        """`command` has a row for each of `JointCommand.FIELDS`. It also sets `limp`."""
        command.take(self._command_places, out=self._command, mode="clip")
        if self._effort.tobytes() != self._same_effort:
            self._update_ceilings()
        ticks = np.multiply(self._target, self._per_rad, self._ticks)
        ticks += self._bias
        np.maximum(ticks, self._lowest, out=ticks)  # a Dynamixel would refuse a goal beyond these
        np.minimum(ticks, self._highest, out=ticks)

    def aim_at_rest(self) -> None:
        """Where each one is, with a ceiling of zero."""
        command = np.zeros((5, self._state.shape[1]))
        command[0] = np.nan_to_num(self._state[0])
        self.aim(command)

    def _update_ceilings(self) -> None:
        """A weaker spring than a servo's own is that spring's present torque, as a ceiling."""
        kp, torque = self._effort
        is_weak = (kp < self._full_kp) | (kp == 0)
        error = self._target - self._state.take(self._places[0])
        asked = np.nan_to_num(np.abs(kp * error + torque)) * self._duty_per_nm
        self._set_ceilings(np.where(is_weak, np.minimum(asked, self._cap), self._cap))
        self._bias[:] = torque / self._stiffness / TICK_RAD + self._middle + 0.5
        self.limp = np.flatnonzero(kp == 0).tolist()
        self._same_effort = b"" if (is_weak & (kp > 0)).any() else self._effort.tobytes()

    def _rows(self, chosen: Sequence[int], data: bytes) -> bytes:
        return b"".join(bytes((self._servos[place].id,)) + data for place in chosen)

    def _table(self, *fields: tuple[str, str]) -> Any:
        """The rows of a group write: each servo's id, and these."""
        table = np.zeros(len(self._servos), [("id", "u1"), *fields])
        table["id"] = [servo.id for servo in self._servos]
        return table

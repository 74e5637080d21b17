"""A whole bus's commands and feedback at once, in buffers that are made once. No I/O.

`protocol` does the same for one frame, and the tests hold the two together.
"""

import math
from collections.abc import Sequence

import numpy as np

from reflexarc.firmware_bridge.robstride import protocol
from reflexarc.firmware_bridge.robstride.protocol import TOP_CODE
from reflexarc.firmware_bridge.robstride.settings import Settings
from reflexarc.firmware_bridge.transports.can_frame import CAN_FRAME, EXTENDED
from reflexarc.runtime.hal import Floats

_DATA_AT, _TORQUE_AT = 8, 1  # in a `struct can_frame` on a little-endian computer


def _places(motors: Sequence[Settings], rows: int, joint_count: int) -> np.ndarray:
    """For each motor, where its values are in an array that has a row for each field."""
    return np.add.outer([motor.spec.index for motor in motors], np.arange(rows) * joint_count)


class CommandEncoder:
    """`frames` are views of one buffer, which `encode` fills."""

    def __init__(self, motors: Sequence[Settings], joint_count: int) -> None:
        size, count = CAN_FRAME.size, len(motors)
        limp = (protocol.impedance(motor.spec.id, motor.ranges, 0, 0, 0, 0, 0) for motor in motors)
        buffer = bytearray().join(CAN_FRAME.pack(EXTENDED | i, 8, data) for i, data in limp)
        self.frames = [memoryview(buffer)[i * size : (i + 1) * size] for i in range(count)]
        self._data = np.ndarray((count, 4), ">u2", buffer, _DATA_AT, (size, 2))
        self._torque = np.ndarray(count, "<u2", buffer, _TORQUE_AT, size)
        self._places = _places(motors, 5, joint_count)
        ranges = [(m.ranges, m.gain_factor or 1) for m in motors]
        spans = [
            (2 * r.position_rad, 2 * r.velocity_rad_s, r.kp * gain, r.kd * gain, 2 * r.torque_nm)
            for r, gain in ranges
        ]
        self._scale = TOP_CODE / np.array(spans)
        self._zero = np.tile(np.array([1, 1, 0, 0, 1]) * TOP_CODE / 2, (count, 1))
        self._codes, self._least = np.zeros((2, count, 5))
        self._most = self._least + TOP_CODE
        self._data_codes, self._torque_codes = self._codes[:, :4], self._codes[:, 4]

    def encode(self, command: Floats) -> None:
        """`command` has a row for each of `JointCommand.FIELDS`, and is finite."""
        codes = self._codes
        command.take(self._places, out=codes, mode="clip")
        codes *= self._scale
        codes += self._zero
        np.maximum(codes, self._least, out=codes)
        np.minimum(codes, self._most, out=codes)
        self._data[...] = self._data_codes
        self._torque[...] = self._torque_codes


class FeedbackDecoder:
    """`take` keeps a motor's newest data, and `decode` writes them all to the state's rows."""

    def __init__(self, motors: Sequence[Settings], state: Floats) -> None:
        count = len(motors)
        self._motors, self._state = motors, state
        self._buffer = bytearray(8 * count)
        self._codes = np.ndarray((count, 4), ">u2", self._buffer)
        self._places = _places(motors, 4, state.shape[1])
        limits = np.array([motor.ranges[:3] for motor in motors])
        self._scale = np.column_stack([2 * limits / TOP_CODE, np.full(count, 0.1)])
        self._offset = np.full((count, 4), np.nan)  # until a motor has been heard
        self._values = self._offset.copy()
        self._needs_care = [True] * count
        self._position = [math.nan] * count
        self._is_new = False

    def take(self, index: int, data: bytes) -> None:
        self._buffer[8 * index : 8 * index + 8] = data
        self._is_new = True
        if self._needs_care[index] or data[6] >= 0x80:
            self._set_offsets(index, data)

    def _set_offsets(self, index: int, data: bytes) -> None:
        """For a first reply, a position that wraps, and a temperature below zero."""
        motor, is_cold = self._motors[index], data[6] >= 0x80
        turns_rad = 0.0
        if motor.spec.continuous:
            wrapped = protocol.parse_feedback(0, data, motor.ranges).position
            if math.isfinite(last := self._position[index]):
                turns_rad = round((last - wrapped) / protocol.WRAP_RAD) * protocol.WRAP_RAD
            self._position[index] = wrapped + turns_rad
        position, velocity, torque = motor.ranges[:3]
        self._offset[index] = turns_rad - position, -velocity, -torque, -6553.6 if is_cold else 0
        self._needs_care[index] = motor.spec.continuous or is_cold

    def decode(self) -> None:
        if self._is_new:
            self._is_new, values = False, self._values
            values[...] = self._codes
            values *= self._scale
            values += self._offset
            self._state.put(self._places, values)

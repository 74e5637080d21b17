"""Codes the frames of all RobStride motors on a bus at once."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from reflexarc.firmware_bridge.motors.can_motor import Batch, Frames
from reflexarc.firmware_bridge.robstride.codec import CommandEncoder, FeedbackDecoder
from reflexarc.runtime.hal import Floats

if TYPE_CHECKING:
    from reflexarc.firmware_bridge.robstride.motor import RobstrideMotor


class RobstrideBatch(Batch):
    def __init__(self, motors: Sequence["RobstrideMotor"], state: Floats) -> None:
        settings = [motor.settings for motor in motors]
        self._decoder = FeedbackDecoder(settings, state)
        self._commands = CommandEncoder(settings, state.shape[1])
        self._for_stop = CommandEncoder(settings, state.shape[1])
        self._stop_frames: list[Frames] = [(frame,) for frame in self._for_stop.frames]
        self._encoded = b""
        for i, motor in enumerate(motors):
            motor.command, motor.keep = (self._commands.frames[i],), partial(self._decoder.take, i)

    def encode(self, command: Floats) -> None:
        if (values := command.tobytes()) != self._encoded:  # between steps it seldom changes
            self._commands.encode(command)
            self._encoded = values

    def encode_stop(self, command: Floats) -> list[Frames]:
        self._for_stop.encode(command)
        return self._stop_frames

    def decode(self) -> None:
        self._decoder.decode()

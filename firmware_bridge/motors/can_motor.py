"""A motor on a CAN bus: frames come in, and those to send come out. No method does I/O."""

import math
from collections.abc import Collection, Sequence
from typing import ClassVar

from reflexarc.firmware_bridge.driver import DriverContext
from reflexarc.firmware_bridge.motors.motor import Control, Motor
from reflexarc.firmware_bridge.motors.spec import MotorSpec
from reflexarc.firmware_bridge.transports.can_frame import Packed, frame_time_ns
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.hal import Floats

Frames = Sequence[Packed]
_COULD_REBOOT_NS = 100 * NS_PER_MS
_ABSURD = 1e9


class Batch:
    """The motors of one family on one bus. A family can replace this to code them all at once."""

    def __init__(self, motors: Sequence["CanMotor"], state: Floats) -> None:
        self._motors = motors

    def encode(self, command: Floats) -> None:
        """Set each motor's `command`."""
        for motor, frames in zip(self._motors, self.encode_stop(command), strict=True):
            motor.command = frames

    def encode_stop(self, command: Floats) -> list[Frames]:
        columns = command.T.tolist()
        return [motor.encode(*columns[motor.joint]) for motor in self._motors]

    def decode(self) -> None:
        """Write to the state whatever the motors have not."""


class CanMotor(Motor[bytes]):
    """Identifiers carry the flags of `struct can_frame`."""

    batch: ClassVar[type[Batch]] = Batch
    tolerates_fd: ClassVar[bool] = False
    answers_commands: ClassVar[bool] = True  # if not, it has a poll that changes nothing
    # Its reply would collide with a second frame to it, so it is sent one at a time.
    replies_on_own_id: ClassVar[bool] = False
    # Wire time, for one tick's command, its poll, and the replies.
    command_ns: int
    poll_ns: int
    reply_ns: int

    def __init__(self, context: DriverContext, spec: MotorSpec, lost_turn_rad: float) -> None:
        super().__init__(spec, context.state, lost_turn_rad)
        self.command: Frames = ()  # the last that was encoded
        self.neighbours: list[CanMotor] = []
        self.asked_ns = -math.inf  # a reply was sampled no earlier than its request arrived
        self.overdue_ns: float | None = None  # the same, for an earlier request that is still open
        self.answered, self.unanswered = False, 0
        self._unanswered_since_ns = math.inf
        self._replied_to_ns = -math.inf  # `asked_ns`, as it was at the last reply
        self._unwrapped_rad = math.nan
        self._fd = spec.bus.data_bitrate is not None
        if self._fd and not self.tolerates_fd:
            why = f"a {spec.device} cannot share a bus with CAN FD. Put it on one with no"
            raise spec.refusal("bus", f"{why} `data_bitrate`.")

    # What a family fills in

    def identifiers(self) -> Collection[int]:
        """Of the frames to it and from it."""
        raise NotImplementedError

    def is_addressed_by(self, can_id: int) -> bool:
        """Whether the device would act on such a frame."""
        raise NotImplementedError

    def listens_to(self, can_id: int) -> bool:
        """Whether such a frame may be worth a `receive`. The answer must never change."""
        raise NotImplementedError

    def receive(self, can_id: int, data: bytes, lag_ns: float) -> bool | None:
        """Returns true for the reply to `timed_read`."""
        raise NotImplementedError

    def encode(
        self, position: float, velocity: float, kp: float, kd: float, torque: float
    ) -> Frames:
        raise NotImplementedError

    def poll(self, is_retry: bool) -> Frames:
        """What gets its state, and leaves its torque as `hold` says it should be."""
        raise NotImplementedError

    def enabling(self) -> Frames:
        """What switches it on with no torque, whatever it was last told."""
        raise NotImplementedError

    def disabling(self) -> Frames:
        raise NotImplementedError

    def clearing(self) -> Frames:
        return ()

    def disabling_timeout(self) -> Frames:
        """What switches its timeout off, for a hold that is to outlast the runtime."""
        return ()

    def slow_read(self) -> Frames:
        """For what changes slowly. Sent now and then."""
        return ()

    def timed_read(self) -> Frames:
        """A request whose reply says what it answers, with which the bus's lag is measured."""
        return ()

    def follow_up(self) -> Frames:
        """With `replies_on_own_id`: what is to go as soon as the last frame has been answered."""
        return ()

    # Common to all

    def owes_reply(self, since_ns: float) -> bool:
        return self.asked_ns > max(self._replied_to_ns, since_ns)

    def stop_frames(self, stop: Frames, keep_holding: bool) -> tuple[Frames, Frames]:
        if self.control is Control.UNKNOWN:
            return (), ()
        if self.control is Control.OFF or not self._state.enabled[self.joint]:
            return (), self.disabling()
        return stop, (*self.disabling_timeout(), *stop) if keep_holding else self.disabling()

    def expect_reply(self, last_may_come: bool = False) -> None:
        """Replies have no number. If the last is still to come, the next is taken to be that."""
        self.overdue_ns = self.asked_ns if last_may_come and not self.answered else None
        if not self.answered and -math.inf < self.asked_ns < self._unanswered_since_ns:
            self._unanswered_since_ns = self.asked_ns
        if not self.answered:  # this one, and the one before
            self.unanswered = max(self.unanswered, 1) + 1
            self._state.unanswered[self.joint] = self.unanswered
        self.answered = False

    def _date_sample(self, lag_ns: float) -> None:
        if self.asked_ns - self._unanswered_since_ns > _COULD_REBOOT_NS:
            self._was_away = True
        asked_ns, self.answered = self.overdue_ns or self.asked_ns, self.overdue_ns is None
        self._unanswered_since_ns, self.overdue_ns, self._replied_to_ns = math.inf, None, asked_ns
        self._state.time_ns[self.joint] = asked_ns - lag_ns
        if self.unanswered:
            self.unanswered = self._state.unanswered[self.joint] = 0

    def _store_floats(self, *values: float) -> None:
        """As the first rows of its state. What no motor could measure becomes NaN, for a guard."""
        sane = [value if abs(value) < _ABSURD else math.nan for value in values]
        self._state.joints[: len(values), self.joint] = sane

    def _unwrap(self, position: float, wrap_rad: float) -> float:
        """Only a wheel gets as far as the wrap."""
        if self.spec.continuous:
            if math.isfinite(last := self._unwrapped_rad):
                position += round((last - position) / wrap_rad) * wrap_rad
            self._unwrapped_rad = position
        return position

    def _on_foreign_command(self) -> None:
        self.latch("foreign_command", "was commanded by another program. End that, then `clear`.")

    def _wire_ns(self, data_bytes: int, extended: bool = False) -> int:
        return frame_time_ns(
            data_bytes, extended, self.spec.bus.bitrate, self.spec.bus.data_bitrate
        )

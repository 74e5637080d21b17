"""The torque that a drive makes of a command."""

from collections.abc import Iterable
from typing import TypeVar

from reflexarc.runtime.hal import Floats

Value = TypeVar("Value", float, Floats)  # one joint's, or all of theirs


def asked_torque(command: Iterable[Value], position: Value, velocity: Value) -> Value:
    """`command` has a value, or a row, for each of `JointCommand.FIELDS`."""
    target, target_velocity, kp, kd, feed_forward = command
    return kp * (target - position) + kd * (target_velocity - velocity) + feed_forward

"""Samples that arrive on time and are still not to be believed: jumps, and frozen values."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from reflexarc.runtime import hal
from reflexarc.runtime.clock import NS_PER_S, to_ns
from reflexarc.runtime.core.guards.fault_timer import FaultTimer
from reflexarc.runtime.core.guards.samples import Guard
from reflexarc.runtime.core.range_check import RangeCheck
from reflexarc.runtime.core.timeouts import STALL_NS
from reflexarc.runtime.core.torque import asked_torque
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import JointCommand, Problem, RobotState
from reflexarc.runtime.statistics import Tally

_JOINT_SLACK_RAD = 0.1
_UNSEEN_SPEED = 0.25  # of its limit: how much faster a joint may go between samples than at them
_IMU_SLACK_RAD = 0.3
_GLITCHING_S = 0.25
_GYRO_BIAS_RAD_S = 0.05
_UNSEEN_TURN_RAD = 0.15
_UNSEEN_TORQUE = 0.1  # of its limit


class JointJumps:
    """A position that its velocity cannot explain is replaced by the last good sample, once."""

    def __init__(self, robot: Robot, state: RobotState, period_ns: int, tally: Tally) -> None:
        self._names, self._state, self._tally = list(robot.joints), state, tally
        speeds = np.array([joint.max_velocity_rad_s for joint in robot.joints.values()])
        self._unseen_speed, self._period_s = _UNSEEN_SPEED * speeds, period_ns / NS_PER_S
        self._slack = _JOINT_SLACK_RAD * each_joints(robot, "scale")
        self._good = state.joints.copy()
        self._good_position, self._moved = self._good[0], np.zeros(len(speeds))
        surely_possible = self._slack + self._unseen_speed * self._period_s
        self._range = RangeCheck(self._moved, -surely_possible, surely_possible)
        self._doubted: dict[int, float] = {}  # each rejected sample's time

    def doubted(self) -> list[bool]:
        """For each joint, whether its last sample was rejected."""
        return [i in self._doubted for i in range(len(self._names))]

    def accept(self) -> None:
        """Also while no torque is on: then turns are found, and hands move the joints."""
        self._good[...] = self._state.joints
        self._doubted = {}

    def __call__(self, now_ns: int) -> Problem | None:
        np.subtract(self._state.position, self._good_position, self._moved)
        if self._range.holds():
            self.accept()
            return None
        doubted = self._reject_jumps()
        self._good[...] = self._state.joints
        # A fast bus can read one sample several times.
        twice = [i for i, time_ns in doubted.items() if self._doubted.get(i, time_ns) != time_ns]
        self._doubted = doubted
        if not twice:
            return None
        name, moved = self._names[min(twice)], abs(self._moved[min(twice)])
        return Problem("jump", name, f"{name} jumped by {moved:.2f} rad, faster than it can move")

    def _reject_jumps(self) -> dict[int, float]:
        state, good, doubted = self._state, self._good, {}
        for _, i in self._range.outside():
            speed = max(abs(state.velocity[i]), abs(good[1, i]))
            elapsed_s = (state.time_ns[i] - good[-1, i]) / NS_PER_S
            unseen = self._unseen_speed[i] * max(elapsed_s, self._period_s)
            # Replies have no number, so the last good one may have been held up by a stall.
            explained = speed * (elapsed_s + STALL_NS / NS_PER_S)
            if abs(self._moved[i]) > self._slack[i] + unseen + explained:
                doubted[i] = state.time_ns[i]
                state.joints[:, i] = good[:, i]
                if doubted[i] != self._doubted.get(i):
                    self._tally.add("rejected_samples", self._names[i])
        return doubted


class ImuJumps:
    """The same for an orientation that the gyro cannot explain."""

    def __init__(self, name: str, state: RobotState, tally: Tally) -> None:
        self._name, self._state, self._tally = name, state, tally
        self.accept()

    def accept(self) -> None:
        self._good = self._state.sensors[self._name].tolist()
        self._good_ns = self._state.sensor_time_ns[self._name]
        self._doubted_ns: float | None = None

    def doubted(self) -> list[bool]:
        return [self._doubted_ns is not None]

    def __call__(self, now_ns: int) -> Problem | None:
        name, state, good = self._name, self._state, self._good
        values = state.sensors[name].tolist()
        alignment = abs(sum(map(operator.mul, values[hal.ORIENTATION], good)))
        turned = 2 * math.acos(min(alignment, 1.0))
        if not (turned > _IMU_SLACK_RAD and turned > _IMU_SLACK_RAD + self._gyro_rad(values)):
            self.accept()  # NaN too: that is another guard's to name
            return None
        earlier_ns, self._doubted_ns = self._doubted_ns, state.sensor_time_ns[name]
        state.sensors[name][:], state.sensor_time_ns[name] = good, self._good_ns
        if earlier_ns == self._doubted_ns:  # the same sample, read again
            return None
        self._tally.add("rejected_samples", name)
        if earlier_ns is None:
            return None
        return Problem("jump", name, f"{name} turned {turned:.2f} rad without its gyro seeing it")

    def _gyro_rad(self, values: list[float]) -> float:
        speed = max(math.hypot(*sample[hal.ANGULAR_VELOCITY]) for sample in (values, self._good))
        return speed * (self._state.sensor_time_ns[self._name] - self._good_ns) / NS_PER_S


def repeated_jumps(names: list[str], filters: Sequence[JointJumps | ImuJumps]) -> Guard:
    """Glitches with a good sample between each two."""
    timer = FaultTimer(len(names), _GLITCHING_S)

    def check(now_ns: int) -> Problem | None:
        doubted = np.array([doubt for jumps in filters for doubt in jumps.doubted()])
        if (i := timer.exhausted_by(doubted, now_ns)) is None:
            return None
        return Problem("jump", names[i], f"{names[i]} keeps giving readings that cannot be true")

    return check


def frozen_imu(name: str, state: RobotState, limit_s: float) -> Guard:
    """A real IMU's noise never repeats for long, and its orientation follows its gyro."""
    last: list[float] = []
    changed_ns = last_ns = 0
    unseen_rad = 0.0

    def check(now_ns: int) -> Problem | None:
        nonlocal last, changed_ns, last_ns, unseen_rad
        values = state.sensors[name].tolist()
        if values != last:
            changed_ns = now_ns
        if values[hal.ORIENTATION] == last[hal.ORIENTATION]:
            speed = math.hypot(*values[hal.ANGULAR_VELOCITY])
            unseen_rad += max(speed - _GYRO_BIAS_RAD_S, 0) * (now_ns - last_ns) / NS_PER_S
        else:
            unseen_rad = 0.0
        repeats_ns, last, last_ns = now_ns - changed_ns, values, now_ns
        # While all of it repeats, the gyro is no witness: then only the time counts.
        if repeats_ns > to_ns(limit_s) or (unseen_rad > _UNSEEN_TURN_RAD and not repeats_ns):
            return _frozen(name)
        return None

    return check


def frozen_joints(robot: Robot, state: RobotState, standing: JointCommand) -> Guard:
    """A joint at rest may repeat itself, but not once the torque asked of it has changed. A
    gripper that is stalled at all its force may do even that.
    """
    names, limit_ns = list(robot.joints), to_ns(robot.safety.max_frozen_s)
    enough = _UNSEEN_TORQUE * np.array([joint.max_torque_nm for joint in robot.joints.values()])
    enough[[joint.gripper for joint in robot.joints.values()]] = np.inf
    last = np.full((3, len(names)), np.nan)
    asked_then = np.zeros(len(names))
    ignoring_since_ns = np.full(len(names), np.inf)

    def check(now_ns: int) -> Problem | None:
        changed = (state.joints[:3] != last).any(axis=0) | (state.enabled == 0)
        asked = asked_torque(standing.values, state.position, state.velocity)
        asked = np.maximum(np.minimum(asked, state.drive_limit_nm), -state.drive_limit_nm)
        np.copyto(last, state.joints[:3])
        np.copyto(asked_then, asked, where=changed)
        np.copyto(ignoring_since_ns, np.inf, where=changed)
        ignoring = np.abs(asked - asked_then) > enough
        np.minimum(ignoring_since_ns, now_ns, out=ignoring_since_ns, where=ignoring)
        first = ignoring_since_ns.argmin()
        return _frozen(names[first]) if now_ns - ignoring_since_ns[first] > limit_ns else None

    return check


def _frozen(name: str) -> Problem:
    return Problem("frozen", name, f"{name} still answers, but its reading is frozen")

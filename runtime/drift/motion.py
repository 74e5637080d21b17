"""From ticks to samples: how each joint moved in a policy step, and the torque asked for that."""

from typing import NamedTuple

import numpy as np

from reflexarc.runtime import hal
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S
from reflexarc.runtime.hal import Floats

SHIFT_MS = 10.0  # the delay whose effect `Samples.if_late` is
_SHORTEST_STEP_S = 0.015  # over less, a change of velocity is mostly the encoder's noise
_SLIDING_RAD_S = 0.1
_KEPT_S = 0.3  # of the last batch, since samples are older than their ticks
_WITHIN = np.linspace(0.05, 0.95, 10)[:, None, None]


class Row(NamedTuple):
    """A tick in which the policy had the robot."""

    sent_ns: float
    stepped: bool
    joints: Floats  # as in `RobotState`
    applied: Floats  # as in `JointCommand`
    imu: Floats  # empty if there is none
    command: Floats  # the policy's, such as a velocity


class Samples(NamedTuple):
    """A row for each step, and but for `motion` and `command` a column for each joint."""

    motion: Floats  # of the whole robot
    torque: Floats  # the mean that was asked for
    sliding: Floats  # the mean sign of the velocity
    if_late: Floats  # how much less torque there would have been with a late command
    command: Floats


def motion_size(joints: int, has_imu: bool) -> int:
    return 4 * joints + 12 * has_imu


def step_s(rate_hz: float) -> float:
    return float(np.ceil(_SHORTEST_STEP_S * rate_hz - 1e-9) / rate_hz)


class Sampler:
    """Give it rows without a break, and `take` about once a second."""

    def __init__(self, rate_hz: float) -> None:
        self._step_s, self._every = step_s(rate_hz), round(step_s(rate_hz) * rate_hz)
        self._rows: list[Row] = []
        self._steps = self._fresh = 0

    def add(self, row: Row) -> None:
        self._steps += row.stepped
        self._rows.append(row._replace(stepped=row.stepped and self._steps % self._every == 0))
        self._fresh += self._rows[-1].stepped

    def interrupt(self) -> None:
        self._rows, self._fresh = [], 0

    @property
    def has_a_second(self) -> bool:
        return self._fresh * self._step_s >= 1 - 1e-6

    def take(self) -> tuple[Samples, Floats]:
        """Also each joint's delay in each step, in ms from its sample to the command."""
        rows, fresh, self._fresh = self._rows, self._fresh, 0
        keep_ns = rows[-1].sent_ns - (_KEPT_S + self._step_s) * NS_PER_S
        self._rows = [row for row in rows if row.sent_ns >= keep_ns]
        steps = [row for row in rows if row.stepped][-fresh - 1 :]
        ages_ms = np.array([row.sent_ns - row.joints[-1] for row in steps[-fresh:]]) / NS_PER_MS
        with np.errstate(all="ignore"):  # a step without a new sample is dropped
            return _samples(rows, steps, self._step_s), ages_ms


def _samples(rows: list[Row], steps: list[Row], usual_s: float) -> Samples:
    joints, zero_ns = np.array([row.joints for row in steps]), rows[0].sent_ns
    position, velocity, time_s = joints[:, 0], joints[:, 1], (joints[:, -1] - zero_ns) / NS_PER_S
    span_s, before, after = np.diff(time_s, axis=0), velocity[:-1], velocity[1:]
    # Between two samples, the joint is taken to follow the cubic that fits both.
    mean_velocity = np.diff(position, axis=0) / span_s
    mean_position = _middle(position) + (before - after) * span_s / 12
    u = _WITHIN
    passing = (1 - u) * ((1 - 3 * u) * before + 6 * u * mean_velocity) + u * (3 * u - 2) * after
    sliding = np.tanh(passing / _SLIDING_RAD_S).mean(axis=0)

    sent_s = (np.array([row.sent_ns for row in rows]) - zero_ns) / NS_PER_S
    applied = np.array([row.applied for row in rows])
    torque, late = (
        _mean_torque(sent_s + shift_s, applied, time_s, mean_position, mean_velocity)
        for shift_s in (0, SHIFT_MS / 1000)
    )
    body = _body(np.array([row.imu for row in steps]), usual_s)
    motion = np.hstack([mean_position, mean_velocity, (after - before) / span_s, sliding, body])
    is_sound = ((span_s > usual_s / 2) & (span_s < 1.5 * usual_s)).all(axis=1)
    is_sound &= (time_s[:-1] > SHIFT_MS / 1000).all(axis=1)
    is_sound &= np.isfinite(motion).all(axis=1) & np.isfinite(torque + late).all(axis=1)
    command = np.array([row.command for row in steps[1:]])
    return Samples(*(part[is_sound] for part in (motion, torque, sliding, torque - late, command)))


def _middle(values: Floats) -> Floats:
    return (values[:-1] + values[1:]) / 2


def _mean_torque(
    sent_s: Floats, applied: Floats, time_s: Floats, position: Floats, velocity: Floats
) -> Floats:
    """Each command stands until the next. Measured torque is not used: many servos have none."""
    target, target_velocity, kp, kd, forward = applied.transpose(1, 0, 2)
    edges_s = np.append(sent_s, sent_s[-1] + 1)
    means = []
    for term in (kp * target + kd * target_velocity + forward, kp, kd):
        sums = np.vstack([0 * term[0], np.cumsum(term * np.diff(edges_s)[:, None], axis=0)])
        until = [np.interp(at, edges_s, each) for at, each in zip(time_s.T, sums.T, strict=True)]
        means.append(np.diff(until).T / np.diff(time_s, axis=0))
    torque: Floats = means[0] - means[1] * position - means[2] * velocity
    return torque


def _body(imu: Floats, step_s: float) -> Floats:
    if not imu.size:
        return imu[1:]
    w, x, y, z = imu[:-1, hal.ORIENTATION].T
    up = np.column_stack([x * z - w * y, y * z + w * x, x * x + y * y])
    turning, felt = imu[:, hal.ANGULAR_VELOCITY], np.nan_to_num(imu[:, hal.ACCELERATION])
    return np.hstack([up, np.diff(turning, axis=0) / step_s, _middle(turning), _middle(felt)])

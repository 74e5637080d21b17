"""A robot's shafts and IMUs as they read before any calibration, followed across the wrap."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from reflexarc.firmware_bridge.backend import DeviceBackend
from reflexarc.firmware_bridge.families import FAMILIES
from reflexarc.firmware_bridge.servos.servo import Servo
from reflexarc.robot.calibration.poller import Poller, refuse_torque
from reflexarc.runtime import hal, plugins, rotations
from reflexarc.runtime.clock import Clock, to_ns
from reflexarc.runtime.errors import DeviceError
from reflexarc.runtime.files.robot import Joint, Robot
from reflexarc.runtime.hal import DriveOrder, Floats, RobotState
from reflexarc.runtime.statistics import Tally

_PERIOD_NS = to_ns(0.02)
_SILENT_NS = to_ns(0.12)  # long enough to have restarted
_LONG_GONE_NS = to_ns(2)
_STEADY_TICKS = 12
_STARTUP_NS = to_ns(5)
_EMPTY_RANGE = [1e-3 / math.pi] * 2


def is_servo(joint: Joint) -> bool:
    """Its encoder covers one turn, and wraps."""
    return issubclass(plugins.find("reflexarc.drivers", joint.family, FAMILIES, "device"), Servo)


def _as_bare_motors(robot: Robot) -> Robot:
    """Where the travel lies is what is being measured, so no driver may judge by it. With a wake
    range that no reading fits, the size of a lost turn stays on record.
    """
    bare = {
        "sign": 1,
        "offset_rad": 0.0,
        "range_rad": [-0.01, 0.01],
        "wake_range_rad": _EMPTY_RANGE,
    }
    joints = {
        name: joint if joint.continuous else joint.model_copy(update=bare)
        for name, joint in robot.at_motors().joints.items()
    }
    return replace(robot, joints=joints, couplings={})


class Readings:
    """Open `backend`, then tick. A shaft's angle is in joint units: the gear is divided out."""

    def __init__(self, robot: Robot, clock: Clock) -> None:
        bare = _as_bare_motors(robot)
        self.backend = DeviceBackend(bare, RobotState(bare), clock, Tally())
        self._robot, self._clock, self._motors = robot, clock, self.backend.motors
        self._poller = Poller(self.backend, clock, _PERIOD_NS)
        self._places = {name: place for place, name in enumerate(robot.joints)}
        joints = robot.joints.values()
        self._gears = np.array([joint.gear for joint in joints])
        self._wraps = np.array([bool(joint.device) and is_servo(joint) for joint in joints])
        self._angles, self._turns = np.full(len(joints), np.nan), np.zeros(len(joints))
        self._recent: deque[Floats] = deque(maxlen=_STEADY_TICKS)
        self._ups = {name: deque[Floats](maxlen=_STEADY_TICKS) for name in robot.sensors_of("imu")}
        self._fell_silent: dict[str, tuple[int, float]] = {}  # when, and at which angle
        self.dropouts = dict.fromkeys(
            robot.joints, 0
        )  # how often each may have lost count of turns

    def wait_for(self, names: Collection[str], release: bool = False) -> None:
        """Until these answer, with every motor off. `release` switches off those found on."""
        end_ns = self._clock.now_ns() + _STARTUP_NS
        while self._clock.now_ns() < end_ns:
            self._read()
            if self._motors.enabled.any():
                if not release:
                    break
                self.backend.switch(DriveOrder.DISABLE)
            elif all(map(self._is_ready, names)) and len(self._recent) == _STEADY_TICKS:
                return
        self.tick()
        if silent := [name for name in names if not self.is_heard(name)]:
            raise DeviceError(
                f"no answer from {', '.join(silent)}. {self.problem(silent[0]) or ''}".rstrip()
                + " `reflexarc scan` shows what is on the buses, and --only takes the others."
            )

    def _is_ready(self, name: str) -> bool:
        return self.is_heard(name) and not self.problem(name)

    def problem(self, name: str) -> str | None:
        motors, place = self._motors, self._places.get(name)
        problem = motors.sensor_problems.get(name) if place is None else motors.problems[place]
        return problem.message if problem else None

    def tick(self) -> None:
        self._read()
        refuse_torque(self._robot, self._motors, "add --release")

    def _read(self) -> None:
        self._poller.tick()
        angles = self._motors.position + self._turns
        turns = np.nan_to_num(np.round((self._angles - angles) / math.tau))
        jumps = np.where(self._wraps, turns * math.tau, 0)
        self._turns += jumps
        self._angles = np.where(np.isfinite(angles), angles + jumps, self._angles)
        self._recent.append(self._angles / self._gears)
        for name, ups in self._ups.items():
            ups.append(-np.array(rotations.gravity(self._motors.sensors[name][:4].tolist())))
        for name in self.dropouts:
            self._note_silence(name)

    def _note_silence(self, name: str) -> None:
        """A motor that comes back soon, and near to where it was, has kept its count."""
        now_ns, angle = self._clock.now_ns(), self.angle(name)
        if not self.is_heard(name):
            self._fell_silent.setdefault(name, (now_ns, angle))
        elif name in self._fell_silent:
            then_ns, before = self._fell_silent.pop(name)
            is_near = abs(angle - before) < (self.turn_rad(name) or math.tau) / 4
            if not is_near or now_ns - then_ns > _LONG_GONE_NS:
                self.dropouts[name] += 1

    def is_heard(self, name: str) -> bool:
        motors, place = self._motors, self._places.get(name)
        if place is None:
            time_ns, value = motors.sensor_time_ns[name], motors.sensors[name].sum()
        else:
            time_ns, value = motors.time_ns[place], motors.position[place]
        return bool(self._clock.now_ns() - time_ns < _SILENT_NS and math.isfinite(value))

    def angle(self, name: str) -> float:
        return float(self._recent[-1][self._places[name]])

    def steady_angle(self, name: str) -> tuple[float, float]:
        """Over the last quarter of a second: the mean, and how far it has moved."""
        angles = np.array(self._recent)[:, self._places[name]]
        return float(angles.mean()), float(np.ptp(angles))

    def steady_up(self, name: str) -> tuple[Floats, float]:
        """The same of the vertical, in an IMU's own axes."""
        ups = np.array(self._ups[name])
        return ups.mean(axis=0), float(np.ptp(ups, axis=0).max())

    def acceleration(self, name: str) -> Floats:
        return self._motors.sensors[name][hal.ACCELERATION]

    def turn_rad(self, name: str) -> float | None:
        """At the joint, the angle whose multiples its motor cannot tell apart."""
        place = self._places[name]
        turn = math.tau if self._wraps[place] else self._motors.lost_turns.get(place)
        return turn and turn / self._robot.joints[name].gear

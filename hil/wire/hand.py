"""For rehearsals: a hand that moves the twin, and a robot that is not built as its file says."""

import math
import random
from dataclasses import replace

import numpy as np

from reflexarc.hil.directions import nearest_word
from reflexarc.hil.rig import Rig
from reflexarc.robot.calibration.angles import parse_angle
from reflexarc.robot.calibration.readings import is_servo
from reflexarc.runtime import rotations
from reflexarc.runtime.clock import to_ns
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.robot import Robot

_GRIP_INERTIA = 1e9  # as the gantry holds
_STEER_S = 0.01
_SIN, _COS = math.sin(math.radians(15)), math.cos(math.radians(15))
ATTITUDES = {
    "upright": (1.0, 0.0, 0.0, 0.0),
    "nose-down": (_COS, 0.0, _SIN, 0.0),
    "left-down": (_COS, -_SIN, 0.0, 0.0),
}
USAGE = f"JOINT low|high|turn|free|ANGLE, {', '.join(ATTITUDES)}, start, or free"


def scrambled(robot: Robot, seed: int) -> Robot:
    """Any sign and offset that its motors could work with, and each IMU upside down."""
    chance, joints, sensors = random.Random(seed), dict(robot.joints), dict(robot.sensors)
    for name, motor in robot.at_motors().joints.items():
        if motor.device:
            middle, room = 0.0, math.pi / motor.gear
            if is_servo(motor):
                middle, room = sum(motor.travel) / 2, room - np.ptp(motor.travel).item() / 2
            offset = middle + 0.9 * chance.uniform(-room, room)
            changes = {"sign": chance.choice([1, -1]), "offset_rad": round(offset, 3)}
            joints[name] = joints[name].model_copy(update=changes)
    for name, sensor in robot.sensors.items():
        if sensor.mounting:
            mounting = rotations.multiply(
                chance.choice([(0, 1, 0, 0), (0, 0, 1, 0)]), sensor.mounting
            )
            sensors[name] = sensor.model_copy(update={"mounting": mounting})
    return replace(robot, joints=joints, sensors=sensors)


def revealed(robot: Robot) -> str:
    """What a calibration should find, apart from whole turns."""
    lines = [
        f"{n}: sign {j.sign:+d}, offset {j.offset_rad:+.3f} rad" for n, j in robot.joints.items()
    ]
    for name, sensor in robot.sensors.items():
        if sensor.mounting:
            axes = (
                nearest_word(np.array(rotations.rotate(sensor.mounting, a)))
                for a in np.eye(3).tolist()
            )
            lines.append(f"{name}: mounting {', '.join(axes)}")
    return "\n".join(lines)


class Hand:
    """It takes a joint or the base somewhere, never through a stop, and holds it there."""

    def __init__(self, rig: Rig, speed_rad_s: float = 3.0) -> None:
        self._rig, self._twin, self._speed = rig, rig.twin, speed_rad_s
        self._names = list(rig.robot.joints)
        self._goals: dict[int, float] = {}
        self._own_inertia: dict[int, float] = {}
        self._attitude: rotations.Quaternion | None = None
        self._home = rig.twin.base_pose.copy()
        self._start = {name: self._position(place) for place, name in enumerate(self._names)}
        self.is_moving = self.is_holding = self._is_steering = False

    def obey(self, line: str) -> None:
        """One of `USAGE`."""
        pattern, _, word = line.strip().rpartition(" ")
        if not pattern and word in ATTITUDES:
            self.tilt(ATTITUDES[word])
        elif not pattern and word == "start":
            for name, angle in self._start.items():
                self.move(name, angle)
            if self._twin.floats:
                self.tilt(ATTITUDES["upright"])
        elif not pattern and word == "free":
            self.let_go()
        elif not pattern:
            raise InputError(f"'{word:.40}' is no order. Type {USAGE}.")
        for name in matching(pattern.strip(), self._names, "the hand") if pattern else ():
            if word == "free":
                self.release(name)
            elif word == "turn":
                self.move(name, self._position(self._names.index(name)) + math.tau)
            else:
                self.move(name, parse_angle(word, name, self._rig.robot.joints[name]))

    def move(self, name: str, angle: float) -> None:
        self._take_hold()
        place, model = self._names.index(name), self._twin.model
        joint, dof = model.joint(name), self._twin.velocity_index[place]
        low, high = joint.range if joint.limited[0] else self._rig.robot.joints[name].travel
        self._goals[place] = min(max(angle, low), high)
        self._own_inertia.setdefault(place, model.dof_armature[dof])
        model.dof_armature[dof] = _GRIP_INERTIA

    def release(self, name: str) -> None:
        self._twin.sync()
        if self._goals.pop(place := self._names.index(name), None) is not None:
            dof = self._twin.velocity_index[place]
            self._twin.model.dof_armature[dof] = self._own_inertia.pop(place)

    def tilt(self, attitude: rotations.Quaternion) -> None:
        if not self._twin.floats:
            raise InputError("this robot's base is fixed, so it cannot be tilted")
        self._take_hold()
        self._attitude = attitude

    def let_go(self) -> None:
        """The gantry has the robot back where it was picked up."""
        for name in self._names:
            self.release(name)
        if self.is_holding:
            self._twin.base_pose[:], self._twin.base_velocity[:] = self._home, 0
        self._attitude, self.is_holding = None, False

    def _take_hold(self) -> None:
        self._twin.sync()
        if not self.is_holding:
            self._home = self._twin.base_pose.copy()
            self._rig.set_gantry(True)
            self._rig.lift()
        if not self._is_steering:
            self._rig.clock.call_every(to_ns(_STEER_S), self._steer)
        self.is_moving = self.is_holding = self._is_steering = True

    def _position(self, place: int) -> float:
        return float(self._twin.qpos[self._twin.position_index[place]])

    def _steer(self) -> None:
        """By speed and not by position, so that encoders and gyros agree with the motion."""
        twin, errors = self._twin, [0.0]
        twin.sync()
        for place, goal in self._goals.items():
            errors.append(goal - self._position(place))
            twin.qvel[twin.velocity_index[place]] = self._towards(errors[-1])
        if self._attitude:
            now = twin.base_pose[3:].tolist()
            w, *axis = rotations.multiply(rotations.inverse(now), self._attitude)
            turn = [math.copysign(2, w) * part for part in axis]
            twin.base_velocity[3:] = [self._towards(part) for part in turn]
            errors += turn
        self.is_moving = max(map(abs, errors)) > 1e-4

    def _towards(self, error: float) -> float:
        return min(max(error / (2 * _STEER_S), -self._speed), self._speed)

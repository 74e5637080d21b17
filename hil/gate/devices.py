"""Backends on the twin that are late, lossy, noisy and a little off, without the cost of bytes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from reflexarc.hil.gate.body import quaternion_of
from reflexarc.hil.gate.chance import Chance
from reflexarc.hil.rig import Rig
from reflexarc.hil.sim_backend import SimJoints, SimSensors
from reflexarc.runtime import hal, rotations
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.hal import Floats, JointCommand, Moment, RobotState


def unanswered(loss: float) -> float:
    """A request or its reply may be lost, and then the driver asks twice more."""
    return (1 - (1 - loss) ** 2) ** 3


def loss_for(unanswered_share: float) -> float:
    """The count of lost replies will not do, since it has the late ones too."""
    return 1 - math.sqrt(1 - unanswered_share ** (1 / 3))


class RoughJoints(SimJoints):
    def __init__(self, rig: Rig, state: RobotState, chance: Chance) -> None:
        super().__init__(rig, state, rig.clock)
        count = len(self._names)
        self._offset = chance.either_way("encoder_offset_rad", count)
        self._strength = strength = chance.each("strength", count)
        self.stiffening = gains = strength * chance.each("gains", count)
        self._scale = np.array([np.ones(count), np.ones(count), gains, gains, strength])
        for index, joint in enumerate(rig.robot.joints.values()):
            rig.twin.set_torque_cap(index, joint.max_torque_nm * strength[index])
        self._noise = np.array([[chance["position_noise_rad"]], [chance["velocity_noise_rad_s"]]])
        self._delay_ms, self._jitter_ms = chance["delay_ms"], chance["jitter_ms"]
        self._loss = chance["lost_frames"]
        self._unanswered = unanswered(self._loss)
        self._random = chance.stream("joints")
        self._obeyed, self._arrives_ns, self._switch_offs = JointCommand(count), 0, 0

    def receive(self, deadline_ns: int, moment: Moment | None = None) -> int:
        state, before = self._state, self._state.joints.copy()
        super().receive(deadline_ns, moment)
        state.position += self._offset
        state.torque /= self._strength  # a drive reports what it thinks it makes
        state.joints[:2] += self._noise * self._random.standard_normal((2, len(self._names)))
        lost = self._random.random(len(self._names)) < self._unanswered
        np.copyto(state.joints, before, where=lost)
        return 0

    def send(self, command: JointCommand) -> int:
        """The loop is not told of the delay, as it is not of an adapter's."""
        late_ms = self._delay_ms + self._jitter_ms * self._random.random()
        self._arrives_ns = max(self._arrives_ns, self._clock.now_ns() + round(late_ms * NS_PER_MS))
        values = command.values * self._scale
        values[0] -= self._offset
        heard = self._random.random(len(self._names)) >= self._loss
        self._rig.clock.call_at(
            self._arrives_ns, partial(self._obey, values, heard, self._switch_offs)
        )
        return self._clock.now_ns()

    def _obey(self, values: Floats, heard: np.ndarray, switch_offs: int) -> None:
        if self._enabled and switch_offs == self._switch_offs:
            np.copyto(self._obeyed.values, values, where=heard)
            self._twin.drive(self._all, *self._obeyed.values)

    def disable(self) -> None:
        self._switch_offs += 1
        self._obeyed.values.fill(0)
        super().disable()


class RoughSensors(SimSensors):
    def __init__(self, rig: Rig, state: RobotState, names: Sequence[str], chance: Chance) -> None:
        super().__init__(rig, state, names)
        self._imus, self._velocities = (
            [state.sensors[name] for name in rig.robot.sensors_of(kind) if name in names]
            for kind in ("imu", "velocity")
        )
        self._to_level = quaternion_of(-chance.level_vector("slope_rad")).tolist()
        self._tilt_bias = quaternion_of(chance.level_vector("tilt_bias_rad")).tolist()
        self._bias = np.r_[chance.either_way("gyro_bias_rad_s", 3), 0, 0, 0]
        self._noise = np.repeat([chance["gyro_noise_rad_s"], chance["acceleration_noise_m_s2"]], 3)
        self._velocity_noise = chance["base_velocity_noise_m_s"]
        self._random = chance.stream("sensors")

    def receive(self, deadline_ns: int, moment: Moment | None = None) -> int:
        super().receive(deadline_ns, moment)
        for imu in self._imus:
            true = rotations.multiply(self._to_level, imu[hal.ORIENTATION].tolist())
            imu[hal.ORIENTATION] = rotations.multiply(true, self._tilt_bias)
            imu[hal.ORIENTATION.stop :] += self._bias + self._noise * self._random.standard_normal(
                6
            )
        for velocity in self._velocities:
            velocity += self._velocity_noise * self._random.standard_normal(3)
        return 0

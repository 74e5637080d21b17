"""Backends on the twin that are late, lossy, noisy and a little off, without the cost of bytes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from reflexarc.hil.gate.chance import Chance
from reflexarc.hil.gate.flaws import draw_joint_flaws, draw_sensor_flaws
from reflexarc.hil.rig import Rig
from reflexarc.hil.sim_backend import SimJoints, SimSensors
from reflexarc.runtime import hal, rotations
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.hal import Floats, JointCommand, Moment, RobotState


class RoughJoints(SimJoints):
    def __init__(self, rig: Rig, state: RobotState, chance: Chance) -> None:
        super().__init__(rig, state, rig.clock)
        count = len(self._names)
        self._flaws = flaws = draw_joint_flaws(chance, count)
        self.stiffening = flaws.scale[2]
        for index, joint in enumerate(rig.robot.joints.values()):
            rig.twin.set_torque_cap(index, joint.max_torque_nm * flaws.strength[index])
        self._random = chance.stream("joints")
        self._obeyed, self._arrives_ns, self._switch_offs = JointCommand(count), 0, 0

    def receive(self, deadline_ns: int, moment: Moment | None = None) -> int:
        state, flaws, before = self._state, self._flaws, self._state.joints.copy()
        super().receive(deadline_ns, moment)
        state.position += flaws.offset
        state.torque /= flaws.strength  # a drive reports what it thinks it makes
        state.joints[:2] += flaws.noise * self._random.standard_normal((2, len(self._names)))
        lost = self._random.random(len(self._names)) < flaws.unanswered
        np.copyto(state.joints, before, where=lost)
        return 0

    def send(self, command: JointCommand) -> int:
        """The loop is not told of the delay, as it is not of an adapter's."""
        flaws = self._flaws
        late_ms = flaws.delay_ms + flaws.jitter_ms * self._random.random()
        self._arrives_ns = max(self._arrives_ns, self._clock.now_ns() + round(late_ms * NS_PER_MS))
        values = command.values * flaws.scale
        values[0] -= flaws.offset
        heard = self._random.random(len(self._names)) >= flaws.loss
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
        self._flaws = draw_sensor_flaws(chance)
        self._random = chance.stream("sensors")

    def receive(self, deadline_ns: int, moment: Moment | None = None) -> int:
        super().receive(deadline_ns, moment)
        flaws = self._flaws
        for imu in self._imus:
            true = rotations.multiply(flaws.to_level.tolist(), imu[hal.ORIENTATION].tolist())
            imu[hal.ORIENTATION] = rotations.multiply(true, flaws.tilt_bias.tolist())
            imu[hal.ORIENTATION.stop :] += flaws.bias + flaws.noise * self._random.standard_normal(
                6
            )
        for velocity in self._velocities:
            velocity += flaws.velocity_noise * self._random.standard_normal(3)
        return 0

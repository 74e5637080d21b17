"""What every emulated motor has, whatever its protocol: a shaft on a joint of the twin."""

import math
from collections.abc import Callable
from functools import partial

from reflexarc.firmware_bridge.motors import mit
from reflexarc.hil.monitor.drive import Law
from reflexarc.hil.wire.devices import EmulatorContext

LIMP = Law(0.0, 0.0, 0.0, 0.0, 0.0)


def mit_step(ranges: mit.Ranges) -> Law:
    position, velocity, torque, kp, kd = (limit / mit.TOP_12 for limit in ranges)
    return Law(2 * position * mit.TOP_12 / mit.TOP_16, 2 * velocity, kp, kd, 2 * torque)


class Shaft:
    """Speaks motor units. It moves the twin, and tells the monitor, in those of its joint.

    `step` is the protocol's resolution. A motor wakes with a reading from `wakes_at_rad` up.
    """

    def __init__(
        self, context: EmulatorContext, step: Law, lost_turn_rad: float, wakes_at_rad: float = 0
    ) -> None:
        robot, twin = context.robot, context.twin
        joint, names = robot.joints[context.name], list(robot.joints)
        self._name, self._twin, self._sensors = context.name, twin, context.sensors
        self._faults, self._monitor, self._clock = context.faults, context.monitor, context.clock
        self._ratio, self._offset_rad = joint.sign * joint.gear, joint.offset_rad
        self._index, shares = twin.motors[context.name], {names.index(context.name): 1.0}
        for coupling in robot.couplings.values():
            if context.name in coupling.joints:
                row = coupling.matrix[coupling.joints.index(context.name)]
                shares = dict(zip(map(names.index, coupling.joints), row, strict=True))
        self._shares = shares
        self._terms = [
            (share, int(twin.position_index[i]), int(twin.velocity_index[i]))
            for i, share in shares.items()
        ]
        self._lost_turn_rad, self._wakes_at_rad, self._zero_rad = lost_turn_rad, wakes_at_rad, 0.0
        gear = joint.gear
        scales = 1 / gear, 1 / gear, gear**2, gear**2, gear
        step = Law(*(s * k for s, k in zip(step, scales, strict=True)))
        self.watched = context.monitor.add_drive(context.name, joint, step)
        self.watched.turn_rad, self.watched.is_coupled = lost_turn_rad / gear, len(shares) > 1
        self._applied: Law | None = None

    def forget_turns(self, keeps_zero: bool = True) -> None:
        """As at power-up."""
        if not keeps_zero:
            self._zero_rad = 0.0
        self.fold()
        self.watched.homed = False

    def fold(self) -> None:
        """The reading starts again within the first turn."""
        turns = math.floor((self.measure()[0] - self._wakes_at_rad) / self._lost_turn_rad)
        self._zero_rad += turns * self._lost_turn_rad

    def set_zero(self, reading_rad: float = 0) -> None:
        self._zero_rad += self.measure()[0] - reading_rad

    def measure(self) -> tuple[float, float, float]:
        twin, ratio, position, velocity = self._twin, self._ratio, 0.0, 0.0
        twin.sync()
        for share, position_index, velocity_index in self._terms:
            position += share * twin.qpos.item(position_index)
            velocity += share * twin.qvel.item(velocity_index)
        position, velocity, torque = self._sensors.motion(
            self._name, position, velocity, twin.forces.item(self._index)
        )
        return (
            (position - self._offset_rad) * ratio - self._zero_rad,
            velocity * ratio,
            torque / ratio,
        )

    def on_report(self, position: float, velocity: float) -> Callable[[], None]:
        """What to call if and when a report of this state reaches the host."""
        state = self._to_joint(position), velocity / self._ratio, self._clock.now_ns()
        return partial(self._monitor.reported, self.watched, *state)

    def set_limits(self, cap_nm: float, timeout_ns: int) -> None:
        self.watched.cap_nm, self.watched.timeout_ns = cap_nm * abs(self._ratio), timeout_ns
        self._twin.sync()
        self._twin.set_torque_cap(self._index, self.watched.cap_nm)

    def add_own_damping(self, damping: float) -> None:
        """A motor's back-EMF, unless the scene's joint has that much damping already."""
        for joint, share in self._shares.items():
            self._twin.damp_at_least(
                joint, damping * (share * self._ratio) ** 2 * len(self._shares)
            )

    def obey(self, law: Law, sent_ns: int | None) -> None:
        """`sent_ns` is when the host sent it, or None for a law that was not the host's."""
        law = self._in_joint_units(law)
        self._monitor.obeys(self.watched, law, sent_ns)
        self._apply(law)

    def announce(self, law: Law, sent_ns: int | None) -> None:
        """The monitor's half of `obey`, for a device that closes its own loop."""
        self._monitor.obeys(self.watched, self._in_joint_units(law), sent_ns)

    def steer(self, law: Law) -> None:
        """The twin's half."""
        self._apply(self._in_joint_units(law))

    def switch_off(self) -> None:
        self._monitor.switched_off(self.watched)
        self._applied = None
        self._twin.switch_off(self._index)

    def _in_joint_units(self, law: Law) -> Law:
        position, velocity, kp, kd, torque = law
        ratio = self._ratio
        return Law(
            self._to_joint(position), velocity / ratio, kp * ratio**2, kd * ratio**2, torque * ratio
        )

    def _apply(self, law: Law) -> None:
        if self._faults.now and self._faults.find("limp", self._name):
            law = LIMP
        if law != self._applied:
            self._applied = law
            self._twin.drive(self._index, *law)

    def _to_joint(self, position: float) -> float:
        return (position + self._zero_rad) / self._ratio + self._offset_rad

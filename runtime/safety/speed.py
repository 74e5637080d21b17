"""The speed limit. It paces a joint's torque, and leaves it the stiffness that holds its load.

A drive obeys one linear law between two ticks, and the joint's inertia is not known. But a joint
with a damper cannot gain more speed than the added torque divided by the damping. So the torque
may change only as much as the speed that is left allows, and must fall while the joint is too fast.
"""

import math

import numpy as np

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, JointCommand, RobotState
from reflexarc.runtime.safety.fence import Fence
from reflexarc.runtime.safety.law import asked_torque
from reflexarc.runtime.timing.rates import Rates

OVERSPEED = 1.25  # of the limit: a joint whose motor is strong enough stays under this
_PACE = 0.95  # of the limit: the speed at which a governed joint goes
_BRISK = 0.5  # of the limit: a slower joint is left alone, unless it is asked for a bold step
# A PI controller on speed, with gains made of the joint's own. They suit loads from none to
# nearly the motor's whole torque.
_I_OF_SPRING, _I_OF_DAMPER, _P_OF_DAMPER = 0.3, 0.15, 0.5
_SETTLING_S = 0.02  # in this time the damper's share acts once, at any bus rate


class SpeedGovernor:
    """It takes a joint over when that is about to pass its limit, or is asked for a step that
    would take it there. It lets go once the joint has caught up with what is asked.
    """

    def __init__(self, robot: Robot, state: RobotState, stop_kd: Floats, rates: Rates) -> None:
        joints = list(robot.joints.values())
        self._state, self._stop_kd = state, stop_kd.tolist()
        self._joints = [(j.max_velocity_rad_s, *j.travel) for j in joints]
        self._tick_s = rates.bus_ns / NS_PER_S
        self._step_s = min(rates.safety_ns / NS_PER_S, _SETTLING_S)
        speed = np.array([joint.max_velocity_rad_s for joint in joints])
        # Rows: the speed, the speed a tick from now, and the steps in target and feed-forward.
        most = np.array([speed * _PACE, speed * _PACE, speed * self._step_s, 0 * speed + 1e-12])
        self._probe = np.zeros_like(most)
        self._fence = Fence(self._probe, -most, most)
        self._last, self._last_velocity = JointCommand(len(joints)), np.zeros(len(joints))
        self.governed: set[int] = set()

    def remember(self, sent: JointCommand) -> None:
        self._last.values[...], self._last_velocity[...] = sent.values, self._state.velocity

    def start_from(self, held: JointCommand) -> None:
        self.remember(held)
        self.governed.clear()

    def suspects(self, request: JointCommand) -> set[int]:
        """The joints on which it may have to act."""
        speed, next_speed, target_step, torque_step = self._probe
        speed[...] = self._state.velocity
        np.subtract(speed, self._last_velocity, next_speed)
        next_speed += speed
        np.subtract(request.position, self._last.position, target_step)
        np.subtract(request.torque, self._last.torque, torque_step)
        if self._fence.holds():
            return set(self.governed)
        return self.governed | {joint for _, joint in self._fence.outside()}

    def govern(self, joint: int, command: list[float], max_torque: float) -> float | None:
        """Returns the torque that one joint's command now makes, if it had to be changed."""
        position, velocity = self._state.joints[:2, joint].tolist()
        max_velocity = self._joints[joint][0]
        last, gained = self._last.values[:, joint].tolist(), velocity - self._last_velocity[joint]
        target, _, kp, kd, feed_forward = command
        damping, pace = max(kd, self._stop_kd[joint]), _PACE * max_velocity

        step = kp * (target - last[0]) + feed_forward - last[4]
        speed_left = max(max_velocity - math.copysign(1, step) * velocity, 0)
        safe_step = kp * self._step_s * max_velocity + (kd if kp else damping) * speed_left
        is_bold = abs(step) > safe_step
        stays_fast = joint in self.governed or max(abs(velocity), abs(velocity + gained)) > pace
        self.governed.discard(joint)
        if not (is_bold or (stays_fast and abs(velocity) > _BRISK * max_velocity)):
            return None

        spring = kp * self._tick_s  # the torque that it loses in a tick, for each unit of speed
        gain = _I_OF_SPRING * spring + _I_OF_DAMPER * damping * min(self._tick_s / _SETTLING_S, 1.0)
        steady = asked_torque(last, position, velocity) + spring * velocity
        steady -= gain * velocity + _P_OF_DAMPER * damping * gained
        room = gain * pace
        asked = asked_torque(command, position, velocity)
        paced = min(max(asked, steady - room), steady + room)
        if abs(velocity) >= OVERSPEED * max_velocity and paced * velocity > 0:
            paced = 0.0
        if not abs(paced - asked) > 0:  # also where the state is not finite
            return None
        self.governed.add(joint)
        torque = min(max(paced, -max_torque), max_torque)
        self._make(joint, command, torque, damping)
        return torque

    def _make(self, joint: int, command: list[float], torque: float, damping: float) -> None:
        """Move the targets until the command makes this torque. A servo has nothing but its
        position target, so that comes first.
        """
        position, velocity = self._state.joints[:2, joint].tolist()
        max_velocity, low, high = self._joints[joint]
        target, target_velocity, kp, kd, _ = command
        target_velocity = (kd * target_velocity + (damping - kd) * velocity) / damping
        command[1], command[3] = min(max(target_velocity, -max_velocity), max_velocity), damping
        missing = torque - asked_torque(command, position, velocity)
        if kp:
            command[0] = min(max(target + missing / kp, min(low, target)), max(high, target))
        else:
            command[1] = min(max(command[1] + missing / damping, -max_velocity), max_velocity)
        command[4] += torque - asked_torque(command, position, velocity)

"""The speed limit. It paces a joint's torque, and leaves it the stiffness that holds its load.

A drive obeys one linear law between two ticks, and the joint's inertia is not known. So the target
is led at a speed that changes smoothly, which does not set a heavy joint swinging, and the torque
falls while the joint goes faster than it is led.
"""

import math

import numpy as np

from reflexarc.runtime.clock import NS_PER_S
from reflexarc.runtime.core.range_check import RangeCheck
from reflexarc.runtime.core.torque import asked_torque
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, JointCommand, RobotState
from reflexarc.runtime.timing.rates import Rates

OVERSPEED = 1.25  # of the limit: a joint whose motor is strong enough stays under this
_PACE = 0.95  # of the limit: the speed at which a governed joint goes
_BRISK = 0.5  # of the limit: a slower joint is left alone, unless it is asked for a bold step
# A PI controller on speed, with gains made of the joint's own. They suit loads from none to
# nearly the motor's whole torque.
_I_OF_SPRING, _I_OF_DAMPER, _P_OF_DAMPER = 0.7, 0.15, 0.5
_SETTLING_S = 0.02  # in this time the damper's share acts once, at any bus rate
# The time constant of gathering speed: that of this distance at the limit, and no more than this.
_RUN_UP_RAD, _LONGEST_RUN_UP_S = 0.75, 0.25
_SLOWING = 3  # times as fast as it gathers speed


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
        self._range = RangeCheck(self._probe, -most, most)
        self._last, self._last_velocity = JointCommand(len(joints)), np.zeros(len(joints))
        run_up_s = np.minimum(_RUN_UP_RAD * each_joints(robot, "scale") / speed, _LONGEST_RUN_UP_S)
        self._run_up_s = run_up_s.tolist()
        self.governed: dict[int, float] = {}  # the speed at which each is being led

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
        if self._range.holds():
            return set(self.governed)
        return self.governed.keys() | {joint for _, joint in self._range.outside()}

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
        led = self.governed.pop(joint, None)
        is_brisk = abs(velocity) > _BRISK * max_velocity
        if led is None:
            if not (is_bold or (is_brisk and max(abs(velocity), abs(velocity + gained)) > pace)):
                return None
            led = min(max(velocity, -pace), pace)
        elif not (is_bold or is_brisk or kp):
            return None

        asked, standing = (asked_torque(each, position, velocity) for each in (command, last))
        gap = asked - standing
        spring = kp * self._tick_s  # the torque that it loses in a tick, for each unit of speed
        led = self._lead(joint, led, gap / kp if kp else math.copysign(math.inf, gap))
        gain = _I_OF_SPRING * spring + _I_OF_DAMPER * damping * min(self._tick_s / _SETTLING_S, 1.0)
        steady = standing + (spring - gain) * velocity - _P_OF_DAMPER * damping * gained
        low, high = -pace, pace
        if abs(gap) > spring * pace:  # or it has all but arrived
            low, high = (low, led) if gap > 0 else (led, high)
        paced = min(max(asked, steady + gain * low), steady + gain * high)
        if abs(velocity) >= OVERSPEED * max_velocity:
            most = standing if kp else 0.0  # a spring may be lifting a load, which must not drop
            paced = min(paced, most) if velocity > 0 else max(paced, most)
        if not abs(paced - asked) > 0:  # also where the state is not finite
            return None
        self.governed[joint] = led
        torque = min(max(paced, -max_torque), max_torque)
        self._make(joint, command, torque, damping)
        return torque

    def _lead(self, joint: int, speed: float, distance: float) -> float:
        """The next tick's speed: towards the pace, and slowing down in time for the goal."""
        pace, run_up_s = _PACE * self._joints[joint][0], self._run_up_s[joint]
        wanted = min(pace, math.sqrt(pace / run_up_s * abs(distance)))
        change = math.copysign(wanted, distance) - speed
        share = self._tick_s / run_up_s * (_SLOWING if change * speed < 0 else 1)
        return speed + change * min(share, 1)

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

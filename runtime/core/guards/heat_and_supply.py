"""Heat and supply: slow troubles, which get a warning and then a park rather than a fault."""

import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.clock import NS_PER_S, to_ns
from reflexarc.runtime.core.guards.fault_timer import FaultTimer
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, Problem, RobotState

WARN_BELOW_LIMIT_C = 10.0
WARN_SHARE_OF_TORQUE = 0.9
_PARK_BELOW_CUTOUT_C, _CRITICAL_BELOW_CUTOUT_C, _CRITICAL_ABOVE_LIMIT_C = 7.0, 3.0, 15.0
_PARK_TAKES_S, _SINKING_TAKES_S = 5.0, 1.5  # how far ahead a rising temperature is looked at
_TREND_S = 2.0  # over which that rise is measured
_RISE_PATIENCE_S = 0.45  # longer than a wrong reading lasts on a servo, which is read seldom
_DEFAULT_SUSTAINED_SHARE = 0.7  # of the torque limit
_CRITICAL_SHARE_OF_TORQUE = 1.2

_LOW_SHARE, _HIGH_SHARE = 0.75, 1.2  # of the voltage when full. An empty lithium cell has 0.79
_CRITICAL_SHARE_OF_LOW = 0.85
_LOW_ABOVE_CUTOUT, _CRITICAL_ABOVE_CUTOUT = 1.1, 1.05
_SUPPLY_PATIENCE_S = 0.5  # a step draws a dip, and braking a peak
_POWER_WAS_OFF_NS = NS_PER_S  # of silence: the next supply may be another
_QUIET_NS = to_ns(5)  # before a warning that went away may be given again


class Level(enum.IntEnum):
    WARNING = 1
    PARK = 2
    URGENT = 3  # a park at its usual pace could end too late
    CRITICAL = 4  # there is no time left to wait for an operator


class Finding(NamedTuple):
    level: Level
    problem: Problem


def _blend(elapsed_s: float, time_constant_s: float) -> float:
    return -math.expm1(-elapsed_s / time_constant_s)


class Temperature:
    """The park must be over before the drive's own cut-out drops the load."""

    def __init__(self, robot: Robot, state: RobotState) -> None:
        self._names, self._state = list(robot.joints), state
        self._max_c = np.array([joint.max_temperature_c for joint in robot.joints.values()])
        self._earlier_c = np.full(len(self._names), np.nan)
        self._too_fast = FaultTimer(len(self._names), _RISE_PATIENCE_S)

    def check(self, now_ns: int, elapsed_s: float) -> Finding | None:
        celsius, cutout_c = self._state.temperature, self._state.cutout_c
        np.copyto(self._earlier_c, celsius, where=np.isnan(self._earlier_c))
        self._earlier_c += _blend(elapsed_s, _TREND_S) * (celsius - self._earlier_c)
        rise_per_s = (celsius - self._earlier_c) / _TREND_S
        last_safe_c = cutout_c - _CRITICAL_BELOW_CUTOUT_C
        limit_c = np.minimum(self._max_c, cutout_c - _PARK_BELOW_CUTOUT_C)

        excess = np.fmax(celsius - limit_c, -np.inf)  # NaN: not measured
        will_cut_out = celsius + rise_per_s * _PARK_TAKES_S >= last_safe_c
        rising = self._too_fast.exhausted_by(will_cut_out, now_ns)
        i = int(excess.argmax()) if rising is None else rising
        name, now = self._names[i], f"{self._names[i]} is at {celsius[i]:.0f} C"
        if rising is not None:
            level = Level.URGENT
            message = f"{now} and heating fast; its drive switches off at {cutout_c[i]:g}"
        elif excess[i] >= 0:
            level, message = Level.PARK, f"{now}; its limit is {limit_c[i]:g}"
        elif excess[i] >= -WARN_BELOW_LIMIT_C:
            level, message = Level.WARNING, f"{now}; its limit is {limit_c[i]:g}"
        else:
            return None
        is_imminent = celsius[i] + rise_per_s[i] * _SINKING_TAKES_S >= last_safe_c[i]
        if (rising is not None and is_imminent) or excess[i] >= _CRITICAL_ABOVE_LIMIT_C:
            level = Level.CRITICAL
        return Finding(level, Problem("temperature", name, message))


class SustainedTorque:
    """Windings heat with the square of the torque, well before a sensor nearby shows it."""

    def __init__(self, robot: Robot, state: RobotState) -> None:
        self._names, self._state = list(robot.joints), state
        self._time_constant_s = robot.safety.thermal_time_s
        self._sustained_nm = np.array(
            [
                math.inf  # the limits keep a gripper within what it can sustain
                if joint.gripper
                else joint.sustained_torque_nm or _DEFAULT_SUSTAINED_SHARE * joint.max_torque_nm
                for joint in robot.joints.values()
            ]
        )
        self._mean_square = np.zeros(len(self._names))

    def check(self, now_ns: int, elapsed_s: float) -> Finding | None:
        square = np.square(self._state.torque) * self._state.enabled
        change = _blend(elapsed_s, self._time_constant_s) * (square - self._mean_square)
        np.add(self._mean_square, change, out=self._mean_square, where=np.isfinite(change))
        share = np.sqrt(self._mean_square) / self._sustained_nm
        if share[i := share.argmax()] < WARN_SHARE_OF_TORQUE:
            return None
        name, limit = self._names[i], self._sustained_nm[i]
        message = (
            f"{name} has carried {share[i] * limit:.1f} N m for long; it can keep up {limit:.1f}"
        )
        level = Level.WARNING if share[i] < 1 else Level.PARK
        level = Level.CRITICAL if share[i] >= _CRITICAL_SHARE_OF_TORQUE else level
        return Finding(level, Problem("sustained_torque", name, message))


class Supply:
    """Each motor has a band of its own, since a robot may have several supplies. The band keeps
    clear of the drive's cut-outs, and is the robot file's or else follows the voltage at arming.
    """

    def __init__(self, robot: Robot, state: RobotState) -> None:
        self._names, self._state, self._given = list(robot.joints), state, robot.safety.supply_v
        count = len(self._names)
        # The highest before or at any arming, or each arming would excuse a flatter battery.
        self._full_v, self._earlier_v, self._lowest_v = np.full((3, count), np.nan)
        self._lowest_since_ns = 0
        self._has_been_read, self._was_armed = np.zeros((2, count), bool)
        self._outside = FaultTimer(count, _SUPPLY_PATIENCE_S, forgiving=0.5)
        self._critical = FaultTimer(count, _SUPPLY_PATIENCE_S, forgiving=0.5)

    def check(self, now_ns: int, elapsed_s: float) -> Finding | None:
        volts = self._state.voltage
        self._follow(now_ns, elapsed_s)
        low, high, critical = self._band()
        is_outside = (volts < low) | (volts > high)
        lasting = self._outside.exhausted_by(is_outside, now_ns)
        failing = self._critical.exhausted_by(volts < critical, now_ns)
        if failing is not None:
            level, i = Level.CRITICAL, failing
        elif lasting is not None:
            soon_v = volts + (volts - self._earlier_v) / _TREND_S * _PARK_TAKES_S
            level, i = Level.URGENT if (soon_v < critical).any() else Level.PARK, lasting
        elif is_outside.any():
            level, i = Level.WARNING, int(is_outside.argmax())
        else:
            return None
        return Finding(level, Problem("supply", "supply", self._describe(i, low[i], high[i])))

    def _describe(self, i: int, low: float, high: float) -> str:
        volts, (cutout_low, cutout_high) = self._state.voltage[i], self._state.cutout_v[:, i]
        is_low = volts < low
        shown = (np.floor if is_low else np.ceil)(np.round(10 * volts, 1)) / 10
        if (low == _LOW_ABOVE_CUTOUT * cutout_low) if is_low else (high == cutout_high):
            why = f"its drive switches off at {cutout_low if is_low else cutout_high:g} V"
        elif self._given:
            why = "see safety.supply_v"
        else:
            why = f"it began at {self._full_v[i]:.1f} V, and safety.supply_v can set another band"
        bound = f"under {low:.1f}" if is_low else f"over {high:.1f}"
        return f"the supply at {self._names[i]} is {shown:.1f} V, {bound}; {why}"

    def _follow(self, now_ns: int, elapsed_s: float) -> None:
        """Before an arming, each second's lowest counts, so that one wrong reading sets no band."""
        state, volts = self._state, self._state.voltage
        np.copyto(self._earlier_v, volts, where=~np.isfinite(self._earlier_v))
        change_v = np.nan_to_num(volts, posinf=0, neginf=0) - self._earlier_v
        self._earlier_v += _blend(elapsed_s, _TREND_S) * change_v
        is_on = (state.enabled > 0) & np.isfinite(volts)
        np.fmax(self._full_v, volts, out=self._full_v, where=is_on & ~self._has_been_read)
        np.minimum(self._lowest_v, volts, out=self._lowest_v)
        if now_ns - self._lowest_since_ns >= NS_PER_S:
            np.fmax(self._full_v, self._lowest_v, out=self._full_v, where=~self._was_armed)
            self._lowest_v[:], self._lowest_since_ns = volts, now_ns
        was_off = now_ns - state.time_ns > _POWER_WAS_OFF_NS
        self._full_v[was_off] = self._earlier_v[was_off] = np.nan
        self._has_been_read = is_on & ~was_off
        self._was_armed = (self._was_armed | is_on) & ~was_off

    def _band(self) -> tuple[Floats, Floats, Floats]:
        """Its two ends, and the voltage under which the supply is failing."""
        cutout_low, cutout_high = self._state.cutout_v
        low, high = self._given or (_LOW_SHARE * self._full_v, _HIGH_SHARE * self._full_v)
        if not self._given:  # a supply that is still coming up is no overvoltage
            high = np.where(self._was_armed, high, np.inf)
        return (
            np.fmax(low, _LOW_ABOVE_CUTOUT * cutout_low),
            np.fmin(high, cutout_high),
            np.fmax(_CRITICAL_SHARE_OF_LOW * low, _CRITICAL_ABOVE_CUTOUT * cutout_low),
        )


class HeatAndSupply:
    """`worst` is the present finding, if there is one. Even a warning refuses arming."""

    def __init__(self, robot: Robot, state: RobotState, warn: Callable[[Problem], None]) -> None:
        self._guards = [kind(robot, state) for kind in (Temperature, SustainedTorque, Supply)]
        self._warn, self._warned_ns = warn, dict[tuple[str, str], int]()
        self._last_ns: int | None = None
        self.worst: Finding | None = None

    def check(self, now_ns: int) -> None:
        elapsed_s = 0.0 if self._last_ns is None else (now_ns - self._last_ns) / NS_PER_S
        findings = [found for guard in self._guards if (found := guard.check(now_ns, elapsed_s))]
        self._last_ns, self.worst = now_ns, max(findings, key=lambda f: f.level, default=None)
        for _, problem in findings:
            if now_ns - self._warned_ns.get(problem[:2], -math.inf) > _QUIET_NS:
                self._warn(problem)
            self._warned_ns[problem[:2]] = now_ns

    def at(self, level: Level) -> Problem | None:
        return self.worst.problem if self.worst and self.worst.level >= level else None

"""The guards that decide whether the newest samples can be used."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from reflexarc.runtime import hal, rotations
from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.core.range_check import RangeCheck
from reflexarc.runtime.core.timeouts import Age
from reflexarc.runtime.files.margins import each_joints
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Problem, RobotState

Guard = Callable[[int], Problem | None]  # takes the time now
_ENOUGH_REQUESTS = 5
_MOST_AHEAD_NS = 500 * NS_PER_MS
_SPREAD_NS = 10 * NS_PER_MS  # between the samples of one bus in one tick


def _silence(code: str, name: str, age_ns: float) -> Problem:
    if math.isinf(age_ns):
        return Problem(code, name, f"{name} has not answered. Check its power, cable and settings.")
    return Problem(code, name, f"{name} has been silent for {age_ns / NS_PER_MS:.0f} ms")


def _buses(robot: Robot) -> list[NDArray[np.intp]]:
    """The joints of each."""
    buses = [joint.bus for joint in robot.joints.values()]
    return [np.flatnonzero([each == bus for each in buses]) for bus in dict.fromkeys(buses)]


def joint_age(robot: Robot, state: RobotState, age: Age) -> Guard:
    """A motor is not blamed for a stall of the loop, in which it was not asked. Nor is one that had
    just lost a reply when its whole bus stalled: the others show how long that has lasted.
    """
    names, groups, stall_ns = list(robot.joints), _buses(robot), age.most_ns - age.usual_ns
    checked_ns, woke_ns = math.inf, -math.inf
    bus_stalled_ns = np.full(len(names), -np.inf)

    def check(now_ns: int) -> Problem | None:
        nonlocal checked_ns, woke_ns
        if now_ns - checked_ns > age.usual_ns:
            woke_ns = now_ns
        checked_ns = now_ns
        if now_ns - state.time_ns.item(state.time_ns.argmin()) <= age.usual_ns:
            return None
        ages_ns = now_ns - state.time_ns
        is_excused = (state.time_ns < woke_ns) & (state.unanswered < _ENOUGH_REQUESTS)
        for group in groups:
            if (silence_ns := ages_ns[group].min()) > age.usual_ns:
                bus_stalled_ns[group] = now_ns
            if silence_ns < age.most_ns - _SPREAD_NS:
                is_excused[group] |= state.time_ns[group] < bus_stalled_ns[group]
        excess_ns = ages_ns - age.most_ns - np.where(is_excused, stall_ns, 0)
        i = excess_ns.argmax()
        return _silence("stale_joint", names[i], ages_ns[i]) if excess_ns[i] > 0 else None

    return check


def lone_silence(robot: Robot, state: RobotState, max_age_ns: int) -> Guard:
    """A motor that is silent while others on its bus answer is in no stall, and is named sooner,
    once it has been asked too often for lost frames to explain it.
    """
    names, groups = list(robot.joints), _buses(robot)
    stalled_ns, checked_ns = np.zeros(len(names)), 0

    def check(now_ns: int) -> Problem | None:
        nonlocal checked_ns
        if now_ns - checked_ns > max_age_ns:  # then the loop has stalled
            stalled_ns.fill(now_ns)
        checked_ns = now_ns
        if 2 * (now_ns - state.time_ns.item(state.time_ns.argmin())) <= max_age_ns:
            return None
        for group in groups:
            if 2 * (now_ns - state.time_ns[group].max()) > max_age_ns:
                stalled_ns[group] = now_ns
        since_ns = np.maximum(state.time_ns, stalled_ns)
        since_ns[state.unanswered < _ENOUGH_REQUESTS] = now_ns
        if now_ns - since_ns[i := since_ns.argmin()] <= max_age_ns:
            return None
        return _silence("stale_joint", names[i], now_ns - state.time_ns[i])

    return check


def future_samples(robot: Robot, state: RobotState) -> Guard:
    """A backend that dates its samples on another clock would never seem to be late."""
    names = [*robot.joints, *state.sensor_time_ns]

    def check(now_ns: int) -> Problem | None:
        times_ns = [*state.time_ns.tolist(), *state.sensor_time_ns.values()]
        if (latest_ns := max(times_ns)) <= now_ns + _MOST_AHEAD_NS:
            return None
        name = names[times_ns.index(latest_ns)]
        message = f"{name} has a sample from the future. Its backend must use the loop's clock."
        return Problem("bad_time", name, message)

    return check


def drive_problems(state: RobotState) -> Guard:
    return lambda now_ns: next(filter(None, state.problems), None)


def outside_travel(robot: Robot, state: RobotState, joint: int) -> Problem:
    name = list(robot.joints)[joint]
    low, high = robot.joints[name].travel
    message = f"{name} is at {state.position[joint]:.2f} rad; its travel is {low:g} to {high:g}"
    return Problem("outside_travel", name, message)


def joint_values(robot: Robot, state: RobotState, margins: float = 1) -> Guard:
    """Every measurement is finite, and no joint is so many margins outside its travel."""
    names, margin = list(robot.joints), margins * each_joints(robot, "overtravel_rad")
    low, high = np.array([joint.travel for joint in robot.joints.values()]).T
    measured = state.joints[:3]
    lower, upper = np.full((2, *measured.shape), np.inf)
    lower *= -1
    lower[0], upper[0] = low - margin, high + margin
    fence = RangeCheck(measured, lower, upper)

    def check(now_ns: int) -> Problem | None:
        if fence.holds():
            return None
        field, joint = fence.outside()[0]
        name, value = names[joint], measured[field, joint]
        if not math.isfinite(value):
            return Problem(
                "non_finite", name, f"the {state.JOINT_FIELDS[field]} of {name} is {value}"
            )
        return outside_travel(robot, state, joint)

    return check


def sensor_health(name: str, state: RobotState, max_age_ns: int) -> Guard:
    values = state.sensors[name]

    def check(now_ns: int) -> Problem | None:
        if (age_ns := now_ns - state.sensor_time_ns[name]) > max_age_ns:
            return state.sensor_problems.get(name) or _silence("stale_sensor", name, age_ns)
        if not math.isfinite(sum(values.tolist())):
            return Problem("non_finite", name, f"{name} gave a value that is not finite")
        return None

    return check


def sensor_delay(name: str, state: RobotState, max_age_ns: int) -> Guard:
    """A stream that is always late looks fresh, so its driver times the unit's answers."""

    def check(now_ns: int) -> Problem | None:
        if (delay_ns := state.sensor_delay_ns.get(name, 0)) <= max_age_ns:
            return None
        if math.isnan(delay_ns):
            message = f"{name} has not been timed yet. If this lasts, check its cable and adapter."
            return Problem("setting_up", name, message)
        return Problem(
            "late_sensor",
            name,
            f"{name} answers {delay_ns / NS_PER_MS:.0f} ms late, and its readings may be at most "
            f"{max_age_ns / NS_PER_MS:.0f} ms old. Connect it by a faster adapter. If the policy "
            f"can bear the delay, raise sensors.{name}.max_age_s.",
        )

    return check


def tilt(name: str, state: RobotState, max_tilt_rad: Callable[[], float]) -> Guard:
    orientation = state.sensors[name][hal.ORIENTATION]

    def check(now_ns: int) -> Problem | None:
        quaternion = orientation.tolist()
        if abs((length := math.hypot(*quaternion)) - 1) > 0.05:
            return Problem(
                "bad_orientation", name, f"{name} gave a quaternion of length {length:.2f}"
            )
        if (angle := rotations.tilt(quaternion)) > max_tilt_rad():
            limit = round(math.degrees(max_tilt_rad()))
            tilted = max(round(math.degrees(angle)), limit + 1)  # or both could be shown alike
            return Problem(
                "tilt", name, f"{name} is tilted {tilted:.0f} degrees; the limit is {limit:.0f}"
            )
        return None

    return check


def drives_on(names: list[str], state: RobotState) -> Guard:
    def check(now_ns: int) -> Problem | None:
        if state.enabled.item(first := state.enabled.argmin()):
            return None
        return Problem("drive_off", names[first], f"{names[first]} switched itself off")

    return check


def estop(name: str, state: RobotState) -> Guard:
    pressed, problem = (
        state.sensors[name],
        Problem("estop", name, f"the e-stop '{name}' is pressed"),
    )
    return lambda now_ns: problem if abs(pressed[0]) > 0 else None


def watched_sensors(robot: Robot, used_by_policy: Collection[str]) -> list[str]:
    """The sensors that the robot cannot run without. The first IMU is there for the tilt."""
    needed = {*used_by_policy, *robot.sensors_of("imu")[:1], *robot.sensors_of("estop")}
    return [name for name in robot.sensors if name in needed]


def first_problem(guards: Sequence[Guard], now_ns: int) -> Problem | None:
    for guard in guards:
        if problem := guard(now_ns):
            return problem
    return None

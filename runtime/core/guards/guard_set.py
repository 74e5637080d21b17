"""Which guards a robot gets, and when each runs."""

from collections.abc import Callable, Collection

from reflexarc.runtime.clock import NS_PER_MS
from reflexarc.runtime.core.guards import plausibility, progress, samples
from reflexarc.runtime.core.guards.heat_and_supply import HeatAndSupply, Level
from reflexarc.runtime.core.guards.lateness import Lateness
from reflexarc.runtime.core.guards.samples import first_problem
from reflexarc.runtime.core.messages import Checkpoint, LoopHealth
from reflexarc.runtime.core.output import MotorOutput
from reflexarc.runtime.core.timeouts import Timeouts
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats, JointCommand, Problem, RobotState
from reflexarc.runtime.statistics import Tally

_TRENDS_EVERY_NS = 15 * NS_PER_MS
_WEAR_EVERY_NS = 50 * NS_PER_MS
_HARD_OVERTRAVEL = 3  # times the margin: so far out, not even a moment is allowed


class GuardSet:
    """Only what decides whether a sample can be used runs before the controller. What takes many
    ticks to show runs after the command has gone out, where it adds no latency.
    """

    def __init__(
        self,
        robot: Robot,
        state: RobotState,
        sensors_used: Collection[str],
        output: MotorOutput,
        max_kp: Floats,
        timeouts: Timeouts,
        tally: Tally,
        warn: Callable[[Problem], None],
    ) -> None:
        self.max_tilt_rad = robot.safety.max_tilt_rad
        self.sensors = samples.watched_sensors(robot, sensors_used)
        imus = [name for name in self.sensors if robot.sensors[name].type == "imu"]
        self._estops = [samples.estop(name, state) for name in robot.sensors_of("estop")]
        self._jumps: list[plausibility.JointJumps | plausibility.ImuJumps] = [
            plausibility.JointJumps(robot, state, timeouts.period_ns, tally),
            *(plausibility.ImuJumps(name, state, tally) for name in imus),
        ]
        # A cause comes before its effects, since the first finding is the one reported.
        causes = [*self._estops, samples.drive_problems(state)]
        ages = samples.joint_age(robot, state, timeouts.joint)
        sensors = [
            *(samples.sensor_health(n, state, timeouts.sensors[n].most_ns) for n in self.sensors),
            *(samples.tilt(name, state, lambda: self.max_tilt_rad) for name in imus[:1]),
        ]
        self._when_off = [*causes, ages, samples.joint_values(robot, state), *sensors]
        when_on = [ages, samples.joint_values(robot, state, _HARD_OVERTRAVEL), *sensors]
        when_on.append(samples.drives_on(list(robot.joints), state))
        lone = samples.lone_silence(robot, state, timeouts.lone_ns)
        self._when_on = [*causes, *self._jumps, lone, *when_on]
        # The command that the motors were obeying when this tick's state was sampled.
        self._applied, self._standing = output.applied, JointCommand(len(robot.joints))
        self._last_sent = JointCommand(len(robot.joints))
        self._lateness, self._checked_ns = Lateness(robot, state, self.sensors, timeouts), 0
        self.overruns = progress.Overruns(robot.safety.max_missed_share)
        self._health = LoopHealth()
        self._trends: list[samples.Guard] = [
            lambda _: self._lateness.check(self._checked_ns),
            samples.future_samples(robot, state),
            plausibility.repeated_jumps([*robot.joints, *imus], self._jumps),
            *(plausibility.frozen_imu(name, state, robot.safety.max_frozen_s) for name in imus),
            plausibility.frozen_joints(robot, state, self._standing),
            progress.limp_drives(robot, state, self._standing, max_kp, timeouts.period_ns),
            progress.tracking(robot, state, output.requested),
            progress.overspeed(robot, state),
            progress.overtravel(robot, state),
            lambda now_ns: self.overruns.check(now_ns, self._health),
        ]
        self._delays = [
            samples.sensor_delay(name, state, timeouts.sensors[name].usual_ns)
            for name in self.sensors
        ]
        self._warn, self._device_warnings, self._warned = warn, state.warnings, 0
        self.strain = HeatAndSupply(robot, state, warn)
        self.trends_due_ns = self.wear_due_ns = 0
        self.trend: Problem | None = None

    def check(self, now_ns: int, is_commanding: bool) -> Problem | None:
        self._checked_ns = now_ns
        if is_commanding:
            return first_problem(self._when_on, now_ns)
        self._lateness.forget()
        for jumps in self._jumps:
            jumps.accept()
        return first_problem(self._when_off, now_ns)

    def review(self, now_ns: int, health: LoopHealth) -> None:
        self._health = health
        if now_ns >= self.trends_due_ns:
            self.trends_due_ns = now_ns + _TRENDS_EVERY_NS
            findings = [guard(now_ns) for guard in self._trends]  # each keeps a history: run all
            self.trend = next(filter(None, findings), None)
        if now_ns >= self.wear_due_ns:
            self.wear_due_ns = now_ns + _WEAR_EVERY_NS
            self.strain.check(now_ns)
            for problem in self._device_warnings[self._warned :]:
                self._warn(problem)
            self._warned = len(self._device_warnings)
        # Without polls, a motor is sampled as a command arrives, and before that has acted.
        self._standing.values[...] = (self._applied if health.polls else self._last_sent).values
        self._last_sent.values[...] = self._applied.values

    def resume(self, now_ns: int, checkpoint: Checkpoint) -> None:
        """Take the state as the last good sample, and the applied command as the standing one."""
        self.check(now_ns, is_commanding=False)
        self._standing.values[...] = self._last_sent.values[...] = self._applied.values
        self.trends_due_ns, self.wear_due_ns = checkpoint.trends_due_ns, checkpoint.wear_due_ns

    def estop(self) -> Problem | None:
        return first_problem(self._estops, 0)

    def against_arming(self) -> Problem | None:
        late = self._lateness.late or first_problem(self._delays, 0)
        return late or self.trend or self.strain.at(Level.WARNING)

"""What tells the joints where to go: a policy, a scripted motion, or a client's targets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reflexarc.runtime.clock import Clock
from reflexarc.runtime.core.modes import Mode
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.control import ControlSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import JointCommand, Problem, RobotState
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.budget import Budget


class LoopContext(NamedTuple):
    """What a controller is told once, before the first tick."""

    clock: Clock
    budget: Budget
    max_action_age_ns: int
    held: JointCommand  # always the core's command for the joints that the controller does not list
    tally: Tally
    warn: Callable[[Problem], None]


class ControlTick(NamedTuple):
    mode: Mode  # running; or holding or parking, in which it is to keep the robot at rest
    slot: int
    lag_slots: int  # under a held delay: from this tick to the one that is to send its result
    sample_ns: int  # the time that the state is of


class Origin(NamedTuple):
    """The observation that an action came from."""

    step: int
    slot: int
    joint_time_ns: list[float]
    sensor_time_ns: dict[str, float]
    dropped_steps: int = 0  # of its chunk, which had passed when that came


class Controller:
    """It reads `state` and knows no motor. Whatever it asks for passes the core's limits.

    While the core gives it control, each tick calls `step` and then `write`. Otherwise, `rest`.
    """

    is_on = False  # whether it has been stepped since it last rested
    has_stepped = False  # in this tick
    is_blending = False  # from one of its specs to another

    def __init__(
        self, robot: Robot, state: RobotState, specs: Sequence[ControlSpec], sensors_used: set[str]
    ) -> None:
        self.robot, self.state, self.sensors_used = robot, state, sensors_used
        self.specs = {spec.name: spec for spec in specs}
        self.fastest = max(specs, key=lambda spec: spec.rate_hz)

    def spec_named(self, name: str) -> ControlSpec:
        if name not in self.specs:
            raise InputError(f"there is no policy named '{name:.40}'. {suggest(name, self.specs)}")
        return self.specs[name]

    def measure_step_ns(self, clock: Clock) -> int:
        """How long a step takes on this computer, if that matters to the schedule."""
        return 0

    def attach(self, context: LoopContext) -> None:
        raise NotImplementedError

    def is_due(self, slot: int) -> bool:
        """Whether it takes a step by then, and so needs the freshest state."""
        raise NotImplementedError

    def step(self, tick: ControlTick) -> Problem | None:
        """Observe and compute, if a step is due. A problem stops the robot."""
        raise NotImplementedError

    def write(self, now_ns: int, command: JointCommand) -> Origin | None:
        """Change the last tick's request into this one's. Returns the observation behind it, the
        first time that one is acted on.
        """
        raise NotImplementedError

    def rest(self) -> None:
        self.is_on = self.has_stepped = False

    def switch(self, name: str, slot: int, lag_slots: int, requested: JointCommand) -> None:
        """To another of its specs, once the core has agreed."""
        raise NotImplementedError

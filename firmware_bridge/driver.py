"""What a driver is: all the devices on one bus."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from reflexarc.firmware_bridge.facts import Facts
from reflexarc.firmware_bridge.transports.can_link import CanLink
from reflexarc.firmware_bridge.transports.serial_link import SerialLink
from reflexarc.runtime.clock import NS_PER_MS, Clock
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Table
from reflexarc.runtime.hal import Floats, Gains, RobotState, Traffic
from reflexarc.runtime.statistics import Tally

Link = CanLink | SerialLink
WAKING_NS = NS_PER_MS // 2  # work in spare time ends this early, since waking up takes a while


class MotorState(RobotState):
    """A state as the devices see it: motor shafts, not joints, and the sensors' own axes."""

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        # A driver enters a motor here, by its joint's index, whenever it may have lost its turn
        # count: the value is the angle of which an unknown number of multiples is missing.
        self.lost_turns: dict[int, float] = {}
        self.only_doubted: set[int] = set()  # of those: it was silent, and may not have restarted
        self.facts = Facts()
        self.kept_off: set[int] = set()  # joints whose motors are left out of an enabling

    def report_to(self, state: RobotState) -> None:
        """What has no unit to convert goes straight into the joints' state."""
        self.sensor_problems, self.unanswered = state.sensor_problems, state.unanswered
        self.cutouts, self.warnings = state.cutouts, state.warnings
        self.sensor_delay_ns, self.drive_limit_nm = state.sensor_delay_ns, state.drive_limit_nm


@dataclass(frozen=True)
class DriverContext:
    """What a driver is made from. `names` are its joints and sensors in the robot file."""

    robot: Robot
    bus: str
    names: Sequence[str]
    state: MotorState
    clock: Clock
    tally: Tally


class Driver:
    """The constructor checks the settings and touches nothing. No method waits for a reply.

    The methods are those of `Backend`, in motor units, and their defaults suit a sensor.
    """

    bus_kind: ClassVar[Literal["can", "serial"]]
    asks = True  # False for devices that stream unasked
    has_motor_timeout: ClassVar[bool] = False  # whether its motors stop when commands do

    def __init__(self, context: DriverContext) -> None:
        self.origins: dict[str, str] = {}
        self.sample_ns = math.inf  # a stream gives its sample that is nearest to this time
        self._bus = context.bus
        self._motor_names = [name for name in context.names if name in context.robot.joints]

    def attach(self, link: Link) -> None:
        raise NotImplementedError

    def untimed_motors(self) -> dict[str, str]:
        """Those that would keep their last command for ever, with any way to change that."""
        return {} if self.has_motor_timeout else dict.fromkeys(self._motor_names, "")

    def known_origins(self) -> dict[str, str]:
        return self.origins

    def traffic(self) -> Traffic:
        """From frame sizes and the bit rate. The backend adds what the adapter holds back."""
        return Traffic(self._bus)

    def request(self, poll: bool) -> None:
        """Ask for state."""

    def collect(self) -> bool:
        """Take in what has arrived. Returns whether all that was asked for is there."""
        raise NotImplementedError

    def is_settled(self) -> bool:
        """Under a held delay: whether nothing can still come that is nearer to the time wanted."""
        return True

    def retry_at_ns(self) -> float:
        """When to give up on the replies that are missing, and `retry`."""
        return math.inf

    def retry(self) -> None:
        """Ask again for what is missing."""

    def give_up(self) -> None:
        """The tick has waited for what is missing, in vain."""

    def use_spare_time(self, until_ns: int) -> None:
        """Send what is not urgent, if the wire is free of it again by then."""

    def enable(self) -> None:
        pass

    def send(self, command: Floats) -> None:
        """`command` has a row for each of `JointCommand.FIELDS`, over all the robot's joints."""

    def transmit(self, most: int | None = None) -> int:
        """Write so many of the frames that `request` or `send` has prepared, or all of them.
        Returns when the last will have arrived, or 0.
        """
        return 0

    def disable(self) -> None:
        pass

    def clear_faults(self) -> None:
        pass

    def stop_frames(self, stop: Floats, keep_holding: bool) -> tuple[list[bytes], list[bytes]]:
        """As the link sends them. Motors that are off must stay off."""
        return [], []

    def prepare(self, gains: Gains) -> None:
        pass


def only_sensor(context: DriverContext, kind: str, options: type[Table] = Table) -> str:
    """The name of the one sensor that a simple driver serves, checked."""
    robot, name = context.robot, context.names[-1]
    key, sensor = robot.key_of(name), robot.sensors.get(name)
    if len(context.names) > 1 or sensor is None or sensor.type != kind:
        raise InputError(f"{key}: this device is one sensor of type '{kind}', alone on its line")
    options.parse(sensor.options, f"{key}.options")
    return name

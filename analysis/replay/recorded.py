"""What a replay takes from its recording: when inference ended, and a client's or a script's
commands.
"""

import math
from collections.abc import Callable

from reflexarc.runtime.controller import Controller, ControlTick, LoopContext
from reflexarc.runtime.files.control import ControlSpec
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import JointCommand, RobotState
from reflexarc.runtime.policy.network import Network


class RecordedController(Controller):
    """In the place of one that is no policy. It asks for `requested`."""

    def __init__(self, robot: Robot, spec: ControlSpec) -> None:
        super().__init__(robot, RobotState(robot), [spec], set())
        self.requested = JointCommand(len(robot.joints))

    def attach(self, context: LoopContext) -> None:
        pass

    def step(self, tick: ControlTick) -> None:
        self.is_on = True

    def write(self, now_ns: int, command: JointCommand) -> None:
        command.values[...] = self.requested.values


class RecordedInference:
    """The network runs on the input that it was started with, in the tick when its result came."""

    def __init__(self, network: Network, after: Callable[[], None]) -> None:
        self._network, self._after, self._input = network, after, network.input.copy()
        self.due = math.inf  # how many results this tick has

    def start(self) -> None:
        self._input[...] = self._network.input

    def finish(self) -> bool:
        if self.due < 1:
            return False
        self.due -= 1
        network, newer = self._network, self._network.input.copy()
        network.input[...] = self._input
        network.run()
        network.input[...] = newer
        self._after()
        return True

    def cancel(self) -> None:
        pass

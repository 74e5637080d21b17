"""Reading a robot with no means of moving it."""

from reflexarc.runtime.clock import Clock
from reflexarc.runtime.errors import RefusedError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Backend, RobotState


class Poller:
    """It keeps only the backend's three methods that ask and hear. Drivers give torque only to
    a motor that they were told to enable or to command, and nothing here can tell them that.
    """

    def __init__(self, backend: Backend, clock: Clock, period_ns: int) -> None:
        self._request, self._receive = backend.request, backend.receive
        self._use_spare_time = backend.use_spare_time
        self.clock, self._period_ns, self._due_ns = clock, period_ns, clock.now_ns()

    def tick(self) -> None:
        clock = self.clock
        self._use_spare_time(self._due_ns)
        clock.sleep_until(self._due_ns)
        self._due_ns = clock.now_ns() + self._period_ns
        self._request(True)
        self._receive(self._due_ns - self._period_ns // 4, None)


def refuse_torque(robot: Robot, state: RobotState, advice: str) -> None:
    if on := [name for name, is_on in zip(robot.joints, state.enabled, strict=True) if is_on]:
        raise RefusedError(
            f"the torque of {', '.join(on)} is on, and may be holding a load. It was left as it "
            f"is. Support the robot, then {advice}."
        )

"""A whole robot as one backend, from another package. See docs/backends.md."""

from typing import Any, ClassVar

from reflexarc.runtime import plugins
from reflexarc.runtime.clock import Clock
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Table, in_file
from reflexarc.runtime.hal import Backend, RobotState
from reflexarc.runtime.statistics import Tally


class RobotBackend(Backend):
    """Making one checks the robot file, and sets `ports`. Only `open` may reach the robot."""

    Options: ClassVar[type[Table]] = Table  # the keys of `backend.options`
    has_motor_timeout = False  # whether the motors stop by themselves when commands end

    def __init__(self, robot: Robot, state: RobotState, clock: Clock, tally: Tally) -> None:
        assert robot.backend
        self.robot, self.state, self.clock, self.tally = robot, state, clock, tally
        self.options: Any = self.Options.parse(robot.backend.options, "backend.options")

    def open(self) -> None:
        """Raises `DeviceError` if the robot cannot be reached. It must start no torque."""

    def close(self) -> None:
        """Also called after an `open` that failed."""

    def origins(self) -> dict[str, str]:
        state = self.state
        times_ns = dict(zip(self.robot.joints, state.time_ns, strict=True))
        times_ns |= {
            n: ns for n, ns in state.sensor_time_ns.items() if not self.robot.sensors[n].external
        }
        return {name: "real" for name, time_ns in times_ns.items() if time_ns > 0}


def make_plugin(robot: Robot, state: RobotState, clock: Clock, tally: Tally) -> RobotBackend:
    assert robot.backend
    with in_file(robot.path):
        kind = plugins.find("reflexarc.backends", robot.backend.name, {}, "backend.name")
        if not (isinstance(kind, type) and issubclass(kind, RobotBackend)):
            raise InputError(
                f"backend.name: the plugin for '{robot.backend.name}' is no subclass of "
                "RobotBackend. Mend its entry point."
            )
        return kind(robot, state, clock, tally)


def require_stoppable(backend: RobotBackend, is_open: bool = False) -> None:
    """What real motors need. Ports have their descriptors only once they are open."""
    robot, safety = backend.robot, backend.robot.safety
    has_ports = any(not is_open or ports.descriptors() for ports in backend.ports)
    if not (has_ports or safety.accept_no_guardian):
        raise InputError(
            f"{robot.path}: safety.accept_no_guardian: this backend has no port through which the "
            "guardian process could stop the motors if the loop died or hung. Set this key to "
            "true only if something else stops them, such as a hardware e-stop."
        )
    has_timeout = backend.has_motor_timeout and safety.motor_timeout_s
    if not (has_timeout or safety.accept_no_motor_timeout):
        raise InputError(
            f"{robot.path}: safety.accept_no_motor_timeout: this backend's motors have no timeout "
            "of their own, so they would keep their last command if the computer or the cable "
            "died. Set this key to true only if the robot has a hardware e-stop."
        )

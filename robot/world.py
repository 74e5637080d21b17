"""A world gives the loop a clock and a backend. This is the real one; `hil` has the twin's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from reflexarc.robot.options import Options, WorldName
from reflexarc.runtime.clock import Clock, RealClock, to_ns
from reflexarc.runtime.controller import Controller
from reflexarc.runtime.core.guards.samples import watched_sensors
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.calibration_place import require_applied, require_calibrated
from reflexarc.runtime.files.placeholders import refuse_placeholders
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Backend
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.rates import rates_for


@dataclass(frozen=True)
class World:
    clock: Clock
    backend: Backend
    real_joints: Sequence[str] = ()  # those on the robot file's own buses
    notices: Sequence[str] = ()

    def hold_in_pose(self, pose: Mapping[str, float], wait: Callable[[], None]) -> None:
        """With its motors off. A person does this for a real robot."""


Opener = Callable[[Controller, Options, Tally, ExitStack], World]  # the stack closes it


def open_hardware(
    controller: Controller, options: Options, tally: Tally, stack: ExitStack
) -> World:
    require_devices(controller.robot, controller.sensors_used, "hardware")
    require_fit_for_torque(controller.robot)
    return open_hardware_unarmed(controller, options, tally, stack)


def open_hardware_unarmed(
    controller: Controller, options: Options, tally: Tally, stack: ExitStack
) -> World:
    """For a caller that never switches a motor on, and so may have any adapter and any limits."""
    from reflexarc.firmware_bridge.backend import DeviceBackend  # `sim` needs no python-can

    robot, clock = controller.robot, real_clock(controller)
    require_devices(controller.robot, controller.sensors_used, "hardware")
    require_applied(robot)
    devices = stack.enter_context(closing(DeviceBackend(robot, controller.state, clock, tally)))
    devices.open(robot.buses)
    return World(clock, devices, list(robot.joints))


def real_clock(controller: Controller) -> RealClock:
    """At a high rate the spin is shortened, so that other programs still get the core."""
    bus_ns = rates_for(controller.robot, controller.fastest).bus_ns
    return RealClock(min(to_ns(controller.robot.timing.spin_s), bus_ns // 5))


def require_fit_for_torque(robot: Robot, only: Collection[str] | None = None) -> None:
    """What real motors need. The robot has been through `calibrated`."""
    from reflexarc.firmware_bridge.transports.links import require_guarded

    require_guarded(robot)
    refuse_placeholders(robot, only)
    require_applied(robot, only)
    require_calibrated(robot, only)


def require_devices(robot: Robot, sensors_used: Collection[str], world: WorldName) -> None:
    sensors = watched_sensors(robot, sensors_used)
    sim_only = [name for name in sensors if robot.sensors[name].sim_only]
    if sim_only and world == "hardware":
        is_velocity = robot.sensors[sim_only[0]].type == "velocity"
        fix = "learn it with `reflexarc estimator`" if is_velocity else "add a device for it"
        raise InputError(
            f"{robot.path}: sensors.{sim_only[0]}: is sim_only, and this run needs it. No real "
            f"sensor gives this input: {fix}, or use a policy that does not read it."
        )
    for name in (*robot.joints, *sensors):
        external = name in robot.sensors and robot.sensors[name].external
        if robot.devices()[name].device is None and name not in sim_only and not external:
            raise InputError(
                f"{robot.path}: {robot.key_of(name)}: has no `device`, so it cannot run on "
                f"{world}. Give it a device and a bus, or use --on sim."
            )

"""The three worlds. Each gives the loop a clock and a backend, and nothing else."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reflexarc.hil.monitor.promises import Promises
from reflexarc.hil.options import Options, WorldName
from reflexarc.runtime.clock import NS_PER_MS, Clock, RealClock, VirtualClock, to_ns
from reflexarc.runtime.errors import InputError, require_extra
from reflexarc.runtime.files.calibration_place import (
    calibrated,
    require_applied,
    require_calibrated,
)
from reflexarc.runtime.files.names import matching
from reflexarc.runtime.files.placeholders import refuse_placeholders
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Backend, CombinedBackend
from reflexarc.runtime.policy.pipeline import Pipeline
from reflexarc.runtime.safety.guards import watched_sensors
from reflexarc.runtime.statistics import Tally
from reflexarc.runtime.timing.rates import rates_for

if TYPE_CHECKING:
    from reflexarc.hil.rig import RigControl

_REAL_TIME_SLACK_NS = 100 * NS_PER_MS


@dataclass(frozen=True)
class World:
    clock: Clock
    backend: Backend
    rig: "RigControl | None"  # None on hardware
    real_joints: Sequence[str] = ()  # those on the robot file's own buses
    notices: Sequence[str] = ()


Opener = Callable[[Pipeline, Options, Tally, ExitStack], World]


def open_world(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    """Imports are late because the robot has no MuJoCo, and `sim` needs no python-can."""
    robot = pipeline.robot
    _check_options(pipeline, options)
    if options.has_real_motors:
        require_fit_for_torque(robot, _real_joints(robot, options.real) or None)
    elif options.on == "wire":  # which must not pass what hardware would refuse
        from reflexarc.firmware_bridge.transports.links import require_guarded

        require_guarded(robot)
    return _open(pipeline, options, tally, stack)


def open_without_arming(
    pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack
) -> World:
    """For a caller that never switches a motor on, and so may have any adapter and any limits."""
    _check_options(pipeline, options)
    if options.has_real_motors:
        require_applied(pipeline.robot, _real_joints(pipeline.robot, options.real) or None)
    return _open(pipeline, options, tally, stack)


def _check_options(pipeline: Pipeline, options: Options) -> None:
    if options.real and options.on != "wire":
        raise InputError("--real mixes real motors with emulated ones. Use it with --on wire.")
    if options.on != "sim":
        require_devices(pipeline, options.on)


def _open(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    if options.on != "hardware":
        require_extra("sim", "mujoco")
    opener = {"sim": _sim, "wire": _wire, "hardware": _hardware}[options.on]
    world = (_mixed if options.real else opener)(pipeline, options, tally, stack)
    stack.callback(world.backend.close)
    return world


def robot_for(robot: Robot, on: WorldName, real: Sequence[str] = ()) -> Robot:
    """With its calibration, for those of its devices that are real."""
    if on == "hardware":
        return calibrated(robot)
    return calibrated(robot, _real_joints(robot, real)) if real else robot


def _real_joints(robot: Robot, patterns: Sequence[str]) -> list[str]:
    return [name for pattern in patterns for name in matching(pattern, [*robot.joints], "--real")]


def require_fit_for_torque(robot: Robot, only: Collection[str] | None = None) -> None:
    """What real motors need. The robot has been through `calibrated`."""
    from reflexarc.firmware_bridge.transports.links import require_guarded

    require_guarded(robot)
    refuse_placeholders(robot, only)
    require_applied(robot, only)
    require_calibrated(robot, only)


def real_clock(pipeline: Pipeline) -> RealClock:
    """At a high rate the spin is shortened, so that other programs still get the core."""
    bus_ns = rates_for(pipeline.robot, pipeline.policy).bus_ns
    return RealClock(min(to_ns(pipeline.robot.timing.spin_s), bus_ns // 5))


def require_devices(pipeline: Pipeline, world: WorldName) -> None:
    robot = pipeline.robot
    sensors = watched_sensors(robot, pipeline.sensors_used)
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


def _sim(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    from reflexarc.hil.rig import Rig
    from reflexarc.hil.sim_backend import SimJoints, SimSensors

    robot, state = pipeline.robot, pipeline.state
    timeline = VirtualClock(RealClock().now_ns() if options.real_time else 0)
    clock: Clock = real_clock(pipeline) if options.real_time else timeline
    rig = Rig(options.twin_robot or robot, timeline, options.seed)
    rig.set_gantry(options.gantry)
    simulated = [name for name, sensor in robot.sensors.items() if not sensor.external]
    backend = CombinedBackend(SimJoints(rig, state, clock), SimSensors(rig, state, simulated))
    return World(clock, backend, rig)


def _wire(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    from reflexarc.firmware_bridge.backend import DeviceBackend
    from reflexarc.hil.rig import Rig
    from reflexarc.hil.wire.remote_rig import RemoteRig
    from reflexarc.hil.wire.virtual_ports import VirtualPorts

    robot, state, truth = pipeline.robot, pipeline.state, options.twin_robot or pipeline.robot
    clock: Clock = real_clock(pipeline) if options.real_time else VirtualClock()
    devices = DeviceBackend(robot, state, clock, tally)
    promises = _promises(truth, pipeline, options)
    rig: RigControl
    if isinstance(clock, VirtualClock):
        rig = local = Rig(truth, clock, options.seed, promises)
        rig.set_gantry(options.gantry)
        assert local.devices
        ports = VirtualPorts(local.devices, clock)
        devices.open(robot.buses, ports.open_bus, ports.open_port)
    else:
        rig = remote = stack.enter_context(RemoteRig(promises, options.seed, options.gantry))
        devices.open(remote.robot.buses)
    return World(clock, _with_sim_only_sensors(devices, rig, pipeline), rig)


def _mixed(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    """Each side has drivers and links of its own, so a bus in the file can be on both."""
    from reflexarc.firmware_bridge.backend import DeviceBackend
    from reflexarc.hil.wire.mirror import MeasuredToMirror
    from reflexarc.hil.wire.real_joints import choose_joints, without_devices
    from reflexarc.hil.wire.remote_rig import RemoteRig

    robot, state, clock = pipeline.robot, pipeline.state, real_clock(pipeline)
    names = choose_joints(robot, options.real, "--real")
    on_desk = {*names, *robot.sensors_of("estop")}  # real motors need the real switch
    others = robot.devices().keys() - on_desk
    real = DeviceBackend(without_devices(robot, others), state, clock, tally)
    emulated = DeviceBackend(without_devices(robot, on_desk), state, clock, tally)
    real.open(robot.buses)
    stack.callback(real.close)
    promises = _promises(without_devices(options.twin_robot or robot, on_desk), pipeline, options)
    rig = stack.enter_context(RemoteRig(promises, options.seed, options.gantry))
    emulated.open(rig.robot.buses)
    # The real motors come first: for a stop, and so that their lost replies are asked for again.
    devices = CombinedBackend(real, emulated, MeasuredToMirror(state, rig.mirror))
    notices = [f"real motors will move once armed: {', '.join(names)}"]
    backend = _with_sim_only_sensors(devices, rig, pipeline)
    return World(clock, backend, rig, names, notices)


def _promises(truth: Robot, pipeline: Pipeline, options: Options) -> Promises:
    sensors = frozenset(watched_sensors(pipeline.robot, pipeline.sensors_used))
    period_ns = rates_for(pipeline.robot, pipeline.policy).safety_ns
    return Promises(truth, period_ns, sensors, _REAL_TIME_SLACK_NS * options.real_time)


def _with_sim_only_sensors(devices: Backend, rig: "RigControl", pipeline: Pipeline) -> Backend:
    from reflexarc.hil.sim_backend import SimSensors

    names = [name for name, sensor in pipeline.robot.sensors.items() if sensor.sim_only]
    return CombinedBackend(devices, SimSensors(rig, pipeline.state, names)) if names else devices


def _hardware(pipeline: Pipeline, options: Options, tally: Tally, stack: ExitStack) -> World:
    from reflexarc.firmware_bridge.backend import DeviceBackend

    clock = real_clock(pipeline)
    devices = DeviceBackend(pipeline.robot, pipeline.state, clock, tally)
    devices.open(pipeline.robot.buses)
    return World(clock, devices, None, list(pipeline.robot.joints))

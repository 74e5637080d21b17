"""`reflexarc stream`: the pose, the gains, and what a client may ask of each drive."""

import math

from reflexarc.firmware_bridge.odrive.protocol import MAX_TORQUE_FF_NM, MAX_VELOCITY_FF_RAD_S
from reflexarc.robot.calibration.readings import is_servo
from reflexarc.robot.gains import GainSources, choose_gains
from reflexarc.runtime.control.targets import FIELDS, Allowed
from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.control import ControlSpec, JointSetting, Start
from reflexarc.runtime.files.robot import Joint, Robot
from reflexarc.runtime.stream import StreamedTargets

_RATE_HZ = 50.0


def make_stream(
    robot: Robot,
    given: GainSources,
    is_real: bool,
    rate_hz: float | None = None,
    timeout_s: float = 0.2,
) -> StreamedTargets:
    policy = given.policy
    pose = {name: each.default_rad for name, each in policy.joints.items()} if policy else {}
    for name in pose.keys() - robot.joints.keys():
        raise InputError(
            f"--policy: the robot has no joint '{name}'. {suggest(name, robot.joints)}"
        )
    usual_hz = policy.rate_hz if policy else min(_RATE_HZ, robot.timing.bus_rate_hz or math.inf)
    spec = ControlSpec(
        name="stream",
        path=robot.path,
        rate_hz=rate_hz or usual_hz,
        joints={
            name: JointSetting(pose.get(name, math.nan), *choose_gains(robot, name, given, is_real))
            for name in robot.joints
        },
        max_tilt_rad=policy.max_tilt_rad if policy else None,
        start=policy.start if policy else Start(max_tilt_rad=robot.safety.max_tilt_rad),
        needs_a_tick_to_park=True,
    )
    if timeout_s < (least_s := 2 / spec.rate_hz):
        raise InputError(f"--timeout: at {spec.rate_hz:g} Hz, give {least_s:g} s or more.")
    allowed = {name: _allowed(joint, spec.joints[name]) for name, joint in robot.joints.items()}
    rules = {field: {name: each[field] for name, each in allowed.items()} for field in FIELDS}
    return StreamedTargets(robot, spec, rules, timeout_s)


def _allowed(joint: Joint, setting: JointSetting) -> dict[str, Allowed]:
    """The same in every world, so that a client that works in `sim` works on the robot."""
    kp, kd = setting.kp, setting.kd
    prepared = "the drives were set up for that. Start `reflexarc stream` with a higher"
    allowed = {
        "position": Allowed(None),
        "velocity": Allowed(0.0),
        "kp": Allowed(kp, 0, kp, f"{prepared} --kp"),
        "kd": Allowed(kd, 0, kd, f"{prepared} --kd"),
        "torque": Allowed(0.0),
    }
    if not kp:
        reason = "this joint has no stiffness. Give it a velocity or a torque"
        allowed |= {"position": Allowed(None, 0, 0, reason), "kp": Allowed(0.0, 0, 0, reason)}
    if joint.device and is_servo(joint):
        reason = f"a {joint.device} takes only a position and a kp"
        allowed |= dict.fromkeys(("velocity", "torque"), Allowed(0.0, 0, 0, reason))
        allowed["kd"] = Allowed(kd, kd, kd, reason)
    elif joint.family == "odrive":
        reason = "an ODrive's frame holds no more"
        speed, torque = MAX_VELOCITY_FF_RAD_S / joint.gear, MAX_TORQUE_FF_NM * joint.gear
        allowed["velocity"] = Allowed(0.0, -speed, speed, reason)
        allowed["torque"] = Allowed(0.0, -torque, torque, reason)
        if kp:
            allowed["kd"] = Allowed(kd, kd, kd, "an ODrive's stiffness depends on its damping")
    return allowed

"""Whether a recording is of a real robot, of this one, and new to its actuator models."""

from collections.abc import Mapping

from reflexarc.analysis.blocks import Reader
from reflexarc.runtime.files.robot import Robot

_NOT_REAL = {
    "simulated": "its motors were simulated",
    "emulated": "its motors were emulated",
    "unknown": "it does not say whether its motors were real",
}


def real_joints(reader: Reader) -> list[str]:
    """Once it has been read. Nothing real moves in `sim` or in virtual time, whatever it says."""
    if reader.about["world"] == "sim" or reader.about["clock"] != "real":
        return []
    return [name for name in reader.robot.joints if reader.origins.get(name) == "real"]


def origin_of(reader: Reader) -> str:
    world, said = reader.about["world"], set(reader.origins.values())
    if real := real_joints(reader):
        is_all = world == "hardware" and said == {"real"} and len(real) == len(reader.robot.joints)
        return "real" if is_all else "mixed"
    if world == "sim":
        return "simulated"
    return "emulated" if world == "wire" or "emulated" in said else "unknown"


def other_robot(recorded: Robot, robot: Robot) -> str | None:
    """Limits and gains may have changed since. The name and the joints may not."""
    if recorded.name != robot.name:
        return f"it is of the robot '{recorded.name}', and not '{robot.name}'"
    if differing := sorted(recorded.joints.keys() ^ robot.joints.keys()):
        return f"it is of a robot with other joints: only one of the two has {differing[0]}"
    return None


def why_not(reader: Reader, robot: Robot, fitted: Mapping[str, str]) -> str | None:
    """Why it is no evidence about `robot`. `fitted` names the models by their logs' digests."""
    if reason := _NOT_REAL.get(origin_of(reader)) or other_robot(reader.robot, robot):
        return reason
    model = fitted.get(reader.sha256)
    return f"the actuator model {model} was fitted on it" if model else None

"""Whether a recording is of a real robot, of this one, and new to its actuator models."""

from collections.abc import Mapping

from reflexarc.analysis.blocks import Reader
from reflexarc.hil.actuators.placing import IDEAL
from reflexarc.models.actuators.model_file import find_model, load_model
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import resolve_path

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


def fitted_digests(robot: Robot) -> dict[str, str]:
    """For each log that a fit has used, the actuator model that came of it."""
    given = {j.actuator for j in robot.joints.values() if isinstance(j.actuator, str)} - {IDEAL}
    return {
        source.sha256: name
        for name in sorted(given)
        for source in load_model(find_model(name, resolve_path(name, robot.path, "actuator"))).data
    }


def other_robot(recorded: Robot, robot: Robot) -> str | None:
    """Limits and gains may have changed since. The name and the joints may not."""
    if recorded.name != robot.name:
        return f"it is of the robot '{recorded.name}', and not '{robot.name}'"
    if differing := sorted(recorded.joints.keys() ^ robot.joints.keys()):
        return f"it is of a robot with other joints: only one of the two has {differing[0]}"
    return None


def why_not(reader: Reader, robot: Robot, sha256: str, fitted: Mapping[str, str]) -> str | None:
    if reason := _NOT_REAL.get(origin_of(reader)) or other_robot(reader.robot, robot):
        return reason
    return f"the actuator model {fitted[sha256]} was fitted on it" if sha256 in fitted else None

"""The text of a new robot file. All that the model does not say is marked TODO."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexarc.models.importers import toml_text
from reflexarc.models.importers.robot.imu import Imu
from reflexarc.models.importers.robot.survey import Limits
from reflexarc.models.importers.toml_text import inline, key
from reflexarc.runtime.files.placeholders import mark
from reflexarc.runtime.files.robot import FORMAT

_BUSES = """
# TODO, for wire and hardware: the buses. docs/devices.md lists the motors and the IMUs.
# [buses]
# motors = { channel = "can0" }
# imu = { port = "/dev/serial/by-id/...", baud = 921600 }
"""
_MOTORS = """\
# TODO, for wire and hardware: the motor and its bus, here in "*" or in patterns such as "left_*":
#   device = "robstride/RS06", bus = "motors"
# and in each joint below its id, and where needed sign = -1, gear and offset_rad."""
_JOINTS = """
# In the order of the model's actuators, or else of its joints. A Unitree deploy.yaml's motor
# indices count these lines; everything else goes by name.
[joints]"""
_CONTACT = """
# If the policy observes foot contacts, one for each:
# [sensors.left_foot]
# type = "contact"
# body = "BODY"\
"""
_GRIPPER = re.compile("gripper|finger|jaw|claw", re.IGNORECASE)


class Plan(NamedTuple):
    name: str
    scene: str
    keyframe: str | None
    joints: Mapping[str, Limits]
    floats: bool
    imu: Imu | None


def robot_text(plan: Plan, preamble: Sequence[str]) -> str:
    lines = [line for paragraph in preamble for line in toml_text.comment(paragraph)]
    lines += ["", f"format = {FORMAT}", f"name = {inline(plan.name)}"]
    lines += ["", "[twin]", f"scene = {inline(plan.scene)}"]
    lines += [f"keyframe = {inline(plan.keyframe)}"] * bool(plan.keyframe)
    lines += ["", *_safety(plan), _BUSES, *_joints(plan)]
    return "\n".join(lines + _sensors(plan)) + "\n"


def _safety(plan: Plan) -> list[str]:
    lines = ["[safety]"]
    if not plan.floats:
        lines.append('stop = "hold"  # TODO: confirm. It keeps its load up; "damp" lets it sink')
        return lines
    lines.append('stop = "damp"  # TODO: confirm. It sinks slowly; "hold" keeps it stiff')
    lines.append(
        '# park = "lie_down"  # if `check` finds that it can; else a park waits for support'
    )
    balances = sum("continuous" in limits.known for limits in plan.joints.values()) == 2
    if balances:
        return [
            *lines,
            'hold = "policy"  # TODO: confirm. On two wheels, only its policy keeps it up',
        ]
    return [*lines, '# hold = "policy"  # for a robot that stands only while its policy runs']


def _joints(plan: Plan) -> list[str]:
    """The commonest placeholders are written once, as defaults."""
    guesses = [limits.placeholders for limits in plan.joints.values()]
    shared: dict[str, Any] = {}
    for name in ("max_torque_nm", "max_velocity_rad_s"):
        if values := [guess[name] for guess in guesses if name in guess]:
            shared[name] = max(values, key=values.count)
    lines = ["[defaults]", _MOTORS, f'"*" = {inline(shared)}{mark(shared)}', _JOINTS]
    for name, (known, guess, is_slide) in plan.joints.items():
        own = {k: value for k, value in guess.items() if shared.get(k) != value}
        lines += ["# It slides: metres and newtons."] * is_slide
        table = known | own | ({"sliding": True} if is_slide else {})
        if _GRIPPER.search(name) and "range_rad" in table:
            lines.append("# By its name a gripper, which may stall and keeps its force in a stop.")
            table["gripper"] = True
        lines.append(f"{key(name)} = {inline(table)}{mark(own)}")
    return lines


def _sensors(plan: Plan) -> list[str]:
    if plan.imu is None:
        return []

    def header(name: str) -> str:
        names = (name + "_" * count for count in itertools.count())
        return f"[sensors.{next(name for name in names if name not in plan.joints)}]"

    site = [f"site = {inline(plan.imu.site)}"] * bool(plan.imu.site)
    velocity = [header("base_velocity"), 'type = "velocity"', *site, "sim_only = true"]
    return [
        "",
        header("imu"),
        'type = "imu"',
        *([f"{site[0]}  # the frame that the policy sees"] if site else ["# In the base's frame."]),
        "# TODO, for wire and hardware: the device, and where its own x, y and z point.",
        '# device = "hipnuc"',
        '# bus = "imu"',
        f"# mounting = {inline(plan.imu.mounting)}",
        "",
        "# For a policy that observes linear velocity. No real sensor gives it: for hardware,",
        "# learn it with `reflexarc estimator`.",
        *(line if plan.imu.has_velocimeter else f"# {line}" for line in velocity),
        _CONTACT,
    ]

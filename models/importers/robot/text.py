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
# TODO, for wire and hardware: the motor and its bus, here in "*", or for some of the joints in a
# table such as [defaults."left_*"] at the end of the file:
#   device = "robstride/RS06", bus = "motors"\
"""
_JOINTS = """
# In the order of the model's actuators, or else of its joints. A Unitree deploy.yaml's motor
# indices count these lines; everything else goes by name.
# TODO: `reflexarc scan --assign` gives new motors these ids. If yours have ids, put those here.
# Give a joint a `gear` if its motor drives it through a belt or a further gearbox.
[joints]"""
_CONTACT = """
# If the policy observes foot contacts, one for each:
# [sensors.left_foot]
# type = "contact"
# body = "BODY"\
"""
_GRIPPER = re.compile("gripper|finger|jaw|claw", re.IGNORECASE)


class RobotDraft(NamedTuple):
    name: str
    scene: str
    keyframe: str | None
    joints: Mapping[str, Limits]
    floats: bool
    imu: Imu | None


def robot_text(draft: RobotDraft, preamble: Sequence[str]) -> str:
    lines = [line for paragraph in preamble for line in toml_text.comment(paragraph)]
    lines += ["", f"format = {FORMAT}", f"name = {inline(draft.name)}"]
    lines += ["", "[twin]", f"scene = {inline(draft.scene)}"]
    if draft.keyframe:
        lines.append(f"keyframe = {inline(draft.keyframe)}")
    lines += ["", *_safety(draft), _BUSES, *_joints(draft)]
    return "\n".join(lines + _sensors(draft)) + "\n"


def _safety(draft: RobotDraft) -> list[str]:
    lines = ["[safety]"]
    if not draft.floats:
        lines.append('stop = "hold"  # TODO: confirm. It keeps its load up; "damp" lets it sink')
        return lines
    lines.append('stop = "damp"  # TODO: confirm. It sinks slowly; "hold" keeps it stiff')
    lines.append(
        '# park = "lie_down"  # if `check` finds that it can; else a park waits for support'
    )
    balances = sum("continuous" in limits.known for limits in draft.joints.values()) == 2
    if balances:
        return [
            *lines,
            'hold = "policy"  # TODO: confirm. On two wheels, only its policy keeps it up',
        ]
    return [*lines, '# hold = "policy"  # for a robot that stands only while its policy runs']


def _joints(draft: RobotDraft) -> list[str]:
    """The commonest placeholders are written once, as defaults."""
    guesses = [limits.placeholders for limits in draft.joints.values()]
    shared: dict[str, Any] = {}
    for name in ("max_torque_nm", "max_velocity_rad_s"):
        if values := [guess[name] for guess in guesses if name in guess]:
            shared[name] = max(values, key=values.count)
    lines = ["[defaults]", _MOTORS, f'"*" = {inline(shared)}{mark(shared)}', _JOINTS]
    for number, (name, (known, guess, is_slide)) in enumerate(draft.joints.items(), 1):
        own = {k: value for k, value in guess.items() if shared.get(k) != value}
        table = {"id": number} | known | own
        if is_slide:
            lines.append("# It slides: metres and newtons.")
            table["sliding"] = True
        if _GRIPPER.search(name) and "range_rad" in table:
            lines.append("# By its name a gripper, which may stall and keeps its force in a stop.")
            table["gripper"] = True
        lines.append(f"{key(name)} = {inline(table)}{mark(own)}")
    return lines


def _sensors(draft: RobotDraft) -> list[str]:
    """The IMU's table is last, so that its device can be pasted at the end of the file."""
    if draft.imu is None:
        return []

    def header(name: str) -> str:
        names = (name + "_" * count for count in itertools.count())
        return f"[sensors.{next(name for name in names if name not in draft.joints)}]"

    site = [f"site = {inline(draft.imu.site)}"] if draft.imu.site else []
    velocity = [header("base_velocity"), 'type = "velocity"', *site, "sim_only = true"]
    return [
        "",
        "# For a policy that observes linear velocity. No real sensor gives it: for hardware,",
        "# learn it with `reflexarc estimator`.",
        *(line if draft.imu.has_velocimeter else f"# {line}" for line in velocity),
        _CONTACT,
        "",
        header("imu"),
        'type = "imu"',
        f"{site[0]}  # the frame that the policy sees" if site else "# In the base's frame.",
        "# TODO, for wire and hardware: the device, and where its own x, y and z point.",
        '# device = "hipnuc"',
        '# bus = "imu"',
        f"# mounting = {inline(draft.imu.mounting)}",
    ]

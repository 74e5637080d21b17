"""LeRobot's calibration file: for each servo, the ticks at the two ends of its travel.

Its `homing_offset` is kept in the servo, which reports ticks with that already applied. It is
recorded too, so that the driver can refuse a servo that has another.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from reflexarc.firmware_bridge.servos.settings import MIDDLE, TICK_RAD, TICKS, HomingOffset
from reflexarc.robot.calibration import solving
from reflexarc.robot.calibration.prompts import Measured
from reflexarc.robot.calibration.readings import is_servo
from reflexarc.robot.calibration.store import CalibrationStore
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.calibration import JointCalibration, binding
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import Table, in_file, read_text

_MOST_MISMATCH = 0.2  # of the travel
_Tick = Annotated[int, Field(ge=0, lt=TICKS)]


class _Motor(Table):
    id: int
    drive_mode: Literal[0, 1]
    homing_offset: HomingOffset
    range_min: _Tick
    range_max: _Tick


def import_lerobot(
    path: Path, robot: Robot, names: Collection[str], store: CalibrationStore
) -> None:
    motors = _read(path)
    servos = [n for n, joint in robot.joints.items() if joint.device and is_servo(joint)]
    with in_file(path):
        paired = {_joint_of(key, motor, robot, servos): motor for key, motor in motors.items()}
        if len(paired) < len(motors):
            raise InputError("two of its motors have one id. Name them as the robot file does.")
    for name, motor in paired.items():
        if name not in names:
            continue
        if isinstance(outcome := _converted(robot, name, motor), str):
            store.leave_out([name], "failed", f"{outcome} Calibrate it with --only {name}.")
        else:
            store.add({name: outcome})


def _read(path: Path) -> dict[str, _Motor]:
    text = read_text(path)
    with in_file(path):
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not JSON ({error}). Give LeRobot's own file.") from None
        if not (isinstance(content, dict) and content):
            raise InputError("has no motors. Give a file from LeRobot's calibration folder.")
        if "motor_names" in content:
            raise InputError(
                "is in LeRobot's old format, which has no travel. Calibrate with reflexarc instead."
            )
        return {key: _Motor.parse(values, key) for key, values in content.items()}


def _joint_of(key: str, motor: _Motor, robot: Robot, servos: list[str]) -> str:
    """By its name, or else by its id."""
    found = [n for n in ([key] if key in servos else servos) if robot.joints[n].id == motor.id]
    if len(found) != 1:
        what = "several servos" if found else "no such servo"
        raise InputError(
            f"{key}: has id {motor.id}, which fits {what} "
            f"in {robot.path}. Is it this robot's file? Names and ids must agree."
        )
    return found[0]


def _converted(robot: Robot, name: str, motor: _Motor) -> Measured | str:
    joint, warnings, travel = robot.joints[name], [], None
    ends = [(tick - MIDDLE) * TICK_RAD / joint.gear for tick in (motor.range_min, motor.range_max)]
    span, wanted = ends[1] - ends[0], joint.travel[1] - joint.travel[0]
    if name in robot.coupled_joints():
        return "LeRobot knows nothing of coupled joints."
    offset = solving.centred_offset(joint, joint.sign, ends)
    if (motor.range_min, motor.range_max) == (0, TICKS - 1):
        offset = -joint.sign * sum(ends) / 2
        warnings.append("LeRobot did not sweep it, so its zero is the pose that was held by eye")
    elif abs(span - wanted) > _MOST_MISMATCH * wanted:
        return solving.span_problem(joint, span)
    else:
        travel = solving.narrowed(joint, *sorted(joint.sign * end + offset for end in ends))
        if abs(span - wanted) > solving.tolerance_rad(joint):
            warnings.append(
                f"its stops are {span:.2f} rad apart, not {wanted:.2f}, so its zero may be out by "
                f"{abs(span - wanted) / 2:.2f}"
            )
    if motor.drive_mode:
        warnings.append("LeRobot reverses it. Make sure that the robot file's `sign` is right")
    entry = JointCalibration(
        **binding(robot, name),
        sign=joint.sign,
        offset_rad=round(offset, 5),
        range_rad=travel,
        homing_offset=motor.homing_offset,
        method="lerobot",
    )
    return Measured(entry, warnings)

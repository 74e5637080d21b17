"""From where the shafts were to signs, offsets and travel. No I/O.

`matrix @ joints = signs * shafts + offsets`, where a plain joint's matrix is [[1]].
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from reflexarc.robot.calibration.readings import is_servo
from reflexarc.runtime.files.robot import Joint
from reflexarc.runtime.hal import Floats

Sign = Literal[1, -1]
_SIGNS: tuple[Sign, Sign] = 1, -1
_MOST_STRAY = 0.5  # of one coupled joint's move, by which the other may have gone along


def tolerance_rad(joint: Joint) -> float:
    """How far stops may be from the model's and still give the zero, which is then out by half
    of that at most. Less for a short travel, which may be in metres.
    """
    return min(0.04, 0.05 * (joint.travel[1] - joint.travel[0]))


def find_signs(matrix: Floats, moves: Floats) -> list[Sign] | None:
    """Column j of `moves` is how the shafts turned while joint j was moved up by hand."""
    fitting = []
    for signs in itertools.product(_SIGNS, repeat=len(matrix)):
        moved = np.linalg.solve(matrix, np.array(signs)[:, None] * moves)
        own = np.diag(moved)
        if (own > 0).all() and (np.abs(moved - np.diag(own)) < _MOST_STRAY * own).all():
            fitting.append(list(signs))
    return fitting[0] if len(fitting) == 1 else None


def centred_offset(joint: Joint, sign: int, ends: Sequence[float]) -> float:
    """Both stops are pressed alike, so their give cancels."""
    return (sum(joint.travel) - sign * sum(ends)) / 2


def usual_offset(joint: Joint, offset: float, turn_rad: float | None) -> float:
    """Of the offsets that differ by whole turns: for a servo, the one that puts its travel in its
    encoder's turn, and for others, which find their turn at each start, the nearest to the file's.
    """
    if not turn_rad:
        return offset
    wanted = sum(joint.travel) / 2 if is_servo(joint) else joint.offset_rad
    return offset - round((offset - wanted) / turn_rad) * turn_rad


def narrowed(joint: Joint, low: float, high: float) -> list[float] | None:
    """None if the joint reaches both ends of the robot file's travel, as near as matters."""
    slack, (least, most) = tolerance_rad(joint) / 2, joint.travel
    ends = [low if low > least + slack else least, high if high < most - slack else most]
    return None if ends == [least, most] else [round(end, 4) for end in ends]


def wrap_problem(joint: Joint, offset: float, travel: Sequence[float]) -> str | None:
    if not is_servo(joint) or max(abs(end - offset) for end in travel) * joint.gear <= math.pi:
        return None
    degrees = math.degrees(abs(sum(travel) / 2 - offset) * joint.gear)
    return (
        f"its travel crosses its encoder's wrap, where a servo would turn the long way round. The "
        f"middle of the travel is {degrees:.0f} degrees from the servo's. Refit the horn, or set "
        "the servo's middle with the maker's tool, and calibrate it again."
    )


def span_problem(joint: Joint, span: float) -> str:
    wanted = joint.travel[1] - joint.travel[0]
    text = f"It moves {span:.3f} rad from end to end, and the robot file says {wanted:.3f}."
    if not 0.7 < span / wanted < 1.4:
        text += f" If those were its stops, `gear` would be {joint.gear * span / wanted:.3g}."
    return text

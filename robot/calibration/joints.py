"""Measuring a joint, or a coupled pair, while a person moves it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.robot.calibration import solving
from reflexarc.robot.calibration.angles import in_words
from reflexarc.robot.calibration.prompts import BadMeasurementError, Measured, Prompter, Step
from reflexarc.runtime.files.calibration import JointCalibration, binding
from reflexarc.runtime.files.robot import Guide, Robot
from reflexarc.runtime.hal import Floats

_LEAST_MOVE_RAD = 0.15
_LEAST_SHARE = 0.5  # of the travel: less is a joint that was not moved to its ends
_LEAST_TURN_RAD = 1.0


class Posed(NamedTuple):
    """A shaft's angle while its joint was at a known one."""

    joint_rad: float
    shaft_rad: float
    dropouts: int


class JointMeasurer:
    def __init__(self, robot: Robot, prompter: Prompter, keep_travel: bool) -> None:
        self._robot, self._guides, self._keep_travel = robot, robot.guide, keep_travel
        self._prompter, self._readings = prompter, prompter.readings
        self._at_motors = robot.at_motors().joints
        self._posed: dict[str, Posed] = {}

    def take_pose(self, pose: Mapping[str, float]) -> None:
        """Several joints at once, as in a jig."""
        names, readings = list(pose), self._readings
        lines = [
            f"{name} at {in_words(pose[name])}{self._pose_hint(name, pose[name])}" for name in pose
        ]
        text = "\n  ".join(["Hold this pose, as exactly as a jig or a square allows:", *lines])
        self._prompter.step(
            Step("pose", names[0], text, pose),
            names,
            lambda: self._moving(names) or "Steady.",
            lambda: self._moving(names),
        )
        for name in names:
            shaft_rad = readings.steady_angle(name)[0]
            self._posed[name] = Posed(pose[name], shaft_rad, readings.dropouts[name])

    def _pose_hint(self, name: str, angle: float) -> str:
        guide, (low, high) = self._guides.get(name, Guide()), self._robot.joints[name].travel
        words = {0.0: guide.zero, low: guide.low, high: guide.high}.get(angle)
        stop = "its stop, " if angle in (low, high) else ""
        return f": {stop}{words}" if words else ""

    def measure(self, names: Sequence[str], pose: Mapping[str, float]) -> dict[str, Measured]:
        joints = [self._robot.joints[name] for name in names]
        if joints[0].continuous:
            return {names[0]: self._wheel(names[0])}
        rows = [binding(self._robot, name)["coupling"] or [1.0] for name in names]
        matrix, dropouts = np.array(rows), [self._readings.dropouts[name] for name in names]
        needs_pose = len(names) > 1 or self._keep_travel or names[0] in pose
        if needs_pose and not all(map(self._is_posed, names)):
            self._ask_for_pose(names, pose)
        # For each joint, where the shafts were at its low end and at its high end.
        ends = np.array([self._sweep(name, names) for name in names])
        if (signs := solving.find_signs(matrix, (ends[:, 1] - ends[:, 0]).T)) is None:
            raise BadMeasurementError(
                "those moves do not fit the coupling. Keep one joint still while you move the "
                "other, and check its `matrix` and `gear`."
            )
        span = abs(ends[0, 1, 0] - ends[0, 0, 0])
        span_error = abs(span - np.ptp(joints[0].travel))
        if not needs_pose and span_error > solving.tolerance_rad(joints[0]):
            self._prompter.person.tell(
                f"{solving.span_problem(joints[0], span)} So the stops cannot give its zero. "
                "Press r if you missed one."
            )
            needs_pose = True
            self._ask_for_pose(names, pose)
        if dropouts != [self._readings.dropouts[name] for name in names]:
            raise BadMeasurementError(
                "a motor fell silent on the way, and may have lost count of its turns."
            )
        if needs_pose:
            angles, shafts, _ = np.array([self._posed[name] for name in names]).T
            offsets = matrix @ angles - signs * shafts
        else:
            offsets = np.array(
                [solving.centred_offset(joints[0], signs[0], ends[0, :, 0].tolist())]
            )
        reached = (ends * signs + offsets) @ np.linalg.inv(matrix).T
        return {
            name: self._result(name, signs[i], offsets[i], reached[i, :, i], needs_pose)
            for i, name in enumerate(names)
        }

    def forget_pose(self, names: Sequence[str]) -> None:
        for name in names:
            self._posed.pop(name, None)

    def _is_posed(self, name: str) -> bool:
        return name in self._posed and self._posed[name].dropouts == self._readings.dropouts[name]

    def _ask_for_pose(self, names: Sequence[str], given: Mapping[str, float]) -> None:
        pose = {}
        for name in names:
            low, high = self._robot.joints[name].travel
            square = round((low + high) / math.pi) * math.pi / 2  # the right angle mid-travel
            usual = next(a for a in (0.0, square, (low + high) / 2) if low <= a <= high)
            pose[name] = given.get(name, usual)
        self.take_pose(pose)

    def _sweep(self, name: str, names: Sequence[str]) -> Floats:
        readings, joint = self._readings, self._robot.joints[name]
        travel, seen = joint.travel[1] - joint.travel[0], list[float]()
        is_plain = len(names) == 1 and not self._keep_travel

        def note_angle() -> str:
            seen.append(readings.angle(name))
            return self._moving(names) or "Steady."

        step = self._step(name, "low", names)
        self._prompter.step(step, names, note_angle, lambda: self._moving(names))
        first = {other: readings.angle(other) for other in self._robot.joints}
        low = np.array([readings.steady_angle(other)[0] for other in names])

        def moved() -> float:
            return max(abs(readings.angle(other) - first[other]) for other in names)

        def show() -> str:
            state, filled = note_angle(), min(round(20 * moved() / travel), 20)
            bar = f"[{'#' * filled:<20}] {moved():.3f} of {travel:.3f} rad."
            return f"{bar if is_plain else f'Moved {moved():.3f} rad.'} {state}"

        def objection() -> str | None:
            least = min(_LEAST_MOVE_RAD, travel / 4)
            return self._moving(names) or self._unmoved(names, first, least)

        self._prompter.step(self._step(name, "high", names), names, show, objection)
        high = np.array([readings.steady_angle(other)[0] for other in names])
        further = np.ptp(seen) - abs(high - low)[0]
        if is_plain and further > 2 * solving.tolerance_rad(joint):
            raise BadMeasurementError(
                f"{name} went {further:.2f} rad further than where it was when you pressed Enter. "
                "Keep it against each stop until you have."
            )
        return np.array([low, high])

    def _step(self, name: str, end: str, names: Sequence[str]) -> Step:
        limit = self._robot.joints[name].travel[1 if end == "high" else 0]
        way = getattr(self._guides.get(name), end, "") or (
            f"the way in which its angle {'rises' if end == 'high' else 'falls'} in your model"
        )
        far = "a good way" if self._keep_travel else f"gently to its stop, near {in_words(limit)}"
        text = f"Move {name} {way}. Take it {far}, and hold it there."
        text += "".join(f" Keep {other} where it is." for other in names if other != name)
        return Step(end, name, text)

    def _moving(self, names: Sequence[str]) -> str | None:
        for name in names:
            most = max(solving.tolerance_rad(self._robot.joints[name]) / 4, 1e-4)
            if not self._readings.steady_angle(name)[1] <= most:
                return f"{name} is moving."
        return None

    def _unmoved(self, names: Sequence[str], first: dict[str, float], least: float) -> str | None:
        moves = {name: abs(self._readings.angle(name) - first[name]) for name in first}
        if max(moves[name] for name in names) >= least:
            return None
        others = {name: move for name, move in moves.items() if move >= 2 * least}
        text = f"the motor of {names[0]} has hardly turned."
        if other := max(others, key=others.__getitem__, default=None):
            ids = " and ".join(str(self._robot.joints[name].id) for name in (names[0], other))
            text += f" That of {other} has. If you moved the right joint, ids {ids} are mixed up."
        return text

    def _wheel(self, name: str) -> Measured:
        readings, joint = self._readings, self._robot.joints[name]
        first = {other: readings.angle(other) for other in self._robot.joints}
        dropouts = readings.dropouts[name]
        way = self._guides.get(name, Guide()).high or "the way in which its angle rises"
        self._prompter.step(
            Step("turn", name, f"Give {name} one whole turn {way}."),
            [name],
            lambda: f"{abs(readings.angle(name) - first[name]) / math.tau:.2f} turns.",
            lambda: self._unmoved([name], first, _LEAST_TURN_RAD),
        )
        if dropouts != readings.dropouts[name]:
            raise BadMeasurementError("its motor fell silent on the way.")
        turns = (readings.angle(name) - first[name]) / math.tau
        entry = JointCalibration(
            **binding(self._robot, name),
            sign=1 if turns > 0 else -1,
            offset_rad=joint.offset_rad,
            method="turn",
        )
        doubt = f"it read {abs(turns):.2f} turns. If you gave it one, check `gear`"
        return Measured(entry, [] if 0.75 < abs(turns) < 1.3 else [doubt])

    def _result(
        self, name: str, sign: solving.Sign, offset: float, reached: Floats, is_posed: bool
    ) -> Measured:
        joint, motor = self._robot.joints[name], self._at_motors[name]
        low, high = reached.tolist()
        (least, most), warnings, travel = joint.travel, [], None
        if not self._keep_travel:
            if min(high, most) - max(low, least) < _LEAST_SHARE * (most - least):
                raise BadMeasurementError(
                    f"{name} would go from {low:.2f} to {high:.2f} rad, which is under half of its "
                    f"{least:g} to {most:g}. Check the pose, the direction and `gear`. For a joint "
                    "without stops, use --keep-travel."
                )
            travel = solving.narrowed(joint, low, high)
            short = low - least, high - most
            if short[0] * short[1] > 0 and min(map(abs, short)) > solving.tolerance_rad(joint):
                warnings.append(
                    f"its stops are at {low:.2f} and {high:.2f} rad, both to one side of the robot "
                    "file's. The pose may have been off, or the direction wrong"
                )
        offset = solving.usual_offset(motor, float(offset), self._readings.turn_rad(name))
        entry = JointCalibration(
            **binding(self._robot, name),
            sign=sign,
            offset_rad=round(offset, 5),
            range_rad=travel,
            method="pose" if is_posed else "stops",
        )
        return Measured(entry, warnings)

"""How an episode went, by the twin's own state. The gate, the quantizer, `check` and training all
judge with this.
"""

import math
from typing import Any

import numpy as np

from reflexarc.hil.gate.feet import Feet
from reflexarc.hil.gate.settings import Criteria
from reflexarc.hil.odometer import has_fallen
from reflexarc.hil.twin import Twin
from reflexarc.runtime import rotations
from reflexarc.runtime.files.command import VELOCITY_COMMANDS
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.hal import Floats

Measures = dict[str, Any]
_LEAST_SPEED_M_S = 0.1  # many policies rightly stand still below it
_LEAST_COMMANDS = {"vx": 0.2, "vy": 0.2, "yaw_rate": 0.4}  # a push or a drift outweighs less
_ASTRAY_M_S, _ASTRAY_RAD_S = 0.3, 1.0
_CONTACT_FADES = 0.25  # seconds in a second, so that a part which bounces along still adds up


def judged_commands(policy: Policy, floats: bool) -> list[str]:
    """Those whose meaning is known, so that the twin can measure how they are followed."""
    return [c.name for c in policy.commands if floats and c.name in VELOCITY_COMMANDS]


class Scorer:
    """For `count` robots at once, each in an episode of its own. Arrays have a row for each."""

    def __init__(self, robot: Robot, policy: Policy, twin: Twin, count: int = 1) -> None:
        self._twin, self.feet = twin, Feet(robot, policy, twin)
        self._judged = judged_commands(policy, twin.floats)
        self._to_velocities = np.array(
            [[c.name == name for name in VELOCITY_COMMANDS] for c in policy.commands], float
        ).reshape(-1, 3)
        # Steps, limited steps, three commands times what was made of them, their three squares,
        # and the sizes of the command and of the error, each in m/s and in rad/s.
        self._sums, self._joint_squares = np.zeros((count, 12)), np.zeros((count, len(twin.torque)))
        self._start_m, self._contact_s, self._most_contact_s = np.zeros((3, count))
        self._touching, self.fell = np.zeros(count, int), np.zeros(count, bool)
        self.tilt_rad = np.zeros(count)  # the largest so far

    def begin(self, index: int, qpos: Floats) -> None:
        """`qpos` is the pose against whose height a fall is judged."""
        self._sums[index] = self._joint_squares[index] = self.tilt_rad[index] = 0
        self._contact_s[index] = self._most_contact_s[index] = self.fell[index] = 0
        self._start_m[index] = qpos[self._twin.base_places][2] if self._twin.floats else 0

    def add(
        self, qpos: Floats, qvel: Floats, commands: Floats, requests: Floats, limited: Any
    ) -> None:
        """One step: the true state, the operator's command, and what the joints were asked for."""
        twin, sums = self._twin, self._sums
        sums[:, 0] += 1
        sums[:, 1] += limited
        errors = (requests[:, 0] - qpos[:, twin.position_index]) * (requests[:, 2] > 0)
        self._joint_squares += errors**2
        if not twin.floats:
            return
        # One robot's quaternion is far quicker as plain numbers than as arrays.
        rows = qpos[:, twin.base_places], qvel[:, twin.base_dofs]
        base: Any = [part[0].tolist() if len(part) == 1 else part.T for part in rows]
        pose, velocity = base
        forward, left, _ = rotations.rotate(rotations.inverse(pose[3:]), velocity[:3])
        gravity = rotations.gravity(pose[3:])
        turning = -sum(g * w for g, w in zip(gravity, velocity[3:], strict=True))
        made, wanted = np.array([forward, left, turning]).T, commands @ self._to_velocities
        sums[:, 2:5] += made * wanted
        sums[:, 5:8] += wanted**2
        for column, vectors in ((8, wanted), (10, made - wanted)):
            sums[:, column] += np.hypot(vectors[:, 0], vectors[:, 1])
            sums[:, column + 1] += np.abs(vectors[:, 2])
        tilt_rad = np.arctan2(np.hypot(*gravity[:2]), -gravity[2])
        np.maximum(self.tilt_rad, tilt_rad, out=self.tilt_rad)
        self.fell |= has_fallen(tilt_rad, pose[2], self._start_m)

    def add_contacts(self, geoms: Any, seconds: float) -> None:
        """`geoms` has each robot's `Feet.other_contact`."""
        change_s = np.where(geoms >= 0, seconds, -_CONTACT_FADES * seconds)
        self._contact_s = np.maximum(self._contact_s + change_s, 0)
        np.copyto(self._touching, geoms, where=self._contact_s > self._most_contact_s)
        np.maximum(self._most_contact_s, self._contact_s, out=self._most_contact_s)

    def measures(self, index: int = 0) -> Measures:
        steps = self._sums[index, 0] or 1
        means = (self._sums[index] / steps).tolist()
        along, squares, (speed, turning, error_mps, error_rad_s) = means[2:5], means[5:8], means[8:]
        moves, turns = bool({"vx", "vy"} & set(self._judged)), "yaw_rate" in self._judged
        is_asked = sum(squares[:2]) >= _LEAST_SPEED_M_S**2
        contact_s = float(self._most_contact_s[index])
        return {
            "fell": bool(self.fell[index]),
            "progress": round(sum(along[:2]) / sum(squares[:2]), 4) if is_asked else None,
            "asked_mps": round(speed, 4),
            "tracking_error_mps": round(error_mps, 4) if moves else None,
            "asked_rad_s": round(turning, 4),
            "turning_error_rad_s": round(error_rad_s, 4) if turns else None,
            "followed": {
                name: {"progress": round(made / square, 4), "rms": round(math.sqrt(square), 4)}
                for name, made, square in zip(VELOCITY_COMMANDS, along, squares, strict=True)
                if square
            },
            "contact_s": round(contact_s, 2),
            "contact_by": self.feet.name(self._touching[index]) if contact_s else None,
            "joint_error_rad": round(math.sqrt(self._joint_squares[index].max() / steps), 5),
            "tilt_rad": round(float(self.tilt_rad[index]), 4),
            "limited_share": round(means[1], 4),
        }


def fall(measures: Measures, criteria: Criteria) -> str | None:
    """How the robot failed to stay on its feet or wheels."""
    if criteria.may_fall:
        return None
    if measures["fell"]:
        return "it fell"
    if measures["contact_s"] > criteria.max_contact_s:
        return (
            f"its part '{measures['contact_by']}', which is no foot or wheel, stayed on the ground "
            f"for {measures['contact_s']:.1f} s"
        )
    return None


def shortfall(measures: Measures, criteria: Criteria) -> str | None:
    """How it failed to do as it was told."""
    if (progress := measures["progress"]) is not None and progress < criteria.min_progress:
        return f"it made {progress:z.1%} of the speed asked for"
    for name, followed in measures["followed"].items():
        # By itself, a direction of travel fails only if it is reversed: their sum is judged above.
        least = criteria.min_progress if name == "yaw_rate" else -criteria.min_progress
        if followed["rms"] >= _LEAST_COMMANDS[name] and followed["progress"] < least:
            return describe_progress(name, followed["progress"])
    error_mps, error_rad_s = measures["tracking_error_mps"] or 0, measures["turning_error_rad_s"]
    if not criteria.max_tracking_error_mps and error_mps > measures["asked_mps"] + _ASTRAY_M_S:
        return f"it is {error_mps:.2f} m/s off its command, much worse than standing still"
    most_rad_s = measures["asked_rad_s"] + _ASTRAY_RAD_S
    if not criteria.max_turning_error_rad_s and (error_rad_s or 0) > most_rad_s:
        return f"it is {error_rad_s:.2f} rad/s off its yaw_rate, much worse than standing still"
    for key, most in criteria.limits().items():
        if (measures[key] or 0) > most:
            return f"its {key} is {measures[key]:.3g}, and {most:g} is allowed"
    return None


def describe_progress(command: str, progress: float) -> str:
    how = ": it goes the wrong way" if progress < -0.1 else ""
    return f"it made {progress:z.0%} of the {command} asked for{how}"

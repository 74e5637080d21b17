"""A rollout's file. See docs/checking.md."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reflexarc.runtime.errors import InputError, suggest
from reflexarc.runtime.files.arrays import MAX_ARRAYS_BYTES, Arrays, parse_arrays, rows_of
from reflexarc.runtime.files.names import refuse_repeats
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.files.robot import Robot
from reflexarc.runtime.files.toml_file import read_bytes
from reflexarc.runtime.hal import Floats

MIN_STEPS, MAX_STEPS = 40, 1000  # those beyond are not used
_MAX_WIDTH = 20_000
_BY_JOINT = ("joint_pos", "joint_vel", "joint_torque", "joint_target")
_WIDTHS = {"time": 1, "base_pos": 3, "base_quat": 4, "gyro": 3, "accel": 3, "lin_vel": 3}
_OTHERS = ("obs", "action", "command", "foot_contact")


@dataclass(frozen=True)
class Rollout:
    """Row k holds what was measured at step k, and what the policy made of it."""

    path: Path
    joints: list[str]  # of the columns of the joints' arrays
    arrays: dict[str, Floats]

    @property
    def steps(self) -> int:
        return len(self.arrays["obs"])

    @property
    def rate_hz(self) -> float | None:
        if (time := self.arrays.get("time")) is None:
            return None
        return float((self.steps - 1) / (time[-1, 0] - time[0, 0]))

    def of(self, name: str, width: int) -> Floats:
        """NaN where it was not recorded."""
        given = self.arrays.get(name, np.empty((self.steps, 0)))[:, :width]
        return np.pad(given, ((0, 0), (0, width - given.shape[1])), constant_values=np.nan)

    def of_joints(self, name: str, joints: list[str]) -> Floats:
        columns = [self.joints.index(joint) if joint in self.joints else -1 for joint in joints]
        return self.of(name, len(self.joints) + 1)[:, columns]


def load_rollout(path: Path, robot: Robot, policy: Policy) -> Rollout:
    inputs = robot.sensors_of("values")
    names = [*_OTHERS, *_BY_JOINT, *_WIDTHS, *inputs]
    found = parse_arrays(read_bytes(path, MAX_ARRAYS_BYTES), path, [*names, "joint_names"])
    arrays = {n: rows_of(found, n, path) for n in names if n in found or n in ("obs", "action")}
    joints = _joint_names(found, path, policy) if arrays.keys() & set(_BY_JOINT) else []
    widths = _WIDTHS | dict.fromkeys(_BY_JOINT, len(joints))
    steps = len(arrays["obs"])
    for name, rows in arrays.items():
        wanted = [steps, widths.get(name, min(rows.shape[1], _MAX_WIDTH) or 1)]
        if list(rows.shape) != wanted:
            raise InputError(
                f"{path}: {name}: is {list(found[name].shape)}, and should be {wanted}. Record "
                "one environment, with a row for each step in every array."
            )
    if "time" in arrays and (ends := np.flatnonzero(np.diff(arrays["time"][:, 0]) <= 0)).size:
        steps = ends[0] + 1  # of the first episode
    if steps < MIN_STEPS:
        raise InputError(f"{path}: its episode has {steps} steps. Record at least {MIN_STEPS}.")
    if (
        "base_quat" in arrays
        and np.abs(np.linalg.norm(arrays["base_quat"], axis=1) - 1).max() > 0.01
    ):
        raise InputError(f"{path}: base_quat: should be unit quaternions, as w, x, y, z")
    return Rollout(path, joints, {n: rows[: min(steps, MAX_STEPS)] for n, rows in arrays.items()})


def _joint_names(found: Arrays, path: Path, policy: Policy) -> list[str]:
    if "joint_names" not in found or found["joint_names"].dtype.kind not in "US":
        raise InputError(f"{path}: joint_names: should be strings that name the joints' columns")
    given = found["joint_names"].reshape(-1).tolist()
    names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in given]
    refuse_repeats(names, f"{path}: joint_names")
    if not set(names) & set(policy.joints):
        first = next(iter(policy.joints))
        raise InputError(
            f"{path}: joint_names: has none of the policy's joints, such as '{first}'. Is it "
            f"another robot's? {suggest(first, names)}"
        )
    return names

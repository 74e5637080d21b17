"""Slips in recording a rollout, which would otherwise be blamed on the policy file."""

import numpy as np

from reflexarc.runtime import rotations
from reflexarc.runtime.errors import InputError
from reflexarc.runtime.files.policy import Policy
from reflexarc.runtime.hal import Floats

_MOST_RATE_RATIO = 12


def refuse_slips(arrays: dict[str, Floats], rate_hz: float | None, policy: Policy) -> None:
    for name in ("obs", "action"):
        if not np.ptp(arrays[name], axis=0).any():
            raise InputError(f"{name}: never changes. Copy it at each step: its buffer is reused.")
    if rate_hz and max(rate_hz, policy.rate_hz) > _MOST_RATE_RATIO * min(rate_hz, policy.rate_hz):
        raise InputError(
            f"time: goes up by {1 / rate_hz:.3g} a step, and the policy's period is "
            f"{1 / policy.rate_hz:.3g} s. Record it in seconds."
        )
    if (quaternions := arrays.get("base_quat")) is None:
        return
    if np.abs(np.linalg.norm(quaternions, axis=1) - 1).max() > 0.01:
        raise InputError("base_quat: should be unit quaternions, as w, x, y, z")
    if (gyro := arrays.get("gyro")) is not None:
        as_given, w_last = (_disagreement(np.roll(quaternions, n, axis=1), gyro) for n in (0, 1))
        if w_last < as_given / 3:
            raise InputError(
                "base_quat: turns as the gyro says only if it is x, y, z, w. Put w first."
            )


def _disagreement(quaternions: Floats, gyro: Floats) -> float:
    """0 if each axis turns in step with the gyro's, and 2 if against it."""
    listed = quaternions.tolist()
    steps = np.array(list(map(rotations.multiply, map(rotations.inverse, listed), listed[1:])))
    turns, rates = steps[:, 1:] * np.sign(steps[:, :1]), gyro[1:] + gyro[:-1]
    sizes = np.linalg.norm(turns, axis=0) * np.linalg.norm(rates, axis=0)
    return float(1 - np.mean(np.sum(turns * rates, axis=0) / (sizes + 1e-12)))

"""Joints that were zeroed anew for each run, wherever friction had let them come to rest.

Under a position loop that hardly matters. Under pure torque it swamps all that the motor does,
so each run's own zero is found and taken out of the data before anything else is judged.
"""

import dataclasses

import numpy as np

from reflexarc.models.actuators.fitting.batch import Batch
from reflexarc.models.actuators.fitting.rollout import NAMES
from reflexarc.models.actuators.fitting.solver import Problem, solve
from reflexarc.runtime.hal import Floats

_LEAST_RUNS, _MOST_ZEROS = 3, 60
_LEAST_GAIN = 0.15
_SIGNIFICANT = 3.0  # standard errors, by which the runs' mean must differ from none to be believed
_OFFSET = NAMES.index("zero_offset_rad")


def without_drift(batch: Batch, problem: Problem, values: Floats) -> tuple[Batch, Floats] | None:
    """The batch with one zero for all runs, and that zero for each joint. None if they agree."""
    runs, joints = int(batch.run.max()) + 1, len(values)
    if batch.commands[:, 1].any() or runs < _LEAST_RUNS or runs * joints > _MOST_ZEROS:
        return None
    sample = problem.batch
    by_run = sample._replace(joint=sample.run * joints + sample.joint)
    apart = dataclasses.replace(problem, batch=by_run)
    found = solve(apart, np.tile(values, (runs, 1)), ["zero_offset_rad"])
    common = solve(problem, values, ["zero_offset_rad"])
    if np.abs(apart.errors(found)).sum() > (1 - _LEAST_GAIN) * np.abs(problem.errors(common)).sum():
        return None
    zeros = found[:, _OFFSET].reshape(runs, joints)
    mean = zeros.mean(0)
    shared = mean * (np.abs(mean) > _SIGNIFICANT * zeros.std(0, ddof=1) / np.sqrt(runs))
    drift = (zeros - shared)[batch.run, batch.joint]
    return batch._replace(drift=drift.astype(np.float32)), shared

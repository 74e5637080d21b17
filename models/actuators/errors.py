"""The figures of a score, from windows that were replayed in the twin."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from reflexarc.models.actuators.model_file import ActuatorModel
from reflexarc.models.actuators.runs import Replayed, Run, Window

Replay = Callable[[ActuatorModel, Run, Iterable[Window]], Iterable[Replayed]]


def mae_mrad(windows: Iterable[Replayed], joint: str | None = None) -> float:
    return _mrad(np.abs(_residuals(windows, joint)).mean())


def stay_put_mrad(windows: Iterable[Replayed], joint: str | None = None) -> float:
    """The error of predicting no motion at all."""
    return mae_mrad((window._replace(simulated=window.start) for window in windows), joint)


def summarize(windows: Sequence[Replayed]) -> dict[str, Any]:
    """Errors pool all samples, windows, joints and runs."""
    runs = list(dict.fromkeys(window.run for window in windows))
    joints = dict.fromkeys(name for run in runs for name in run.traces)
    return {
        "mae_mrad": mae_mrad(windows),
        "rms_mrad": _mrad(np.sqrt(np.square(_residuals(windows)).mean())),
        "stay_put_mrad": stay_put_mrad(windows),
        "windows": len(windows),
        "joints": {name: mae_mrad(windows, name) for name in joints},
        "runs": [
            {"name": run.name, "mae_mrad": mae_mrad(w for w in windows if w.run is run)}
            for run in runs
        ],
    }


def _residuals(windows: Iterable[Replayed], joint: str | None = None) -> Any:
    return np.concatenate(
        [
            (window.simulated - window.measured)[:, column]
            for window in windows
            for column, name in enumerate(window.run.traces)
            if joint in (None, name)
        ]
    )


def _mrad(radians: Any) -> float:
    return round(1e3 * float(radians), 3)

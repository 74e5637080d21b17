"""A fit as one picture: its table, and measured against simulated motion."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from reflexarc.models.actuators.fitting.fit import KINDS, ByKind, Fit
from reflexarc.models.actuators.runs import Replayed
from reflexarc.runtime.files.outputs import ACTUATOR_PLOT, write_output

_COLOURS = dict(zip(("stay_put", *KINDS), ("0.75", "#e69f00", "#0072b2", "#cc3377"), strict=True))
_STYLE: Any = {
    "text.parse_math": False,  # a dollar in a file's name stays one
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
}


def save_plot(fit: Fit, path: Path) -> None:
    errors, picture = fit.model.errors, io.BytesIO()
    with rc_context(_STYLE):
        rows = len(fit.shown)
        figure = Figure((13, 2 + 2.2 * rows), layout="constrained")
        grid = figure.add_gridspec(1 + rows, 2, height_ratios=[0.6] + [1] * rows)
        names = ", ".join(motor.name for motor in fit.model.motors)
        runs = "runs that the fit did not see" if errors["held_out"] else "runs that were fitted"
        figure.suptitle(f"{names}, on {runs}", x=0.01, ha="left", size=13)
        _table(figure.add_subplot(grid[0, 0]), errors["mae_mrad"])
        for row, shown in enumerate(fit.shown, 1):
            motion = figure.add_subplot(grid[row, 0])
            _run(motion, figure.add_subplot(grid[row, 1], sharex=motion), shown)
        key = figure.add_subplot(grid[0, 1])
        key.axis("off")
        lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
        title = "Each window starts again from the measured state."
        key.legend(handles=lines.values(), title=title, loc="center", ncols=2, frameon=False)
        figure.savefig(picture, format="png", dpi=110)
    write_output(path, ACTUATOR_PLOT, picture.getvalue())


def _table(axes: Any, errors: dict[str, float | None]) -> None:
    known = {kind: error for kind, error in errors.items() if error is not None}
    labels, colours = [kind.replace("_", " ") for kind in known], [_COLOURS[k] for k in known]
    axes.bar_label(axes.barh(labels, list(known.values()), color=colours), fmt="%.2f", padding=3)
    axes.set(title="Mean absolute error, mrad", xticks=[], xlim=(0, 1.15 * max(known.values())))
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()


def _run(motion: Any, error: Any, shown: ByKind) -> None:
    """Of its joint that moves most."""
    windows = shown["physics"]
    column = int(np.ptp(np.vstack([window.measured for window in windows]), axis=0).argmax())
    run, joint = windows[0].run, list(windows[0].run.traces)[column]
    time_s = _joined([np.r_[w.window.start_s, w.window.sample_times_s] for w in windows])
    measured = _positions(windows, "measured", column)
    target, _, kp, _, _, on = run.traces[joint].commands_at(np.nan_to_num(time_s))
    if kp.any():
        driven = np.where(kp * on, target, np.nan)
        motion.plot(time_s, driven, "0.6", lw=0.8, ls=":", label="target")
    motion.plot(time_s, measured, "k", lw=2.6, alpha=0.8, label="measured")
    for kind, replayed in shown.items():
        simulated, style = _positions(replayed, "simulated", column), {"c": _COLOURS[kind], "lw": 1}
        motion.plot(time_s, simulated, label=kind.replace("_", " "), **style)
        error.plot(time_s, 1e3 * (simulated - measured), label=kind.replace("_", " "), **style)
    most = 1.5e3 * np.nanmax(np.abs(_positions(windows, "simulated", column) - measured)) + 0.1
    title = run.name if joint == "joint" or joint in run.name else f"{run.name}, {joint}"
    motion.set(title=title[-80:], xlabel="s", ylabel="position, rad")
    error.set(xlabel="s", ylabel="error, mrad", ylim=(-most, most))
    error.grid(axis="y", alpha=0.3)


def _positions(windows: Sequence[Replayed], which: str, column: int) -> Any:
    return _joined([np.r_[w.start[column], getattr(w, which)[:, column]] for w in windows])


def _joined(parts: Sequence[Any]) -> Any:
    """With a break after each."""
    return np.concatenate([np.r_[part, np.nan] for part in parts])

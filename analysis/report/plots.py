"""Plots as inline SVG. Labels are HTML around it, so they keep their size at any width."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.analysis.report.envelope import Band
from reflexarc.analysis.report.markup import Html, join, tag
from reflexarc.runtime.hal import Floats

_WIDTH, _HEIGHT = 2000, 400  # in whole units, which keeps the page small


class Line(NamedTuple):
    band: Band
    colour: str
    label: str = ""


class Axis(NamedTuple):
    low: float
    high: float
    unit: str = ""
    marks: Sequence[float] = ()  # dashed lines

    def share(self, values: Floats | float) -> Floats:
        shares = (np.asarray(values, float) - self.low) / ((self.high - self.low) or 1)
        return np.asarray(np.clip(shares, 0, 1))

    def ticks(self, most: int) -> list[float]:
        if not (rough := (self.high - self.low) / most) > 0:
            return [self.low]
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [n * step for n in range(first, last + 1)]


def around(values: Iterable[Floats], unit: str = "", least_span: float = 0.02) -> Axis | None:
    """The axis that holds them all, or None if there is nothing to show."""
    every = np.concatenate([[], *values])
    if not len(every := np.clip(every[np.isfinite(every)], -1e9, 1e9)):
        return None
    low, high = float(every.min()), float(every.max())
    spare = max(least_span - (high - low), 0.12 * (high - low)) / 2
    return Axis(low - spare, high + spare, unit)


def grid(plots: Iterable[Html | None]) -> Html:
    shown = [plot for plot in plots if plot]
    return tag(f"div.grid.{ {1: 'one', 2: 'two', 4: 'two'}.get(len(shown), '') }", shown)


def legend(*keys: tuple[str, str]) -> Html:
    return join(tag(f"span.key.{colour}", label) for colour, label in keys)


def over_time(
    title: str,
    unit: str,
    time: Axis,
    lines: Sequence[Line],
    *,
    limits: Iterable[float] = (),
    least_span: float = 0.02,
    is_blamed: bool = False,
) -> Html | None:
    """A limit is drawn if the lines come near it."""
    if not (y := around((v for line in lines for v in line.band[1:]), unit, least_span)):
        return None
    y = y._replace(marks=[limit for limit in limits if y.low <= limit <= y.high])
    keys = legend(*((line.colour, line.label) for line in lines if line.label))
    frame = _frame(time, y, [_drawn(line, time, y) for line in lines], _span(time))
    caption = tag("figcaption", title, tag("small", unit), keys)
    return tag("figure.blamed" if is_blamed else "figure", caption, frame)


def scatter(
    title: str, x: Axis, y: Axis, groups: Iterable[tuple[str, Floats, Floats]], is_blamed: bool
) -> Html:
    paths = [
        tag(f"path.dots.{colour}", d="".join(f"M{point}h0" for point in _points(x, y, xs, ys)))
        for colour, xs, ys in groups
    ]
    caption = tag("figcaption", title, tag("small", x.unit))
    return tag("figure.blamed" if is_blamed else "figure", caption, _frame(x, y, paths, None))


def lanes(time: Axis, rows: Sequence[tuple[str, Sequence[tuple[str, float, float]]]]) -> Html:
    """A thin strip for each name, coloured in spans of time."""

    def lane(name: str, spans: Sequence[tuple[str, float, float]], is_last: bool) -> Html:
        shapes: dict[str, str] = {}
        for colour, *ends_s in spans:
            begin, end = (time.share(np.array(ends_s)) * _WIDTH).round().astype(int)
            shapes[colour] = shapes.get(colour, "") + f"M{begin} 0H{end}V{_HEIGHT}H{begin}z"
        paths = [tag(f"path.block.{colour}", d=shape) for colour, shape in shapes.items()]
        labels = tag("span.y", name), _x_labels(time, 10) if is_last else None
        return tag("div.plot", _svg(paths, _marks(time, None)), labels, data_span=_span(time))

    return tag("div.lanes", (lane(*row, row is rows[-1]) for row in rows))


def spans_of(band: Band) -> list[tuple[float, float]]:
    """Where a flag was ever up."""
    edges = np.flatnonzero(np.diff(np.r_[0, band.high > 0, 0])).reshape(-1, 2)
    until_s = np.fmax(np.r_[band.time_s[1:], np.nan], band.time_s)
    return [(band.time_s[begin], until_s[end - 1]) for begin, end in edges]


def _span(time: Axis) -> str:
    return f"{time.low:.3f} {time.high:.3f}"


def _points(x: Axis, y: Axis, xs: Floats, ys: Floats) -> list[str]:
    across, down = x.share(xs) * _WIDTH, (1 - y.share(ys)) * _HEIGHT
    return [f"{a:.0f} {d:.0f}" for a, d in zip(across.tolist(), down.tolist(), strict=True)]


def _drawn(line: Line, x: Axis, y: Axis) -> Html:
    time_s, low, high = line.band
    is_band, shape = bool(np.any(high > low)), ""
    edges = np.flatnonzero(np.diff(np.r_[0, np.isfinite(time_s + low + high), 0]))
    for part in (slice(*pair) for pair in edges.reshape(-1, 2)):
        points = _points(x, y, time_s[part], high[part])
        if is_band:
            points += _points(x, y, time_s[part], low[part])[::-1]
        shape += f"M{' '.join(points)}{'z' if is_band else 'h0'}"
    return tag(f"path.{line.colour}.band" if is_band else f"path.{line.colour}", d=shape)


def _marks(x: Axis, y: Axis | None, kind: str = "mark") -> Html:
    shape = "".join(
        f"M{x.share(at) * _WIDTH:.0f} 0V{_HEIGHT}" for at in x.marks if x.low <= at <= x.high
    )
    if y:
        shape += "".join(f"M0 {(1 - y.share(at)) * _HEIGHT:.0f}H{_WIDTH}" for at in y.marks)
    return tag(f"path.{kind}", d=shape)


def _svg(*shapes: object) -> Html:
    return tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", preserveAspectRatio="none")


def _x_labels(x: Axis, most: int) -> Html:
    unit = " s" if x.unit == "s" else ""
    return join(
        tag("span.x", f"{at:.9g}{unit}", style=f"left:{x.share(at):.1%}") for at in x.ticks(most)
    )


def _frame(x: Axis, y: Axis, shapes: list[Html], span: str | None) -> Html:
    rules = _marks(x._replace(marks=x.ticks(6)), y._replace(marks=y.ticks(5)), "rule")
    labels = [tag("span.y", f"{at:.6g}", style=f"top:{1 - y.share(at):.1%}") for at in y.ticks(5)]
    return tag(
        "div.plot", _svg(rules, shapes, _marks(x, y)), labels, _x_labels(x, 6), data_span=span
    )

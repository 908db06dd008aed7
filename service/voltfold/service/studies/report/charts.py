"""The geometry of a chart, which the page's template draws as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals

WIDTH, HEIGHT = 240, 150
LEFT, RIGHT, TOP, BOTTOM = 38, 234, 6, 132
MOST_INTERVALS = 5  # between ticks, within the values' own range


class Tick(NamedTuple):
    place: float
    label: str


class Chart(NamedTuple):
    title: str
    band: str  # an SVG path around all curves, like each of `lines` and `limits`
    lines: dict[str, str]  # by label
    limits: list[str]
    times: list[Tick]
    values: list[Tick]


def chart_of(
    title: str, time_s: Reals, curves: Reals, shown: Mapping[str, int], limits: Sequence[Reals]
) -> Chart:
    """`curves` is (element, time), and NaN leaves a gap. A limit far from them all is left out."""
    lowest, highest = (f.reduce(curves, axis=0, initial=np.nan) for f in (np.fmin, np.fmax))
    known = np.isfinite(lowest)
    low, high = lowest[known].min(), highest[known].max()
    room = max(high - low, 1e-3)
    near = [each for each in limits if ((low - room < each) & (each < high + room)).any()]
    for each in near:
        low, high = min(low, np.nanmin(each)), max(high, np.nanmax(each))
    value_ticks = _ticks(max(low - room / 50, 0 if low >= 0 else -np.inf), high + room / 50)
    time_ticks = _ticks(0, time_s[-1])
    time_ticks = time_ticks[time_ticks <= time_s[-1] * (1 + 1e-9)]

    def x(at_s: Reals) -> Reals:
        return np.asarray(LEFT + (RIGHT - LEFT) * at_s / float(time_s[-1]))

    def y(values: Reals) -> Reals:
        return np.asarray(np.interp(values, value_ticks[[0, -1]], [BOTTOM, TOP]))

    around = np.r_[time_s[known], time_s[known][::-1]], np.r_[lowest[known], highest[known][::-1]]
    return Chart(
        title,
        _path(x(around[0]), y(around[1])) + "Z",
        {label: _path(x(time_s), y(curves[k])) for label, k in shown.items()},
        [_path(x(time_s), y(each)) for each in near],
        _labelled(x(time_ticks), time_ticks),
        _labelled(y(value_ticks), value_ticks),
    )


def _ticks(low: float, high: float) -> Reals:
    """Round values that span both. Matplotlib's take longer to import than a report takes."""
    least = (high - low) / MOST_INTERVALS
    steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[(steps >= least * (1 - 1e-9)).argmax()]
    return np.asarray(step * np.arange(np.floor(low / step), np.ceil(high / step - 1e-9) + 1))


def _labelled(places: Reals, values: Reals) -> list[Tick]:
    return [Tick(round(p, 1), f"{round(v, 9) + 0:g}") for p, v in zip(places, values, strict=True)]


def _path(x: Reals, y: Reals) -> str:
    known = np.isfinite(y)
    moves = np.where(np.r_[False, known[:-1]], "L", "M")
    return "".join(
        f"{m}{a:.1f} {b:.1f}" for m, a, b in zip(moves[known], x[known], y[known], strict=True)
    )

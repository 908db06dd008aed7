"""Draws error against time per rollout."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter


class Point(NamedTuple):
    solver: str
    setting: str  # shown at the ends of a curve
    time_ms: float
    error: float


class Look(NamedTuple):
    time: str
    error: str
    title: str
    styles: Sequence[dict[str, object]]  # by solver: apart in grey, and for the colour-blind
    labelled_on_the_right: tuple[int, ...]  # the solvers whose curves run just right of another's
    error_ticks: tuple[int, ...] = (1,)  # in each decade


BESIDE_ANDES = Look(
    "CPU time per rollout, ms",
    "Median swing error, %",
    "Lower left is better. The labels give ANDES's step.",
    (
        {"color": "#0072B2", "marker": "*", "markersize": 15, "linestyle": "", "zorder": 3},
        {"color": "#0072B2", "marker": "*", "markersize": 15, "linestyle": "", "fillstyle": "none"},
        {"color": "#009E73", "marker": "o", "linestyle": ""},
        {"color": "#009E73", "marker": "o", "linestyle": "", "fillstyle": "none"},
        {"color": "#D55E00", "marker": "s"},
        {"color": "#E69F00", "marker": "^", "linestyle": "--"},
    ),
    (5,),
    (1, 2, 5),
)
BESIDE_IDA = Look(
    "Time per rollout on all cores, ms",
    "Voltage MSE, pu²",
    "Lower left is better. The numbers are solver tolerances.",
    (
        {"color": "#0072B2", "marker": "*", "markersize": 15, "linestyle": "", "zorder": 3},
        {"color": "#0072B2", "marker": "*", "markersize": 11, "linestyle": "", "fillstyle": "none"},
        {"color": "#56B4E9", "marker": "o"},
        {"color": "#332288", "marker": "D", "linestyle": ""},
        {"color": "#009E73", "marker": "P", "markersize": 8, "linestyle": ""},
        {"color": "#CC79A7", "marker": "X", "markersize": 8, "linestyle": ""},
        {"color": "#D55E00", "marker": "s"},
        {"color": "#E69F00", "marker": "^", "linestyle": "--"},
    ),
    (6,),
)


def draw(points: Mapping[str, Sequence[Point]], path: Path, look: Look) -> None:
    """A panel for each grid. A solver's points come one after another, and are joined."""
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    panels = figure.subplots(1, len(points), sharey=True, squeeze=False)[0]
    for axes, (grid, own) in zip(panels, points.items(), strict=True):
        for k, (_, curve) in enumerate(groupby(own, lambda p: p.solver)):
            _draw_curve(axes, list(curve), look.styles[k], k not in look.labelled_on_the_right)
        axes.set(title=grid, xlabel=look.time)
        axes.yaxis.set_major_locator(LogLocator(subs=look.error_ticks))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.15)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(look.error)
    figure.suptitle(look.title, fontsize="medium")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside lower center", ncols=len(labels) // 2, frameon=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _draw_curve(
    axes: Axes, curve: list[Point], style: dict[str, object], to_the_left: bool
) -> None:
    axes.loglog(
        [p.time_ms for p in curve], [p.error for p in curve], label=curve[0].solver, **style
    )
    for point in (curve[0], curve[-1]) if len(curve) > 1 else ():
        axes.annotate(
            point.setting.replace("e-0", "e-"),
            (point.time_ms, point.error),
            xytext=(-7 if to_the_left else 7, 0),
            textcoords="offset points",
            horizontalalignment="right" if to_the_left else "left",
            verticalalignment="center",
            fontsize="small",
            color=style["color"],
        )

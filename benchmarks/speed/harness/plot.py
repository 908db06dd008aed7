"""Draws error against time per rollout."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

# One for each solver, in order. They stay apart in grey, and for the colour-blind.
STYLES = (
    {"color": "#0072B2", "marker": "*", "markersize": 15, "linestyle": "", "zorder": 3},
    {"color": "#0072B2", "marker": "*", "markersize": 11, "linestyle": "", "fillstyle": "none"},
    {"color": "#56B4E9", "marker": "o"},
    {"color": "#332288", "marker": "D", "linestyle": ""},
    {"color": "#009E73", "marker": "P", "markersize": 8, "linestyle": ""},
    {"color": "#CC79A7", "marker": "X", "markersize": 8, "linestyle": ""},
    {"color": "#D55E00", "marker": "s"},
    {"color": "#E69F00", "marker": "^", "linestyle": "--"},
)


class Point(NamedTuple):
    solver: str
    tolerance: float
    time_ms: float
    mse: float


def draw(points: Mapping[str, Sequence[Point]], path: Path) -> None:
    """A panel for each grid. A solver's points come one after another, and are joined."""
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    panels = figure.subplots(1, len(points), sharey=True, squeeze=False)[0]
    for axes, (grid, own) in zip(panels, points.items(), strict=True):
        for (_, curve), style in zip(groupby(own, lambda p: p.solver), STYLES, strict=True):
            _draw_curve(axes, list(curve), style)
        axes.set(title=grid, xlabel="Time per rollout on all cores, ms")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.12)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Voltage MSE, pu²")
    figure.suptitle("Lower left is better. The numbers are solver tolerances.", fontsize="medium")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _draw_curve(axes: Axes, curve: list[Point], style: dict[str, object]) -> None:
    axes.loglog([p.time_ms for p in curve], [p.mse for p in curve], label=curve[0].solver, **style)
    to_the_left = style["marker"] != "s"  # IDA's two curves run side by side
    for point in (curve[0], curve[-1]) if len(curve) > 1 else ():
        axes.annotate(
            f"{point.tolerance:.0e}".replace("e-0", "e-"),
            (point.time_ms, point.mse),
            xytext=(-7 if to_the_left else 7, 0),
            textcoords="offset points",
            horizontalalignment="right" if to_the_left else "left",
            verticalalignment="center",
            fontsize="small",
            color=style["color"],
        )

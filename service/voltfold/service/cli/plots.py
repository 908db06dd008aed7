"""The pictures that `--plot` draws."""

from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.service.inference.predictor import Result
from voltfold.service.studies.comparisons import Compared

MOST_CURVES = 6
SMALLEST_ERROR_PU = 1e-7


def check_plot_path(path: Path) -> None:
    """Call this before the work whose picture it is."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError("plot", f"{path.name!r} needs an ending such as .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise InputError("plot", f"there is no folder {str(path.parent)!r}; make it first.")


def draw_rollout(result: Result, truth: Result, path: Path) -> None:
    """The buses and sources that move most: the simulator as a pale band, the model as a line."""
    grid, time_s = result.rollouts.grid, result.rollouts.time_s
    ours, true = result.rollouts.voltages[0], truth.rollouts.voltages[0]
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    voltage, frequency, error = figure.subplots(3, 1, sharex=True, height_ratios=[3, 3, 2])
    speeds = [a.extras["sources"]["frequency_hz"][0] for a in (result, truth)]
    panels = [
        (voltage, "Voltage (pu)", np.abs(ours), np.abs(true), grid.bus_ids),
        (frequency, "Source frequency (Hz)", speeds[0], speeds[1], [s.bus for s in grid.sources]),
    ]
    for axes, label, model, simulator, buses in panels:
        for colour, column in enumerate(_liveliest(simulator)):
            axes.plot(time_s, simulator[:, column], f"C{colour}", linewidth=4, alpha=0.25)
            axes.plot(
                time_s, model[:, column], f"C{colour}", linewidth=1, label=f"bus {buses[column]}"
            )
        axes.set_ylabel(label)
        axes.ticklabel_format(useOffset=False)
        if axes.lines:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for label, difference in (
        ("nothing changes", true - truth.rollouts.start[0]),
        ("model", true - ours),
    ):
        error.plot(time_s, np.abs(difference).max(axis=1).clip(SMALLEST_ERROR_PU), label=label)
    error.set(xlabel="Time (s)", ylabel="Largest error (pu)", ylim=(SMALLEST_ERROR_PU, 3))
    error.set_yscale("log")
    error.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    outcome, trust = result.rollouts.outcomes[0], "inside" if result.inside[0] else "OUTSIDE"
    figure.suptitle(
        f"{result.origin['model']} (lines) on the simulator (bands): {outcome.status},"
        f" {trust} its validated range"
    )
    _save(figure, path)


def draw_comparison(found: Compared, path: Path) -> None:
    runs = sorted(found.runs, key=lambda run: -run.swing_error)[:MOST_CURVES]
    figure = Figure(figsize=(11, 1 + 2.2 * len(runs)), layout="constrained")
    for run, pair in zip(runs, figure.subplots(len(runs), 2, squeeze=False), strict=True):
        curves = run.curves
        labels = {"vm_pu": "Voltage (pu)", "va_degree": "Swing (degrees)"}
        for axes, (name, label) in zip(pair, labels.items(), strict=True):
            ours, true = (
                np.array(getattr(each, name), dtype=float)
                for each in (curves.model, curves.reference)
            )
            for k, bus in enumerate(curves.buses):
                axes.plot(curves.time_s, true[k], f"C{k}", linewidth=4, alpha=0.25)
                axes.plot(curves.time_s, ours[k], f"C{k}", linewidth=1, label=f"bus {bus}")
            axes.set(xlabel="Time (s)", ylabel=label)
        title = f"{run.name}: swing error {run.swing_error:.2%}, {run.trust}"
        pair[0].set_title(title, loc="left", parse_math=False)
        pair[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.suptitle(f"{found.model} (lines) on the reference runs (bands)")
    _save(figure, path)


def draw_losses(losses: list[tuple[str, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for stage, points in groupby(enumerate(losses, start=1), key=lambda point: point[1][0]):
        steps, values = zip(*((step, loss) for step, (_, loss) in points), strict=True)
        axes.semilogy(steps, values, label=stage)
    axes.set(xlabel="Iteration", ylabel="Training loss")
    if losses:
        axes.legend(frameon=False)
    _save(figure, path)


def _liveliest(series: Reals) -> list[int]:
    swing = np.nan_to_num(np.abs(series - series[0])).max(axis=0)
    return sorted(np.argsort(-swing)[:MOST_CURVES].tolist())


def _save(figure: Figure, path: Path) -> None:
    check_plot_path(path)
    figure.savefig(path, dpi=110)

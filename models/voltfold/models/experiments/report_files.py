"""An experiment's report as files: Markdown to read, CSV with every digit, and PNG plots."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from voltfold.models.experiments.experiment import Cell, Plot, Report, Table

PANEL_INCHES, DOTS_PER_INCH = (5.0, 3.2), 90


def markdown(title: str, report: Report, facts: Sequence[str]) -> str:
    """`facts` are sentences about this run, such as its seeds and its cost."""
    parts = [f"# {title}", " ".join([report.budget, *facts])]
    for table in report.tables:
        parts += [table.caption, _markdown_table(table)]
    parts += [f"![{plot.name}]({plot.name}.png)" for plot in report.plots]
    if report.notes:
        parts.append("\n".join(f"- {note}" for note in report.notes))
    return "\n\n".join(parts) + "\n"


def write_report(folder: Path, report: Report, text: str) -> None:
    (folder / "report.md").write_text(text, encoding="utf-8")
    for table in report.tables:
        with (folder / f"{table.name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([table.columns, *table.rows])
    for plot in report.plots:
        _figure(plot).savefig(folder / f"{plot.name}.png", dpi=DOTS_PER_INCH)


def _markdown_table(table: Table) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.rows]
    return "\n".join(f"| {' | '.join(map(_shown, row))} |" for row in rows)


def _shown(cell: Cell) -> str:
    if not isinstance(cell, float):
        return "" if cell is None else str(cell)
    if math.isnan(cell):
        return "failed"
    return f"{cell:.3g}" if cell == 0 or 0.01 <= abs(cell) < 1000 else f"{cell:.1e}"


def _figure(plot: Plot) -> Figure:
    rows, columns = len(plot.panels), max(map(len, plot.panels))
    size = PANEL_INCHES[0] * columns + 2, PANEL_INCHES[1] * rows
    figure, lines = Figure(figsize=size, layout="constrained"), {}
    labels = list(dict.fromkeys(name for row in plot.panels for p in row for name in p.curves))
    for r, row in enumerate(plot.panels):
        for c, panel in enumerate(row):
            axes = figure.add_subplot(rows, columns, r * columns + c + 1)
            for label, (x, y) in panel.curves.items():
                turn, colour = divmod(labels.index(label), 10)
                dashes = "--" if turn else "-"
                (lines[label],) = axes.plot(x, y, dashes, color=colormaps["tab10"](colour))
            axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
            axes.set_yscale("log" if panel.log_y else "linear")
            axes.grid(alpha=0.3)
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", fontsize="small")
    return figure

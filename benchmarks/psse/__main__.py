"""Simulates grids from their RAW and DYR files alone, and compares with PSS/E and ANDES.

    .venv/bin/python -m benchmarks.psse ../shared [--only traces|systems|andes|struck]

The folder holds psse/traces (PSS/E's own output), psse/systems (pairs of files) and recordings
(ANDES's runs of some of those pairs).
"""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.psse.andes_differences import DIFFERENCES, as_in_andes
from benchmarks.psse.measures import (
    has_recovered,
    psse_trace_errors,
    read_pair,
    rest_and_faults,
    swing_errors,
)
from benchmarks.psse.struck import struck

from voltfold.grid_cases.network.grid import Grid

FAULTS = 16


def traces(shared: Path) -> Iterator[str]:
    yield "Case | RMS error, as a share of the range"
    for folder in sorted((shared / "psse" / "traces").iterdir()):
        errors = psse_trace_errors(folder).items()
        yield f"{folder.name} | {', '.join(f'{column} {error:.2%}' for column, error in errors)}"


def systems(shared: Path) -> Iterator[str]:
    yield "System | Units | Moves at rest, pu | Faults ridden through | Steps | CPU s for each"
    for raw in sorted((shared / "psse" / "systems").glob("*.raw")):
        grid = read_pair(raw)
        moved_pu, rollouts, cpu_s = rest_and_faults(grid, FAULTS)
        count, back = len(rollouts.outcomes), has_recovered(rollouts).sum()
        yield (
            f"{raw.stem} | {grid.unit_count} | {moved_pu:.0e} | {back} of {count}"
            f" | {np.median(rollouts.traces.steps):.0f} | {cpu_s / count:.3f}"
        )


def andes(shared: Path) -> Iterator[str]:
    def row(name: str, grid: Grid) -> str:
        return "{} | {:.2%} | {:.2%}".format(
            name, *np.percentile(swing_errors(grid, runs), [50, 90])
        )

    yield "System, and where ANDES is followed | Median swing error | 90th percentile"
    for name in ("kundur", "npcc140", "wecc179"):
        grid = read_pair(shared / "psse" / "systems" / f"{name}.raw", load_model="impedance")
        runs = RecordedSet.read(shared / "recordings" / name)
        yield row(f"{name}, {len(runs.events)} runs", grid)
        for words, difference in DIFFERENCES.items():
            if (changed := as_in_andes(grid, [difference])).sources != grid.sources:
                grid = changed
                yield row(f"and {words}", grid)


TABLES = {table.__name__: table for table in (traces, systems, andes, struck)}


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(TABLES)))
def main(shared: Path, only: str | None) -> None:
    for name in [only] if only else TABLES:
        for row in TABLES[name](shared):
            click.echo(f"| {row} |")
        click.echo()


if __name__ == "__main__":
    main()

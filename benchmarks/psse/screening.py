"""Times the way from a RAW and a DYR file to the ranked table of all branch faults.

    .venv/bin/python -m benchmarks.psse.screening CASE.raw CASE.dyr

Each interface starts with an empty cache, so its time includes compiling the engine. CPU time and
memory are of all of Voltfold's processes together.
"""

import csv
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import click
from benchmarks.server import VOLTFOLD, started_server
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import Document, study_rows
from benchmarks.speed.harness.report import counts, figure
from benchmarks.speed.harness.usage import usage_of_new_processes

from voltfold.client import Client

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TITLES = ["Seconds", "Before the study", "CPU seconds", "Peak GB", "Faults", "Verdicts", "Runs"]
Screened = tuple[list[Document], float]  # the rows, and the seconds until the study was submitted


class FaultStudy(NamedTuple):
    raw: Path
    dyr: Path
    t_end_s: float
    sample: int | None = None  # so many faults at random in place of all, by the client only


class Result(NamedTuple):
    wall_s: float
    prepared_s: float
    cpu_s: float
    peak_gb: float
    rows: list[Document]

    @property
    def cells(self) -> list[str]:
        """With the runs' statuses, as one that fails early would look fast."""
        tallies = (counts(row[name] for row in self.rows) for name in ("verdict", "status"))
        return [*map(figure, self[:4]), f"{len(self.rows):,}", *tallies]


def by_the_client(study: FaultStudy) -> Screened:
    before_s = time.perf_counter()
    settings = {"grid": "case", "contingencies": "faults", "t_end_s": study.t_end_s}
    if study.sample:
        settings["monte_carlo"] = {"count": study.sample, "perturbation": 0}
    with started_server() as server, Client(str(server.client.base_url)) as client:
        client.add_grid("case", study.raw, dyr=study.dyr)
        prepared_s = time.perf_counter() - before_s
        return study_rows(client, **settings), prepared_s


def by_the_command_line(study: FaultStudy) -> Screened:
    def voltfold(*arguments: object) -> None:
        command = [sys.executable, *VOLTFOLD, *map(str, arguments), "--data-dir", f"{folder}/data"]
        subprocess.run(command, check=True, capture_output=True)

    with TemporaryDirectory() as folder:
        before_s, table = time.perf_counter(), Path(folder) / "table.csv"
        voltfold("import", study.raw, "--dyr", study.dyr, "--name", "case")
        prepared_s = time.perf_counter() - before_s
        options = "--contingencies", "faults", "--t-end-s", study.t_end_s, "--out", table
        voltfold("study", "--grid", "case", *options)
        with table.open() as file:
            return list(csv.DictReader(file)), prepared_s


def measured(screen: Callable[[FaultStudy], Screened], study: FaultStudy) -> Result:
    with usage_of_new_processes() as usage:
        before_s = time.perf_counter()
        rows, prepared_s = screen(study)
        wall_s = time.perf_counter() - before_s
    return Result(wall_s, prepared_s, usage.cpu_s, usage.peak_gb, rows)


@click.command(help=__doc__.partition("\n")[0])
@click.argument("raw", type=FILE)
@click.argument("dyr", type=FILE)
@click.option("--t-end-s", default=10.0, show_default=True, help="The length of each run.")
@click.option("--warm", is_flag=True, help="Use the engine that is already compiled.")
def main(raw: Path, dyr: Path, t_end_s: float, warm: bool) -> None:
    rows, ways = [], {"Server and client": by_the_client, "Command line": by_the_command_line}
    for name, screen in ways.items():
        with (
            TemporaryDirectory() as folder,
            patch.dict(os.environ, {} if warm else {"NUMBA_CACHE_DIR": folder}),
        ):
            rows.append([name, *measured(screen, FaultStudy(raw, dyr, t_end_s)).cells])
    report.table(["Interface", *TITLES], rows)


if __name__ == "__main__":
    main()

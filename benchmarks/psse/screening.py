"""Times the way from a RAW and a DYR file to the ranked table of all branch faults.

    .venv/bin/python -m benchmarks.psse.screening CASE.raw CASE.dyr

Each interface starts with an empty cache, so its time includes compiling the engine.
"""

import csv
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
from benchmarks.server import VOLTFOLD, started_server

from voltfold.client import Client

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
Timed = tuple[list[str], float]  # the verdicts, and the seconds until the study was submitted


def by_the_client(raw: Path, dyr: Path, folder: Path) -> Timed:
    before_s = time.perf_counter()
    with started_server() as server, Client(str(server.client.base_url)) as client:
        client.add_grid("case", raw, dyr=dyr)
        prepared_s = time.perf_counter() - before_s
        study = client.study(grid="case", contingencies="faults")
        study.wait(progress=False)
        return [row["verdict"] for row in study.rows()], prepared_s


def by_the_command_line(raw: Path, dyr: Path, folder: Path) -> Timed:
    def voltfold(*arguments: object) -> None:
        command = [sys.executable, *VOLTFOLD, *map(str, arguments), "--data-dir", f"{folder}/data"]
        subprocess.run(command, check=True, capture_output=True)

    before_s, table = time.perf_counter(), folder / "table.csv"
    voltfold("import", raw, "--dyr", dyr, "--name", "case")
    prepared_s = time.perf_counter() - before_s
    voltfold("study", "--grid", "case", "--contingencies", "faults", "--out", table)
    with table.open() as file:
        return [row["verdict"] for row in csv.DictReader(file)], prepared_s


@click.command(help=__doc__.partition("\n")[0])
@click.argument("raw", type=FILE)
@click.argument("dyr", type=FILE)
@click.option("--warm", is_flag=True, help="Use the engine that is already compiled.")
def main(raw: Path, dyr: Path, warm: bool) -> None:
    click.echo(
        "| Interface | Seconds | Before the study | Faults | Verdicts |\n" + "|---" * 5 + "|"
    )
    for name, screen in (
        ("Server and client", by_the_client),
        ("Command line", by_the_command_line),
    ):
        with TemporaryDirectory() as folder:
            with patch.dict(os.environ, {} if warm else {"NUMBA_CACHE_DIR": folder}):
                before_s = time.perf_counter()
                verdicts, prepared_s = screen(raw, dyr, Path(folder))
            counts = ", ".join(f"{count} {each}" for each, count in Counter(verdicts).items())
            click.echo(
                f"| {name} | {time.perf_counter() - before_s:.0f} | {prepared_s:.0f} |"
                f" {len(verdicts)} | {counts} |"
            )


if __name__ == "__main__":
    main()

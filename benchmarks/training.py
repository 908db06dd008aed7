"""Time and memory from a grid to a trained model, by the command line and with default settings.

    .venv/bin/python -m benchmarks.training ieee14 ieee14-droop rts96 path/to/case118.m

The error is on outages that are drawn afterwards. Training switches no branch.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.training.comparison import compare
from voltfold.models.threads import core_count
from voltfold.service.registry.store import ModelStore

SEED, OUTAGES = 33, 100


def peak_gb_of(*arguments: str | Path) -> float:
    """Runs `voltfold`, and returns its largest resident memory."""
    process = subprocess.Popen([Path(sys.executable).parent / "voltfold", *arguments], stdout=2)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"voltfold {arguments[0]} failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@click.command(help=__doc__.partition("\n")[0])
@click.argument("grids", nargs=-1, required=True)
@click.option("--data-dir", type=Path, help="Keep the grids and models here.")
def main(grids: tuple[str, ...], data_dir: Path | None) -> None:
    click.echo(f"{core_count()} cores, load {os.getloadavg()[0]:.1f}.\n")
    click.echo(
        "| Grid | Buses | Sources | Seconds | GB | Outage error | Inside |\n" + "|---" * 7 + "|"
    )
    for grid in grids:
        with TemporaryDirectory() as temporary:
            click.echo(_row(grid, data_dir or Path(temporary)))


def _row(grid: str, data_dir: Path) -> str:
    name, started, peak_gb = Path(grid).stem, time.perf_counter(), 0.0
    model_name, common = f"{name}-again", ("--data-dir", data_dir)
    if grid not in BUILTIN_GRIDS:
        peak_gb = peak_gb_of("import", grid, *common)
    peak_gb = max(peak_gb, peak_gb_of("train", "--grid", name, "--model", model_name, *common))
    seconds, store = time.perf_counter() - started, ModelStore(data_dir)
    model = store.load(store.resolve(model_name))
    sampler = Sampler(model.grid, SEED)
    outages = [Scenario(events=sampler.switching(0, 1 + k % 2)) for k in range(OUTAGES)]
    result = compare(model, outages, sample_times(10, 0.1))
    error = (result.mse.mean() / result.nothing_changes_mse.mean()) ** 0.5
    wrong = f" ({result.wrong_status.sum()} with a wrong status)" * bool(result.wrong_status.any())
    return (
        f"| `{name}` | {model.grid.size} | {len(model.grid.sources)} | {seconds:.0f} |"
        f" {peak_gb:.1f} | {error:.3%}{wrong} | {result.inside.mean():.0%} |"
    )


if __name__ == "__main__":
    main()

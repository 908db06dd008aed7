"""What each half of a model contributes: the physical experts, the neural networks, and both.

    .venv/bin/python -m benchmarks.halves FOLDER... [--only expert]

The folders and their test runs are those of `benchmarks.recordings`. With the networks alone, every
source is a neural droop, which knows nothing of machines.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import click
import numpy as np
from benchmarks.machine_sets import RecordedSet
from pydantic import TypeAdapter

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.fitting.selection import Halves
from voltfold.models.grid.training.train import train_local
from voltfold.models.progress import NO_PROGRESS


def swing_errors(folder: Path, halves: Halves) -> str:
    seen, test = RecordedSet.read(folder).split()
    grid = import_grid(folder.name, (folder / "grid.m").read_bytes(), **seen.grid_options)
    with TemporaryDirectory() as scratch:
        seen.save(file := Path(scratch) / "runs.npz")
        dataset = read_dataset(file, grid)
    try:
        learned, _ = train_local(grid, TrainingSettings(), NO_PROGRESS, dataset, halves=halves)
    except InputError:
        return "unstable"
    events = TypeAdapter(list[tuple[Event, ...]]).validate_python(test.events)
    model = Surrogate(grid, "bus-local", learned.weights)
    ours = model.roll_out([Scenario(events=each) for each in events], test.time_s).voltages
    return ", ".join(f"{each:.2%}" for each in np.quantile(test.errors(ours)[0], [0.5, 0.9]))


@click.command(help=__doc__.partition("\n")[0])
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(get_args(Halves)))
def main(folders: tuple[Path, ...], only: tuple[Halves, ...]) -> None:
    columns = only or get_args(Halves)
    click.echo("Swing errors: the median and the 90th percentile over runs.\n")
    click.echo(f"| Set | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for folder in folders:
        click.echo(f"| `{folder.name}` | {' | '.join(swing_errors(folder, h) for h in columns)} |")


if __name__ == "__main__":
    main()

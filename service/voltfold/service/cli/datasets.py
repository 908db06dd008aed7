"""voltfold dataset."""

from pathlib import Path

import click

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.cli.common import EXISTING_FILE, data_dir_option, option
from voltfold.service.limits import limits


@click.group()
def dataset() -> None:
    """Keep recordings from another simulator, or measurements, to train from."""


@dataset.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@option("--name", "The dataset, new or to add to. By default, the folder's or the file's name.")
@option("--grid", "The grid that was recorded. A new dataset needs it.")
@option("--events", "A JSON file to use in place of the runs' own events.", type=EXISTING_FILE)
@option("--columns", "A JSON file that maps column titles to signals.", type=EXISTING_FILE)
@option("--leave-out-failed", "Store the runs that pass, and report the others.", is_flag=True)
@option("--tolerance-pu", "The voltage error to accept beyond noise. [default: 5e-5]", type=float)
@data_dir_option
def add(
    path: Path,
    name: str | None,
    grid: str | None,
    events: Path | None,
    columns: Path | None,
    leave_out_failed: bool,
    tolerance_pu: float | None,
    data_dir: Path,
) -> None:
    """Check and store runs: a folder or zip of CSV or COMTRADE files, one such file, or an npz."""
    from voltfold.grid_cases.recordings.reading import FailedRunsError, read_upload
    from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU
    from voltfold.service.storage.datasets import DatasetStore
    from voltfold.service.storage.grids import GridStore
    from voltfold.service.storage.snapshots import SnapshotStore

    datasets = DatasetStore(data_dir)
    name = name or (path.resolve().name if path.is_dir() else path.stem)
    if name in datasets.names():
        recorded, store = datasets.checked_grid(name), datasets.append
        if grid not in (None, recorded.name):
            raise InputError(
                "--grid", f"dataset {name!r} is on grid {recorded.name!r}; pick another --name."
            )
    else:
        datasets.check_free(name)
        if grid is None:
            raise InputError("--grid", f"is required, since there is no dataset {name!r} yet.")
        recorded, store = GridStore(data_dir).get(grid), datasets.create
    try:
        upload = read_upload(
            path,
            recorded,
            events=events.read_bytes() if events else None,
            columns=columns.read_bytes() if columns else None,
            snapshots=SnapshotStore(data_dir).of(recorded),
            tolerance_pu=DEFAULT_TOLERANCE_PU if tolerance_pu is None else tolerance_pu,
            leave_out_failed=leave_out_failed,
            limits=limits().archives,
        )
    except FailedRunsError as error:
        way_out = "To store the runs that pass, add --leave-out-failed."
        raise InputError(error.field, f"{error.problem} {way_out}") from None
    contents = store(name, recorded, upload)
    added = contents.uploads[-1]
    click.echo(
        f"Added {len(added.runs)} runs to {name}, which has {len(contents.runs)}, with noise of"
        f" {contents.noise_pu:.1e} pu."
    )
    for line in added.report:
        click.echo(f"  {line}")
    click.echo(f"Next: voltfold train --grid {contents.grid} --dataset {name}")


@dataset.command("list")
@data_dir_option
def list_datasets(data_dir: Path) -> None:
    """Show each dataset's grid, runs and noise."""
    from voltfold.service.storage.datasets import DatasetStore

    datasets = DatasetStore(data_dir)
    if not datasets.names():
        click.echo("There are no datasets; add one with: voltfold dataset add PATH --grid GRID")
    for name in datasets.names():
        try:
            contents = datasets.contents(name)
        except UnreadableError as error:
            click.echo(str(error))  # the others are still listed
            continue
        click.echo(
            f"{name}: {len(contents.runs)} runs on grid {contents.grid}, with noise of"
            f" {contents.noise_pu:.1e} pu"
        )

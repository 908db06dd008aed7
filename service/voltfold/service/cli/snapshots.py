"""voltfold snapshot."""

from pathlib import Path

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli.common import EXISTING_FILE, data_dir_option, option

grid_option = option("--grid", "The grid whose snapshots these are.", required=True)


@click.group()
def snapshot() -> None:
    """Keep other operating points of a grid, for rollouts and studies."""


@snapshot.command()
@click.argument("files", nargs=-1, type=EXISTING_FILE)
@grid_option
@option("--name", "What to call a single snapshot. By default, each file's name.")
@option("--dispatch", "In place of case files: a JSON file of changes.", type=EXISTING_FILE)
@data_dir_option
def add(
    files: tuple[Path, ...], grid: str, name: str | None, dispatch: Path | None, data_dir: Path
) -> None:
    """Store case files of the same network, or the power flow of some changes."""
    from voltfold.grid_cases.snapshots.dispatch import Dispatch
    from voltfold.grid_cases.snapshots.matching import read_snapshot
    from voltfold.grid_cases.snapshots.redispatching import redispatched
    from voltfold.service.limits import limits
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    if bool(files) == bool(dispatch):
        raise InputError("dispatch", "give either case files or --dispatch.")
    if name and len(files) > 1:
        raise InputError("name", "names one snapshot; leave it out for several files.")
    stores = Stores.at(data_dir)
    network = stores.grids.get(grid)
    for file in [dispatch] if dispatch else files:
        stores.snapshots.check_free(grid, own := name or file.stem)
        if dispatch:
            found = redispatched(network, parsed(Dispatch, file.read_bytes(), "dispatch"))
        else:
            try:
                found = read_snapshot(network, file.read_bytes(), limits().buses)
            except InputError as error:
                raise InputError(file.name, error.problem) from None
        stores.snapshots.add(own, found)
        click.echo("\n  ".join([f"Stored {own}.", *found.report]))


@snapshot.command("list")
@grid_option
@data_dir_option
def list_snapshots(grid: str, data_dir: Path) -> None:
    """The newest first."""
    from voltfold.service.stores import Stores

    stores = Stores.at(data_dir)
    stores.grids.get(grid)
    found, unreadable = stores.snapshots.listed(grid)
    for name, summary in found.items():
        stored = f"{summary.created.astimezone():%Y-%m-%d %H:%M}"
        click.echo(f"{name}  {stored}  load {summary.load_mw:.0f} MW")
    for error in unreadable.values():
        click.echo(error)


@snapshot.command()
@click.argument("names", nargs=-1)
@grid_option
@option(
    "--keep", "In place of names: delete all but so many of the newest.", type=click.IntRange(0)
)
@data_dir_option
def delete(names: tuple[str, ...], grid: str, keep: int | None, data_dir: Path) -> None:
    """Delete snapshots that no unfinished job and no schedule needs."""
    from voltfold.service.deletions import Deletions

    if bool(names) == (keep is not None):
        raise InputError("keep", "give either names or --keep.")
    deletions = Deletions.at(data_dir)
    for name in names:
        deletions.delete_snapshot(grid, name)
        click.echo(f"Deleted {name}.")
    if keep is not None:
        deleted, needed = deletions.prune_snapshots(grid, keep)
        click.echo(f"Deleted {len(deleted)}, and kept {len(needed)} that are still needed.")

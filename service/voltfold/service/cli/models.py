"""voltfold models."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.cli.common import EXISTING_FILE, NEW_FILE, data_dir_option
from voltfold.service.limits import limits

if TYPE_CHECKING:
    from voltfold.service.registry.store import ModelStore, ModelVersion
    from voltfold.service.stores import Stores


@click.group()
def models() -> None:
    """List, promote, roll back, export, import and delete models. A server may be running."""


@models.command("list")
@data_dir_option
def list_models(data_dir: Path) -> None:
    """Show every version, with its aliases and its typical error."""
    store = _stores(data_dir).models
    for name in store.names():
        unreadable = store.unreadable(name)
        for number in store.versions(name):
            try:
                click.echo(
                    unreadable.get(number) or _line(store, store.resolve(f"{name}@{number}"))
                )
            except UnreadableError as error:
                click.echo(f"{name}@{number}: {error}")


@models.command()
@click.argument("version")
@click.option("--alias", default="production", show_default=True, help="The alias to move.")
@data_dir_option
def promote(version: str, alias: str, data_dir: Path) -> None:
    """Point an alias at VERSION, such as mine@3, however good that is."""
    store = _stores(data_dir).models
    found = store.resolve(version)
    store.set_alias(alias, found)
    click.echo(f"{found} is now {alias}.")


@models.command()
@click.argument("name")
@click.option("--from-version", type=int, help="Only if this one is still in production.")
@click.option("--to-version", type=int, help="Only if this is the one that takes over.")
@data_dir_option
def rollback(name: str, from_version: int | None, to_version: int | None, data_dir: Path) -> None:
    """Return production to the version that had it before."""
    version = _stores(data_dir).models.roll_back(name, from_version, to_version)
    click.echo(f"{version} is now production.")


@models.command()
@click.argument("version")
@click.argument("file", type=NEW_FILE)
@data_dir_option
def export(version: str, file: Path, data_dir: Path) -> None:
    """Write VERSION (name, name@3 or name@alias) to a zip FILE."""
    from voltfold.service.registry.archives import export_model
    from voltfold.service.storage.files import replace_file

    store = _stores(data_dir).models
    found = store.resolve(version)
    replace_file(file, export_model(store, found))
    click.echo(f"Wrote {found} to {file}.")


@models.command("import")
@click.argument("name")
@click.argument("file", type=EXISTING_FILE)
@data_dir_option
def import_(name: str, file: Path, data_dir: Path) -> None:
    """Add an exported FILE as the next version of NAME."""
    from voltfold.service.registry.archives import import_model

    limits().body_bytes.check(file.stat().st_size, "file", "export a smaller model")
    stores = _stores(data_dir)
    version, notes = import_model(stores.models, stores.grids, name, file.read_bytes())
    click.echo(" ".join([f"Saved {version}.", *notes]))
    click.echo(f"To serve it: voltfold models promote {version}")


@models.command()
@click.argument("version")
@click.option(
    "--all", "whole", is_flag=True, help="Of a bare name: all versions, even that in production."
)
@data_dir_option
def delete(version: str, whole: bool, data_dir: Path) -> None:
    """Delete VERSION, such as mine@3, unless an alias, a job or a schedule needs it."""
    from voltfold.service.deletions import Deletions

    if whole:
        Deletions.at(data_dir).delete_model_and_aliases(version)
        click.echo(f"Deleted all versions of {version}.")
        return
    found = _stores(data_dir).models.resolve(version)
    Deletions.at(data_dir).delete_model(found.name, found.number)
    click.echo(f"Deleted {found}.")


def _stores(data_dir: Path) -> "Stores":
    from voltfold.service.stores import Stores

    return Stores.at(data_dir)


def _line(store: "ModelStore", version: "ModelVersion") -> str:
    card = store.any_card(version)
    subject = f"grid {card.grid}" if card.kind == "grid" else f"system {card.system}"
    aliases = [alias for alias, n in store.aliases(version.name).items() if n == version.number]
    return (
        f"{version!s:24} {card.created:%Y-%m-%d %H:%M}  {subject:21}"
        f" error {card.validation.typical_error:8.3%}  {', '.join(aliases)}"
    ).rstrip()

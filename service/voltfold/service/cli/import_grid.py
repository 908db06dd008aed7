"""voltfold import."""

from pathlib import Path

import click

from voltfold.service.cli.common import EXISTING_FILE, data_dir_option, option


@click.command("import")
@click.argument("file", type=EXISTING_FILE)
@option("--dyr", "PSS/E's dynamic data, beside a RAW file.", type=EXISTING_FILE)
@option("--name", "What to call the grid. By default, the file's name.")
@option(
    "--frequency-hz",
    "By default the file's own. A MATPOWER case has none; machines and recordings need it.",
    type=float,
)
@option("--load-break-pu", "Below this voltage a load acts as an impedance.", default=0.7)
@option(
    "--load-model",
    "How loads follow the voltage in a transient: impedance, current, power, or shares as JSON,"
    ' such as {"p": {"current": 1}, "q": {"impedance": 1}}. By default, as in the file.',
)
@option("--dynamics", "A JSON file that sets the sources' devices.", type=EXISTING_FILE)
@data_dir_option
def import_grid(
    file: Path,
    dyr: Path | None,
    name: str | None,
    frequency_hz: float | None,
    load_break_pu: float,
    load_model: str | None,
    dynamics: Path | None,
    data_dir: Path,
) -> None:
    """Import a PSS/E RAW file, a MATPOWER case (.m) or a pandapower net (.json)."""
    from voltfold.service.storage.grids import GridStore, add_grid_file

    name = name or file.stem
    grid = add_grid_file(
        GridStore(data_dir),
        name,
        file.read_bytes(),
        dyr=dyr.read_bytes() if dyr else None,
        dynamics=dynamics.read_bytes() if dynamics else None,
        frequency_hz=frequency_hz,
        load_break_pu=load_break_pu,
        load_model=load_model,
    )
    click.echo(
        f"Imported {name}: {grid.size} buses, {len(grid.branches)} branches,"
        f" {len(grid.sources)} sources."
    )
    for line in grid.report:
        click.echo(f"  {line}")
    click.echo(f"To screen it:             voltfold study --grid {name} --contingencies faults")
    click.echo(f"To learn these dynamics:  voltfold train --grid {name}")
    if grid.frequency_assumed:
        click.echo("To learn from recordings, or to state machines, import it with --frequency-hz.")
    else:
        click.echo(f"To learn from recordings: voltfold dataset add FOLDER --grid {name}")

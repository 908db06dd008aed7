"""voltfold compare."""

from pathlib import Path

import click

from voltfold.service.cli.common import (
    EXISTING_FILE,
    NEW_FILE,
    data_dir_option,
    option,
    plot_option,
)
from voltfold.service.limits import limits


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@option("--model", "name, name@3 or name@alias.", required=True)
@option("--events", "A JSON file to use in place of the runs' own events.", type=EXISTING_FILE)
@option("--columns", "A JSON file that maps column titles to signals.", type=EXISTING_FILE)
@option("--tolerance-pu", "The voltage error to accept beyond noise. [default: 5e-5]", type=float)
@option("--out", "Save all figures and curves as JSON.", type=NEW_FILE)
@plot_option("comparison.png", "Draw the runs with the largest errors.")
@data_dir_option
def compare(
    path: Path,
    model: str,
    events: Path | None,
    columns: Path | None,
    tolerance_pu: float | None,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
) -> None:
    """Show a model's errors on reference runs, in any form that a dataset takes."""
    from voltfold.grid_cases.recordings.reading import read_upload
    from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU
    from voltfold.service.cli.plots import check_plot_path, draw_comparison
    from voltfold.service.storage.files import replace_file
    from voltfold.service.stores import Stores
    from voltfold.service.studies.comparisons import compared

    if plot:
        check_plot_path(plot)
    stores = Stores.at(data_dir)
    surrogate = stores.models.load(version := stores.models.resolve(model))
    upload = read_upload(
        path,
        surrogate.grid,
        events=events.read_bytes() if events else None,
        columns=columns.read_bytes() if columns else None,
        snapshots=stores.snapshots.of(surrogate.grid),
        tolerance_pu=DEFAULT_TOLERANCE_PU if tolerance_pu is None else tolerance_pu,
        leave_out_failed=True,
        limits=limits().archives,
    )
    found = compared(str(version), surrogate, stores.models.card(version).dataset, upload)
    click.echo(f"{'swing':>8}{'drift':>9}{'estimate':>10}  {'trust':9}run")
    for run in found.runs:
        estimate = "-" if run.error_estimate is None else f"{run.error_estimate:.2%}"
        click.echo(
            f"{run.swing_error:8.2%}{run.drift_error:9.2%}{estimate:>10}  {run.trust:9}{run.name}"
        )
    click.echo(
        f"{version} has a median swing error of {found.median_swing_error:.2%}. Of the"
        f" {found.inside} runs that are inside, {found.inside_but_beyond_estimate} exceed their"
        " estimate."
    )
    for line in found.report:
        click.echo(f"  {line}")
    if out:
        replace_file(out, found.model_dump_json().encode())
        click.echo(f"Wrote {out}.")
    if plot:
        draw_comparison(found, plot)
        click.echo(f"Wrote {plot}.")

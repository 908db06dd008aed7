"""voltfold train-fleet, augment and estimate."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli.common import (
    EXISTING_FILE,
    F,
    data_dir_option,
    given,
    option,
    progress_bar,
)
from voltfold.service.cli.trained import Destination, destination_options

LEARNER = click.Choice(["aphynity", "hvae"])
RANGE: dict[str, Any] = {"type": float, "nargs": 2, "metavar": "LOW HIGH"}


def _budget_options(runs: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        command = option("--seed", "Of the runs and of the training.", type=int)(command)
        command = option("--epochs", "Passes over the runs.", type=int)(command)
        return option("--runs", f"{runs} By default up to 1000.", type=int)(command)

    return decorate


@click.command("train-fleet")
@option("--grid", "Its sources must be droop inverters with x_pu 0.", default="ieee14-droop")
@option("--model", "The model's name. By default, the grid's with -fleet added.")
@option("--learner", "By default hvae.", type=LEARNER)
@option("--k-p", "Of the training runs. By default 4 6.", **RANGE)
@option("--tau-p-s", "Of the training runs. By default 2 5.", **RANGE)
@option("--noise-pu", "On each part of each voltage. By default 1e-4.", type=float)
@option("--augment/--no-augment", "Then augment it, with the defaults.", default=True)
@_budget_options("Simulated training runs.")
@destination_options
def train_fleet(
    grid: str,
    model: str | None,
    k_p: tuple[float, float] | None,
    tau_p_s: tuple[float, float] | None,
    augment: bool,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
    **chosen: Any,
) -> None:
    """Learn inverters whose parameters vary from run to run, and an encoder that reads them."""
    from voltfold.models.grid.estimation.settings import AugmentSettings, FleetSettings
    from voltfold.models.grid.estimation.training import fleet as training
    from voltfold.models.grid.estimation.training.augmentation import augment_model
    from voltfold.models.grid.estimation.training.ranges import check_fleet_ranges, usual_widening
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    ranges = FleetSettings().ranges.model_dump() | given({"k_p": k_p, "tau_p_s": tau_p_s})
    settings = parsed(FleetSettings, json.dumps(given(chosen) | {"ranges": ranges}), "settings")
    stores = Stores.at(data_dir)
    network = stores.grids.get(grid)
    training.check_trainable(network, settings)
    if augment:
        try:
            check_fleet_ranges(network, usual_widening(settings.ranges))
        except InputError as error:
            raise InputError(
                "augment",
                f"the usual wider ranges do not suit this grid: {error.problem} Pass --no-augment,"
                " and give ranges to `voltfold augment`.",
            ) from None
    destination = Destination(data_dir, model or f"{grid}-fleet", out, plot)
    stores.models.check_name_for(destination.name, None)
    budget = {name: chosen[name] for name in ("runs", "epochs", "seed")}
    with progress_bar(destination.losses) as progress:
        trained = training.train_fleet(network, settings, progress.part(0, 0.5 if augment else 1))
        if augment:
            wider = AugmentSettings(**given(budget))
            trained = augment_model(*trained, wider, progress.part(0.5, 1))
    destination.deliver(*trained)


@click.command()
@option("--model", "name, name@3 or name@alias. That name gets a new version.", required=True)
@option("--grid", "Start from this grid's stated devices, with no training.")
@option(
    "--scale",
    "A range as multiples of each unit's own value, such as inertia_s 0.4 1.2. Repeat it.",
    type=(str, float, float),
    multiple=True,
    metavar="NAME LOW HIGH",
)
@option("--k-p", "The range itself, of droop inverters.", **RANGE)
@option("--tau-p-s", "Likewise.", **RANGE)
@option("--learner", "By default that of the model's encoder, or hvae.", type=LEARNER)
@_budget_options("Synthetic runs.")
@destination_options
def augment(
    scale: tuple[tuple[str, float, float], ...],
    k_p: tuple[float, float] | None,
    tau_p_s: tuple[float, float] | None,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
    **chosen: Any,
) -> None:
    """Give a grid's model an encoder, or teach it wider ranges. Its units stay as they are."""
    from voltfold.models.systems.plugin import Work
    from voltfold.service.jobs.kinds.augment import AugmentJob
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    request = given(chosen) | {"kind": "augment", "ranges": {"k_p": k_p, "tau_p_s": tau_p_s}}
    request |= {"scale": {name: ends for name, *ends in scale}} if scale else {}
    job, stores = parsed(AugmentJob, json.dumps(request), "settings"), Stores.at(data_dir)
    start = job.checked_start(stores)
    destination = Destination(data_dir, job.name, out, plot)
    with progress_bar(destination.losses) as progress:
        trained = job.augmented(stores, start, Work(progress))
    destination.deliver(*trained, dataset=job.recordings(stores, start))


@click.command()
@click.argument("window", type=EXISTING_FILE)
@option("--model", "One with an encoder: name, name@3 or name@alias.", default="ieee14-fleet")
@option("--events", "A JSON file with a list of the window's events.", type=EXISTING_FILE)
@option("--columns", "A JSON file that maps the columns' titles to signals.", type=EXISTING_FILE)
@option("--snapshot", "The stored snapshot at which it was measured.")
@option("--refine/--no-refine", "Also fit the model to the window.", default=False)
@option("--curves", "Also print the measured and the modelled power.", is_flag=True)
@option("--store", "Add a version that has the estimated parameters.", is_flag=True)
@option("--accept-assumed", "Judge it as if assumed devices had been stated.", is_flag=True)
@data_dir_option
def estimate(
    window: Path,
    events: Path | None,
    columns: Path | None,
    snapshot: str | None,
    store: bool,
    data_dir: Path,
    **options: Any,
) -> None:
    """Print each source's parameters, from a window in JSON, CSV or COMTRADE."""
    from voltfold.service.api.schemas import estimates as asking
    from voltfold.service.stores import Stores

    beside = {"events": events, "columns": columns}
    contents = {name: path.read_bytes() for name, path in given(beside).items()}
    file, stores = (
        asking.WindowFile(content=window.read_bytes(), snapshot=snapshot, **contents),
        Stores.at(data_dir),
    )
    reply = asking.ask_estimate(
        file, asking.EstimateOptions(**options), stores.models, stores.snapshots
    )
    click.echo(reply.model_dump_json(indent=1))
    if store:
        found = asking.StoredEstimate(parameters=reply.parameters, uncertainty=reply.uncertainty)
        added = found.add_to(stores.models, stores.models.resolve(reply.model))
        click.echo(f"Saved {added}. No alias has moved.", err=True)

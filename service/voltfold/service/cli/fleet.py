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

RANGE: dict[str, Any] = {"type": float, "nargs": 2, "metavar": "LOW HIGH"}


def _budget_options(runs: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        command = option("--seed", "Of the runs and of the training.", type=int)(command)
        command = option("--epochs", "Passes over the runs.", type=int)(command)
        return option("--runs", f"{runs} By default 3000.", type=int)(command)

    return decorate


@click.command("train-fleet")
@option("--grid", "Its sources must be droop inverters with x_pu 0.", default="ieee14-droop")
@option("--model", "The model's name. By default, the grid's with -fleet added.")
@option("--learner", "By default hvae.", type=click.Choice(["aphynity", "hvae"]))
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
    from voltfold.models.grid.estimation.training import train as training
    from voltfold.models.grid.estimation.training.augmentation import augment_fleet
    from voltfold.models.grid.estimation.training.ranges import check_ranges, usual_widening
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    ranges = FleetSettings().ranges.model_dump() | given({"k_p": k_p, "tau_p_s": tau_p_s})
    settings = parsed(FleetSettings, json.dumps(given(chosen) | {"ranges": ranges}), "settings")
    stores = Stores.at(data_dir)
    network = stores.grids.get(grid)
    training.check_trainable(network, settings)
    if augment:
        try:
            check_ranges(network, usual_widening(settings.ranges))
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
            trained = augment_fleet(*trained, wider, progress.part(0.5, 1))
    destination.deliver(*trained)


@click.command()
@option("--model", "name, name@3 or name@alias. That name gets a new version.", required=True)
@option("--k-p", "The range to teach the encoder.", **RANGE)
@option("--tau-p-s", "Likewise. With neither, the model's ranges are widened.", **RANGE)
@_budget_options("Synthetic runs.")
@destination_options
def augment(
    k_p: tuple[float, float] | None,
    tau_p_s: tuple[float, float] | None,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
    **chosen: Any,
) -> None:
    """Teach a fleet model's encoder wider ranges of parameters. Its decoder stays as it is."""
    from voltfold.models.grid.estimation.training.augmentation import augment_fleet
    from voltfold.service.jobs.kinds.augment import AugmentJob
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    request = given(chosen) | {"kind": "augment", "ranges": {"k_p": k_p, "tau_p_s": tau_p_s}}
    job, stores = parsed(AugmentJob, json.dumps(request), "settings"), Stores.at(data_dir)
    version = job.checked_version(stores.models)
    destination = Destination(data_dir, job.name, out, plot)
    with progress_bar(destination.losses) as progress:
        start = stores.models.load(version), stores.models.card(version)
        trained = augment_fleet(*start, job.settings, progress)
    destination.deliver(*trained)


@click.command()
@click.argument("window", type=EXISTING_FILE)
@option("--model", "A fleet model: name, name@3 or name@alias.", default="ieee14-fleet")
@option("--refine/--no-refine", "Also fit the decoder to the window.", default=False)
@option("--accept-assumed", "Judge it as if assumed devices had been stated.", is_flag=True)
@data_dir_option
def estimate(window: Path, model: str, refine: bool, accept_assumed: bool, data_dir: Path) -> None:
    """Print each source's parameters, from a JSON file with time_s and voltages."""
    from voltfold.service.api.schemas.estimates import ask_estimate
    from voltfold.service.inference.requests import WindowIn
    from voltfold.service.registry.store import ModelStore
    from voltfold.service.validation_errors import parsed

    measured = parsed(WindowIn, window.read_bytes(), "window")
    models = ModelStore(data_dir)
    reply = ask_estimate(measured, models, model, refine=refine, accept_assumed=accept_assumed)
    click.echo(reply.model_dump_json(indent=1))

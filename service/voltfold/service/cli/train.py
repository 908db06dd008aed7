"""voltfold train."""

import json
from pathlib import Path
from typing import Any

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli.common import (
    device_option,
    given,
    measurements_option,
    option,
    progress_bar,
)
from voltfold.service.cli.trained import Destination, destination_options


@click.command()
@option("--grid", "A built-in or imported grid.")
@option("--system", "In place of a grid: a plugin system, such as fput.")
@option("--dataset", "Recordings of that grid to learn from. By default, its simulator's runs.")
@option("--start-from", "A model, such as mine@3, whose fit, grid, dataset and settings to take.")
@option("--model", "The model's name. By default, the start's, the grid's or the system's.")
@option("--architecture", "dense is the paper's.", type=click.Choice(["bus-local", "dense"]))
@option("--seed", "Of the training runs and the first weights.", type=int)
@option("--runs", "Simulated training runs. By default, by the number of sources.", type=int)
@option("--events/--no-events", "Train on faults and steps as well as on starts.", default=None)
@option("--horizon-s", "Validate up to this time. By default 10.", type=float)
@option("--epochs", "Of a dense model or a system's.", type=int)
@option("--width", "Of a dense model or a constrained system's.", type=int)
@option("--method", "A system's: pnde, snde or nde; if it is hybrid, aphynity or hvae.")
@click.option("--set", "assignments", multiple=True, help="A system's setting, such as arms=2.")
@measurements_option
@destination_options
@device_option
def train(
    grid: str | None,
    system: str | None,
    assignments: tuple[str, ...],
    measurements: Path | None,
    model: str | None,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
    device: str,
    **chosen: Any,
) -> None:
    """Learn a grid's sources from simulated or recorded bus voltages, or a plugin system."""
    start = (chosen["start_from"] or "").partition("@")[0]
    if bool(grid or start) == bool(system):
        raise click.UsageError("Give either --grid or --system; --start-from can stand for --grid.")
    if assignments and not system:
        raise click.UsageError("--set goes with --system.")
    from voltfold.models.systems.plugin import Work
    from voltfold.service.accelerators import training_device
    from voltfold.service.jobs.kinds.train import SystemTrainJob, TrainJob
    from voltfold.service.stores import Stores
    from voltfold.service.validation_errors import parsed

    chosen, device, stores = given(chosen), training_device(device), Stores.at(data_dir)
    request = {"kind": "train", "model": model or start or grid or system}
    if system is None:
        job = parsed(TrainJob, json.dumps(request | given({"grid": grid}) | chosen), "settings")
        inputs = job.checked_inputs(stores)
        destination = Destination(data_dir, job.model, out, plot)
        with progress_bar(destination.losses) as progress:
            made = inputs.train(Work(progress, device=device))
        destination.deliver(*made, dataset=inputs.dataset)
        return
    destination = Destination(data_dir, model or system, out, plot)
    fields = chosen | dict(map(_assigned, assignments)) | request | {"system": system}
    plugin, settings = SystemTrainJob.model_validate(fields).checked_inputs(stores, measurements)
    with progress_bar(destination.losses) as progress:
        trained = plugin.train(settings, Work(progress, device=device, measurements=measurements))
    destination.deliver(trained, trained.card, work=Work(device=device, measurements=measurements))


def _assigned(assignment: str) -> tuple[str, object]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise InputError("set", f"must be NAME=VALUE, such as arms=2, not {assignment!r}.")
    try:
        return name, json.loads(text)
    except ValueError:
        return name, text

"""voltfold train."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from voltfold.service.cli.common import (
    data_dir_option,
    device_option,
    option,
    plot_option,
    progress_bar,
)

if TYPE_CHECKING:
    from voltfold.models.grid.card import ModelCard


@click.command()
@option("--grid", "A built-in or imported grid.", required=True)
@option("--dataset", "Recordings of that grid to learn from. By default, its simulator's runs.")
@option("--model", "The model's name. By default, the grid's.")
@option("--architecture", "dense is the paper's.", type=click.Choice(["bus-local", "dense"]))
@option("--seed", "Of the training runs and the first weights.", type=int)
@option("--runs", "Simulated training runs. By default, by the number of sources.", type=int)
@option("--events/--no-events", "Train on faults and steps as well as on starts.", default=True)
@option("--horizon-s", "Validate up to this time. By default 10.", type=float)
@option("--epochs", "Dense only.", type=int)
@option("--width", "Dense only.", type=int)
@option(
    "--out",
    "Write the model into this folder, not the data directory.",
    type=click.Path(file_okay=False, path_type=Path),
)
@plot_option("training.png", "Draw the loss.")
@data_dir_option
@device_option
def train(
    grid: str,
    model: str | None,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
    device: str,
    **chosen: Any,
) -> None:
    """Learn a grid's sources from simulated or recorded bus voltages, and validate the model."""
    from voltfold.models.grid.model_file import model_files
    from voltfold.models.grid.training import train as training
    from voltfold.service.cli.plots import draw_losses
    from voltfold.service.inference import gpus_for
    from voltfold.service.jobs.kinds.train import TrainJob
    from voltfold.service.promotion import Candidate, publish
    from voltfold.service.store.files import replace_file
    from voltfold.service.store.stores import Stores
    from voltfold.service.validation_errors import parsed

    given = {name: value for name, value in chosen.items() if value is not None}
    request = {"kind": "train", "model": model or grid, "grid": grid, **given}
    job, stores = parsed(TrainJob, json.dumps(request), "settings"), Stores.at(data_dir)
    network, dataset = job.checked_inputs(stores)
    device = [*gpus_for(device), "cpu"][0]
    (out or data_dir).mkdir(parents=True, exist_ok=True)  # fail now, not after the training
    losses: list[tuple[str, float]] = []
    with progress_bar(losses) as progress:
        trained, card = training.train(
            network, job.settings, progress, dataset=dataset, device=device
        )
    click.echo(_report(card))
    if out:
        for file, content in model_files(trained, card).items():
            replace_file(out / file, content)
        click.echo(f"Wrote {out}.")
    else:
        candidate = Candidate(trained, card, card.validation.typical_error, dataset)
        version, verdict = publish(stores.models, job.model, candidate)
        click.echo(
            f"Saved {version}, {'now' if verdict.promoted else 'NOT'} in production."
            f" {verdict.reason}"
        )
    if plot:
        draw_losses(losses, plot)
        click.echo(f"Wrote {plot}.")


def _report(card: "ModelCard") -> str:
    columns = "runs", "model", "nothing changes", "operating point", "linearised", "residual pu"
    lines = [
        f"Trained in {card.training_s:.0f} s: {card.hidden_states} hidden states a source,"
        f" {card.hidden_units} network units.",
        f"Voltage MSE in pu^2 over {card.validation.horizon_s:g} s, on held-out scenarios:",
        f"{'':18}" + "".join(f"{column:>17}" for column in columns)[11:],
    ]
    for family, s in card.validation.scores.items():
        values = (
            s.mse,
            s.nothing_changes_mse,
            s.operating_point_mse,
            s.linearised_mse,
            s.max_residual_pu,
        )
        cells = "".join(f"{'-' if value is None else f'{value:.1e}':>17}" for value in values)
        wrong = f"  ({s.wrong_status} more had the wrong status)" if s.wrong_status else ""
        lines.append(f"{family:18}{s.scenarios:6}{cells}{wrong}")
    if card.dynamics_assumed:
        lines.append("This grid's dynamics are assumed, so the model is only as right as they are.")
    return "\n".join(lines)

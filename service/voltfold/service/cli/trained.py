"""What the training commands do with a model: report on it, and save it."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from voltfold.grid_cases.wording import some_of
from voltfold.service.cli.common import F, data_dir_option, option, plot_option

if TYPE_CHECKING:
    from voltfold.models.grid.surrogate.card import GridCard
    from voltfold.models.model_file import Model, ModelCard
    from voltfold.models.systems.card import SystemCard

MOST_SOURCES = 20  # that the report describes


def destination_options(command: F) -> F:
    out_option = option(
        "--out",
        "Write the model into this folder, not the data directory.",
        type=click.Path(file_okay=False, path_type=Path),
    )
    return out_option(plot_option("training.png", "Draw the loss.")(data_dir_option(command)))


@dataclass(frozen=True)
class Destination:
    data_dir: Path
    name: str
    out: Path | None
    plot: Path | None
    losses: list[tuple[str, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Fails now, not after the training."""
        from voltfold.service.storage.files import checked_name, make_folder

        checked_name(self.name, "model")
        if self.plot:
            from voltfold.service.cli.plots import check_plot_path

            check_plot_path(self.plot)
        if self.out:
            self.out.mkdir(parents=True, exist_ok=True)
        else:
            make_folder(self.data_dir)

    def deliver(self, model: "Model", card: "ModelCard", **scoring: Any) -> None:
        """`scoring` is the `dataset` or the `work` of a `Candidate`."""
        from voltfold.models.model_file import model_files
        from voltfold.service.registry.promotion import Candidate, publish
        from voltfold.service.registry.store import ModelStore
        from voltfold.service.storage.files import replace_file

        click.echo(_grid_report(card) if card.kind == "grid" else _system_report(card))
        if self.out:
            for file, content in model_files(model, card).items():
                replace_file(self.out / file, content)
            click.echo(f"Wrote {self.out}.")
        else:
            candidate = Candidate(model, card, **scoring)
            version, verdict = publish(ModelStore(self.data_dir), self.name, candidate)
            click.echo(
                f"Saved {version}, {'now' if verdict.promoted else 'NOT'} in production."
                f" {verdict.reason}"
            )
        if self.plot:
            from voltfold.service.cli.plots import draw_losses

            draw_losses(self.losses, self.plot)
            click.echo(f"Wrote {self.plot}.")


def _system_report(card: "SystemCard") -> str:
    lines = [
        f"Trained in {card.training_s:.0f} s. A state is {card.state_layout}.",
        f"On held-out runs of {card.validation.horizon_s:g} s:",
        *(f"  {name:32}{value:10.3g}" for name, value in card.validation.figures.items()),
    ]
    return "\n".join(lines)


def _grid_report(card: "GridCard") -> str:
    columns = "runs", "model", "nothing changes", "operating point", "linearised", "residual pu"
    lines = [
        f"Trained in {card.training_s:.0f} s: up to {card.hidden_states} hidden states a source,"
        f" {card.hidden_units} network units.",
        *_source_lines(card),
        f"Voltage MSE in pu^2 over {card.validation.horizon_s:g} s, on held-out scenarios:",
        f"{'':20}" + "".join(f"{column:>17}" for column in columns)[11:],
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
        lines.append(f"{family:20}{s.scenarios:6}{cells}{wrong}")
        if s.swing_error is not None:
            lines.append(f"Swing error {s.swing_error:.2%}, drift error {s.drift_error:.2%}.")
    if calibration := card.validation.calibration:
        lines.append(
            f"Each rollout gets an error estimate, calibrated on {calibration.runs} runs:"
            f" {calibration.mild_error:.2%} for a mild one."
        )
    if stated := card.validation.stated_errors:
        worst = sorted(stated, key=stated.__getitem__, reverse=True)[:MOST_SOURCES]
        errors = ", ".join(f"{unit} {stated[unit]:.2%}" for unit in worst)
        lines.append(f"The stated units' errors against the recordings, the worst first: {errors}.")
    if encoder := card.encoder:
        lines.append(
            f"With {encoder.validated}, the parameters' mean relative error is"
            f" {encoder.parameter_error:.2%}, and {encoder.refined_parameter_error:.2%} refined."
        )
    if card.unrecorded_sources:
        buses = some_of(card.unrecorded_sources)
        lines.append(f"No run shows the source at bus {buses}, which stays as the grid has it.")
    if card.dynamics_assumed:
        lines.append("This grid's dynamics are assumed, so the model is only as right as they are.")
    return "\n".join(lines)


def _source_lines(card: "GridCard") -> list[str]:
    """Each source's kind, then a line for the generator and for each control."""
    from voltfold.grid_cases.devices.labels import label_of

    lines = []
    for bus, kind in islice(card.source_kinds.items(), MOST_SOURCES):
        by_part = defaultdict(list)
        for name, value in card.source_parameters.get(bus, {}).items():
            if value is not None:
                by_part[name.rpartition(".")[0]].append(f"{label_of(name)} {value:.3g}")
        lines.append(f"Bus {bus}: {kind}")
        lines += [f"  {part}{': ' * bool(part)}{', '.join(own)}" for part, own in by_part.items()]
    if (more := len(card.source_kinds) - MOST_SOURCES) > 0:
        lines.append(f"The card has {more} more sources.")
    return lines

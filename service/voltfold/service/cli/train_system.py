"""voltfold train --system."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.plugin import Work
from voltfold.service.cli.common import progress_bar
from voltfold.service.cli.trained import Destination
from voltfold.service.jobs.kinds.train_system import SystemTrainJob
from voltfold.service.registry.promotion import SystemCandidate
from voltfold.service.registry.store import ModelStore


def train_system(
    system: str,
    chosen: Mapping[str, object],
    assignments: Sequence[str],
    destination: Destination,
    device: str,
    measurements: Path | None,
) -> None:
    fixed = {"kind": "train", "model": destination.name, "system": system}
    job = SystemTrainJob.model_validate({**chosen, **dict(map(_assigned, assignments)), **fixed})
    work = Work(device=device, measurements=measurements)
    plugin, settings = job.checked_inputs(ModelStore(destination.data_dir), work)
    with progress_bar(destination.losses) as progress:
        model = plugin.train(settings, replace(work, progress=progress))
    click.echo(_report(model.card))
    destination.save(SystemCandidate(model, work))


def _assigned(assignment: str) -> tuple[str, object]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise InputError("set", f"must be NAME=VALUE, such as arms=2, not {assignment!r}.")
    try:
        return name, json.loads(text)
    except ValueError:
        return name, text


def _report(card: SystemCard) -> str:
    validation = card.validation
    return "\n".join(
        [
            f"Trained in {card.training_s:.0f} s. A state is {card.state_layout}.",
            f"On held-out runs of {validation.horizon_s:g} s:",
            *(f"  {name:32}{value:10.3g}" for name, value in validation.figures.items()),
        ]
    )

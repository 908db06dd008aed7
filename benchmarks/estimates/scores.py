"""What the tables of estimates have in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.models.grid.estimation.estimator import DEVIATIONS, Estimate, Method
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.model_file import MANIFEST, model_files, read_card, read_model

Trained = tuple[Surrogate, GridCard]
LEARNERS = "aphynity", "hvae"


class Case(NamedTuple):
    window: Window
    true: Reals  # (source, name)
    voltages: Complexes  # of the whole run, with no noise


def kept(folder: Path, make: Callable[[], Trained]) -> Trained:
    if not (folder / MANIFEST).exists():
        files = model_files(*make())
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    return read_model(folder), read_card(folder)


def estimators(
    plain: dict[str, Surrogate], augmented: dict[str, Surrogate]
) -> dict[str, tuple[Surrogate, Method]]:
    """A table's rows, from the models by learner."""
    best = augmented["hvae"]
    first_layer = replace(best, encoder=best.encoder._replace(weights={}))
    rows = {"Plain fit": (best, "plain"), "First layer alone": (first_layer, "encoder")}
    for learner in LEARNERS:
        rows[learner.upper()] = plain[learner], "encoder"
        rows[f"{learner.upper()}+"] = augmented[learner], "encoder"
    return rows | {"HVAE+, refined": (best, "refined")}


def estimated(model: Surrogate, cases: Sequence[Case], method: Method) -> list[Estimate]:
    return [model.estimator.estimate(model.grid, case.window, method) for case in cases]


def as_used(model: Surrogate, found: Estimate) -> Reals:
    """With the model's own value for what a window does not show."""
    return np.where(np.isnan(found.parameters), model.tuning.values, found.parameters)


def mean_errors(values: Iterable[Reals], cases: Sequence[Case]) -> Reals:
    """(name,) relative, over the values that are not NaN."""
    errors = [np.abs(own / case.true - 1) for own, case in zip(values, cases, strict=True)]
    return np.nanmean(errors, axis=(0, 1))


def coverage(found: Sequence[Estimate], cases: Sequence[Case]) -> Reals:
    """(name,) the share of the given values whose 95% interval holds the true one."""
    off = np.array(
        [np.abs(f.parameters - c.true) / f.uncertainty for f, c in zip(found, cases, strict=True)]
    )
    return (off < DEVIATIONS).sum(axis=(0, 1)) / np.isfinite(off).sum(axis=(0, 1))


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, with shares as percentages."""
    click.echo(f"\n| {' | '.join(titles)} |\n|---|" + "---:|" * (len(titles) - 1))
    for row in rows:
        cells = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in row)
        click.echo(f"| {' | '.join(cells)} |")

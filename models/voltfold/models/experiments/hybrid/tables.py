"""A comparison's tables, with the published figures beside ours."""

from collections.abc import Callable, Mapping
from statistics import mean, stdev

from voltfold.models.experiments.experiment import Cell, Table
from voltfold.models.experiments.hybrid.comparison import SPLITS, Comparison
from voltfold.models.systems.hybrid.training.scoring import Score

Published = Mapping[str, tuple[str, str]]  # by model: on the validation runs and on the test runs
Metric = Callable[[Score], float]
_SPREAD = "Mean ± standard deviation over the seeds."


def parameter_table(comparison: Comparison, published: Published) -> Table:
    return _table(
        "parameter-error",
        f"Relative error of z_e, in %. {_SPREAD}",
        comparison,
        lambda score: 100 * score.parameter_error,
        ("middle of the training range", lambda score: 100 * score.mean_guess_error),
        published,
    )


def forecast_table(comparison: Comparison, published: Published) -> Table:
    return _table(
        "log-mse",
        f"Natural logarithm of the forecast's mean squared error. {_SPREAD}",
        comparison,
        lambda score: score.log_mse,
        ("nothing changes", lambda score: score.nothing_changes_log_mse),
        published,
    )


def _table(
    name: str,
    caption: str,
    comparison: Comparison,
    metric: Metric,
    baseline: tuple[str, Metric],
    published: Published,
) -> Table:
    label, trivial = baseline
    rows: list[list[Cell]] = [
        [model, *(_spread([metric(score) for score in scores[split]]) for split in SPLITS)]
        for model, scores in comparison.scores.items()
    ]
    rows.append([label, *(_spread([trivial(comparison.any_score(split))]) for split in SPLITS)])
    columns = ["model", *SPLITS]
    if published:
        columns += [f"published {split}" for split in SPLITS]
        rows = [[*row, *published.get(str(row[0]), (None, None))] for row in rows]
    return Table(name, caption, columns, rows)


def _spread(values: list[float]) -> str:
    centre = f"{mean(values):.2f}"
    return f"{centre} ± {stdev(values):.2f}" if len(values) > 1 else centre

"""A comparison's plots, all on the shifted test runs."""

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.models.experiments.experiment import Panel, Plot
from voltfold.models.experiments.hybrid.comparison import SPLITS, Comparison

BINS = 8


def forecasts(comparison: Comparison, variables: tuple[str, ...]) -> Plot:
    """The first test run by the first seed, and the error of all runs and seeds over time."""
    plugin, observed = comparison.plugin, comparison.any_score("test").runs.observed
    time_s = plugin.sample_s * np.arange(plugin.run_samples, dtype=float)
    runs = {"observed": observed[0]} | {
        model: scores["test"][0].predicted[0] for model, scores in comparison.scores.items()
    }
    examples = [
        Panel(
            "The first test run",
            "time (s)",
            variable,
            {
                label: (time_s, _reals(run[:, index].reshape(len(run), -1)[:, 0]))
                for label, run in runs.items()
            },
        )
        for index, variable in enumerate(variables)
    ]
    errors = []
    for split in SPLITS:
        curves = {"nothing changes": comparison.any_score(split).nothing_changes_errors} | {
            model: torch.cat([score.errors for score in scores[split]])
            for model, scores in comparison.scores.items()
        }
        means = {label: (time_s[1:], _reals(c.mean(dim=0)[1:])) for label, c in curves.items()}
        errors.append(Panel(f"All {split} runs", "time (s)", "mean squared error", means, True))
    return Plot("forecasts", [examples, errors])


def estimates(comparison: Comparison) -> Plot:
    """The mean estimate against the true value, in bins with equally many test runs."""
    true, panels = comparison.any_score("test").runs.z_e, []
    for index, name in enumerate(comparison.plugin.names):
        bins = true[:, index].argsort().tensor_split(BINS)
        values = {"observed": true} | {
            model: torch.stack([score.z_e for score in scores["test"]]).mean(dim=0)
            for model, scores in comparison.scores.items()
        }
        means = {
            label: _reals(torch.stack([z_e[members, index].mean() for members in bins]))
            for label, z_e in values.items()
        }
        centres = means.pop("observed")
        curves = {label: (centres, y) for label, y in ({"exact": centres} | means).items()}
        panels.append(Panel("Test runs", name, "estimate", curves))
    return Plot("estimates", [panels])


def _reals(values: torch.Tensor) -> Reals:
    return values.double().numpy()

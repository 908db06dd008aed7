"""The shape that the paper's four experiments share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from voltfold.models.experiments.experiment import Report, Setup
from voltfold.models.experiments.hybrid import plots, tables
from voltfold.models.experiments.hybrid.comparison import compare
from voltfold.models.systems.hybrid.parts import Budget
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.training.learners import HybridMethod

COMMON_NOTES = (
    "The encoder reads fixed summaries of a history, not its raw samples.",
    "Augmentation first trains on the labels of synthetic runs alone, z_a included, and then on the"
    " paper's joint loss.",
)


@dataclass(frozen=True, kw_only=True)
class Study:
    plugin: HybridPlugin
    full: Budget
    variables: tuple[str, ...]  # what is measured, for the plots
    notes: Sequence[str]
    methods: Sequence[HybridMethod] = ("aphynity", "hvae")
    published_errors: tables.Published = field(default_factory=dict)
    published_log_mse: tables.Published = field(default_factory=dict)

    def run(self, setup: Setup) -> Report:
        found = compare(self.plugin, self.full, setup, self.methods)
        return Report(
            found.budget,
            [
                tables.parameter_table(found, self.published_errors),
                tables.forecast_table(found, self.published_log_mse),
            ],
            [plots.forecasts(found, self.variables), plots.estimates(found)],
            [*self.notes, *COMMON_NOTES],
        )

"""Trains each learner on a hybrid system, augments it, and scores both on held-out runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from voltfold.models.experiments.experiment import Setup
from voltfold.models.systems.hybrid.parts import Budget
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.sources import Split
from voltfold.models.systems.hybrid.training.learners import HybridMethod
from voltfold.models.systems.hybrid.training.runs import runs_of
from voltfold.models.systems.hybrid.training.scoring import Score, score
from voltfold.models.systems.plugin import Work

SPLITS: tuple[Split, ...] = ("validation", "test")
LABELS: dict[HybridMethod, str] = {"expert": "expert alone", "aphynity": "APHYNITY", "hvae": "HVAE"}
FEWEST_RUNS = 8


@dataclass(frozen=True)
class Comparison:
    plugin: HybridPlugin
    scores: dict[str, dict[Split, list[Score]]]  # by model and split, one for each seed

    def any_score(self, split: Split) -> Score:
        """For what depends on the runs alone."""
        return next(iter(self.scores.values()))[split][0]

    @property
    def budget(self) -> str:
        budget = self.plugin.budget
        return (
            f"{budget.runs} training runs, {budget.epochs} epochs in batches of"
            f" {budget.batch_size}; encoder {budget.encoder_width} wide, F_a"
            f" {budget.correction_width} wide; augmentation on {budget.copies} synthetic runs for"
            f" each real one, {budget.augmentation_epochs} epochs;"
            f" {len(self.any_score('test').z_e)} test runs, the same for every seed."
        )


def compare(
    plugin: HybridPlugin, full: Budget, setup: Setup, methods: Sequence[HybridMethod]
) -> Comparison:
    """By the same calls as `train` and `augment` jobs."""
    plugin = replace(plugin, budget=_scaled(full if setup.full else plugin.budget, setup))
    count = plugin.budget.held_out_runs
    held_out = {split: runs_of(plugin, split, count, setup.measurements) for split in SPLITS}
    scores: dict[str, dict[Split, list[Score]]] = {}
    trainings = list(product(setup.seeds, methods))
    for (seed, method), part in zip(trainings, setup.progress.parts(len(trainings)), strict=True):
        work = Work(part, device=setup.device, measurements=setup.measurements)
        settings = plugin.settings.model_validate({"method": method, "seed": seed})
        model = plugin.train(settings, work.part(0, 0.7))
        models = {LABELS[method]: model}
        if method != "expert":
            augmented = plugin.augment(model, {}, work.part(0.7, 1), seed=seed, epochs=None)
            models[f"{LABELS[method]}+"] = augmented
        for (label, each), split in product(models.items(), SPLITS):
            found = score(each.learner, held_out[split])
            scores.setdefault(label, {}).setdefault(split, []).append(found)
    return Comparison(plugin, scores)


def _scaled(budget: Budget, setup: Setup) -> Budget:
    """Less effort means fewer runs as well, or a trial would spend its time simulating."""
    share = min(1.0, setup.effort)
    return replace(
        budget,
        runs=max(FEWEST_RUNS, math.ceil(budget.runs * share)),
        held_out_runs=max(FEWEST_RUNS, math.ceil(budget.held_out_runs * share)),
        epochs=setup.scaled(budget.epochs),
        augmentation_epochs=setup.scaled(budget.augmentation_epochs),
    )

"""Makes a `HybridDefinition` into a plugin that trains, augments, validates and serves."""

import time
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import digest
from voltfold.models.hybrid.learner import Learner
from voltfold.models.systems.card import SystemCard, SystemKind
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.model import HybridModel
from voltfold.models.systems.hybrid.parts import Range, box_of
from voltfold.models.systems.hybrid.sources import Measurements
from voltfold.models.systems.hybrid.training.fitting import fit, widen
from voltfold.models.systems.hybrid.training.learners import (
    HybridSettings,
    new_learner,
    settings_of,
)
from voltfold.models.systems.hybrid.training.runs import runs_of
from voltfold.models.systems.hybrid.training.scoring import Score, score
from voltfold.models.systems.hybrid.trust import Envelope, envelope_of, validation_of
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import Ranges, Work

AUGMENTATIONS = "augmentations"  # in a card's details: how many the model has had
MOST_WIDENING = 10  # times the plugin's wide range; beyond it the training step is too coarse


@dataclass(frozen=True, kw_only=True)
class HybridPlugin(HybridDefinition):
    """Its fields are those of `HybridDefinition`."""

    kind: ClassVar[SystemKind] = "hybrid"

    @cached_property
    def settings(self) -> type[HybridSettings]:
        return settings_of(self)

    def check(self, settings: HybridSettings, work: Work) -> None:
        self._check_data(work)

    def train(self, settings: HybridSettings, work: Work) -> HybridModel:
        started = time.monotonic()
        work.progress.report(0, "preparing training runs")
        observed = self._training_runs(settings, work)
        learner = fit(self, settings, observed, work.part(0, 0.95))
        return self._validated(
            learner,
            {parameter.name: parameter.training for parameter in self.parameters},
            work,
            settings=settings.model_dump(mode="json"),
            details={
                "sample_s": self.sample_s,
                "history_samples": self.history_samples,
                AUGMENTATIONS: 0,
            },
            data_digest=digest(observed.numpy().tobytes()),
            training_s=round(time.monotonic() - started, 1),
        )

    def check_augmentation(self, model: SystemModel, ranges: Ranges, work: Work) -> None:
        self._check_data(work)
        self._wider(model.card, ranges)

    def augment(
        self, model: SystemModel, ranges: Ranges, work: Work, *, seed: int, epochs: int | None
    ) -> HybridModel:
        assert isinstance(model, HybridModel)
        started, card, wider = time.monotonic(), model.card, self._wider(model.card, ranges)
        work.progress.report(0, "preparing training runs")
        observed = self._training_runs(self.settings.model_validate(card.settings), work)
        learner, rounds = deepcopy(model.learner), int(str(card.details[AUGMENTATIONS]))
        widen(
            self,
            learner,
            observed,
            box_of(list(wider.values())),
            work.part(0, 0.95),
            seed=seed + rounds * 2**32,  # or a scheduled job would go over the same runs again
            epochs=epochs or self.budget.augmentation_epochs,
        )
        return self._validated(
            learner,
            wider,
            work,
            settings=card.settings,
            details=card.details | {AUGMENTATIONS: rounds + 1},
            data_digest=card.data_digest,
            training_s=round(card.training_s + time.monotonic() - started, 1),
        )

    def restore(self, card: SystemCard, weights: dict[str, Tensor]) -> HybridModel:
        found = card.state_size, card.validation.horizon_s, card.details.get("sample_s")
        if found != (self.state_size, self.horizon_s, self.sample_s):
            raise ValueError("its state size, its horizon or its sampling is not the system's")
        if set(card.ranges) != set(self.names) or any(a >= b for a, b in card.ranges.values()):
            raise ValueError("its ranges are not those of the system's parameters")
        if not isinstance(card.details.get(AUGMENTATIONS), int):
            raise ValueError("it does not say how often it was augmented")
        settings, weights = self.settings.model_validate(card.settings), dict(weights)
        learner = new_learner(self, settings)
        envelope = Envelope.taken_from(weights, self)
        learner.load_state_dict(weights)
        return HybridModel(card, learner, envelope)

    def held_out_error(self, model: SystemModel, card: SystemCard, work: Work) -> float:
        assert isinstance(model, HybridModel)
        return self._held_out(model.learner, card.ranges, work).typical_error

    def difference(self, card: SystemCard, rival: SystemCard) -> str | None:
        for name, (low, high) in card.ranges.items():
            other_low, other_high = rival.ranges[name]
            if other_low < low or high < other_high:
                return (
                    f"that one covers {name} from {other_low:g} to {other_high:g}, and this one"
                    f" from {low:g} to {high:g}"
                )
        return None

    def _check_data(self, work: Work) -> None:
        if isinstance(self.source, Measurements):
            runs_of(self, "training", 1, work.measurements)

    def _training_runs(self, settings: HybridSettings, work: Work) -> Tensor:
        """Without their labels."""
        runs = runs_of(self, "training", settings.runs, work.measurements, seed=settings.seed)
        return runs.observed

    def _held_out(self, learner: Learner, ranges: Ranges, work: Work) -> Score:
        box, count = box_of([ranges[name] for name in self.names]), self.budget.held_out_runs
        return score(learner, runs_of(self, "validation", count, work.measurements, box=box))

    def _validated(self, learner: Learner, ranges: Ranges, work: Work, **known: Any) -> HybridModel:
        work.progress.report(0.95, "validating")
        found = self._held_out(learner, ranges, work)
        if isinstance(self.source, Measurements):  # they vouch only for as far as they go
            ranges = {
                name: _overlap(ranges[name], (seen.min().item(), seen.max().item()))
                for name, seen in zip(self.names, found.runs.z_e.T, strict=True)
            }
        card = SystemCard(
            system=self.name,
            kind=self.kind,
            state_size=self.state_size,
            state_layout=self.state_layout,
            ranges=dict(ranges),
            validation=validation_of(found),
            **known,
        )
        model = HybridModel(card, learner, envelope_of(learner, found))
        work.progress.report(1, "done")
        return model

    def _wider(self, card: SystemCard, asked: Ranges) -> dict[str, Range]:
        """Never narrower than before, as the encoder would forget the rest."""
        for name, (low, high) in asked.items():
            self.check_value(name, low, "ranges")
            if not low < high:
                raise InputError(f"ranges.{name}", "must be [low, high], with low below high.")
        wider = {}
        for parameter in self.parameters:
            name, (least, most) = parameter.name, parameter.wide
            low, high = asked.get(name, parameter.wide)
            reach = (MOST_WIDENING - 1) * (most - least)
            floor = least / MOST_WIDENING if parameter.positive else least - reach
            if low < floor or high > most + reach:
                raise InputError(
                    f"ranges.{name}", f"must lie within {floor:g} to {most + reach:g}."
                )
            wider[name] = min(low, card.ranges[name][0]), max(high, card.ranges[name][1])
        return wider


def _overlap(declared: Range, seen: Range) -> Range:
    low, high = max(declared[0], seen[0]), min(declared[1], seen[1])
    if low >= high:
        raise InputError(
            "measurements", "have no validation run within the parameters' ranges; check the data."
        )
    return low, high

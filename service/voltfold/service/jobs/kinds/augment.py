"""The `augment` job: a model's encoder, taught wider ranges and promoted if it is better."""

from typing import Literal

from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.estimation.settings import AugmentSettings, Epochs, Runs, Seed
from voltfold.models.grid.estimation.training.augmentation import augment_fleet, check_augmentable
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import Ranges, Work
from voltfold.models.systems.registry import load_plugin
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.learning import (
    Trained,
    measurements_folder,
    publish_once,
    settings_from,
    work_of,
)
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.registry.store import ModelStore, ModelVersion
from voltfold.service.stores import Stores


class AugmentJob(JobSpec):
    """For a fleet model, or a model of a hybrid system."""

    kind: Literal["augment"]
    model: str
    """The version to start from, as it is when the job starts: `name` (its production version),
    `name@3` or `name@alias`. That name gets the new version."""
    ranges: dict[str, tuple[float, float] | None] | None = None
    """[lowest, highest] by parameter. Those left out get the model's or the system's defaults."""
    runs: Runs | None = None
    """Synthetic ones; only for a fleet model."""
    epochs: Epochs | None = None
    seed: Seed = 0

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def settings(self) -> AugmentSettings:
        """For a fleet model."""
        given = self.model_dump(
            mode="json", include=set(AugmentSettings.model_fields), exclude_none=True
        )
        return settings_from(AugmentSettings, given)

    @property
    def _ranges(self) -> Ranges:
        return {name: ends for name, ends in (self.ranges or {}).items() if ends}

    def uses(self) -> tuple[Use, ...]:
        return (Use(kind="model", name=self.model),)

    def check(self, stores: Stores) -> None:
        self.checked_version(stores.models)

    def checked_version(self, models: ModelStore) -> ModelVersion:
        version = models.resolve(self.model)
        if not isinstance(model := models.load_any(version), SystemModel):
            check_augmentable(model, models.card(version), self.settings)
            return version
        work = Work(measurements=measurements_folder())
        load_plugin(model.card.system).check_augmentation(model, self._ranges, work)
        if self.runs is not None:
            raise InputError("runs", "applies only to a fleet model; leave it out.")
        return version

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        models = stores.models

        def make() -> Trained:
            start = self.checked_version(models)
            attempt.note(f"Augmenting {start}.")
            card = models.any_card(start)
            if card.kind == "grid":
                work = work_of(attempt, card.weights_digest, self.settings.model_dump_json())
                fleet = models.load(start)
                return augment_fleet(fleet, card, self.settings, work.progress, work.checkpoints)
            work = work_of(attempt, card.weights_digest, self.model_dump_json(), system=card.system)
            old, plugin = models.load_of_system(start, card.system), load_plugin(card.system)
            new = plugin.augment(old, self._ranges, work, seed=self.seed, epochs=self.epochs)
            return new, new.card

        return publish_once(models, attempt, self.name, make)

"""The `augment` job: a model's encoder, taught wider ranges and promoted if it is better."""

from typing import Literal

from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.estimation.settings import AugmentSettings, Epochs, Runs, Seed
from voltfold.models.grid.estimation.training.augmentation import augment_fleet, check_augmentable
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import Ranges, Work
from voltfold.models.systems.registry import load_plugin
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.learning import published, resumed, saved_earlier
from voltfold.service.jobs.kinds.settings import settings_from
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.kinds.train_system import made_and_published, work_of
from voltfold.service.jobs.records import Document, Use
from voltfold.service.registry.promotion import Candidate
from voltfold.service.registry.store import ModelStore, ModelVersion
from voltfold.service.storage.measurements import measurements_folder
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
        if not isinstance(card := models.newest_card(self.name), SystemCard):
            return self._augment_fleet(models, attempt)

        def augment() -> SystemModel:
            start = self.checked_version(models)
            attempt.note(f"Augmenting {start}.")
            model = models.load_of_system(start, card.system)
            work = work_of(attempt, card.system, model.card.weights_digest, self.model_dump_json())
            return load_plugin(card.system).augment(
                model, self._ranges, work, seed=self.seed, epochs=self.epochs
            )

        return made_and_published(models, attempt, self.name, card.system, augment)

    def _augment_fleet(self, models: ModelStore, attempt: Attempt) -> Document:
        if saved := saved_earlier(models, attempt, self.name):
            model, card = models.load(saved), models.card(saved)
        else:
            start = self.checked_version(models)
            model, card = models.load(start), models.card(start)
            attempt.note(f"Augmenting {start}.")
            progress, checkpoints = resumed(
                attempt, card.weights_digest, self.settings.model_dump_json()
            )
            model, card = augment_fleet(model, card, self.settings, progress, checkpoints)
        assert card.fleet is not None
        candidate = Candidate(model, card, card.validation.typical_error)
        return published(models, attempt, self.name, candidate) | {
            "parameter_error": card.fleet.parameter_error,
            "ranges": card.fleet.ranges.model_dump(mode="json"),
        }

"""The `augment` job: a model's encoder, taught wider ranges and promoted if it is better."""

from typing import Literal

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    Epochs,
    LearnerName,
    Runs,
    Seed,
)
from voltfold.models.grid.estimation.training.ranges import check_augmentable
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.stated import stated_model, unvalidated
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
from voltfold.service.registry.store import ModelVersion
from voltfold.service.storage.files import checked_name
from voltfold.service.stores import Stores


class AugmentJob(JobSpec):
    """For a model of a grid or of a hybrid system. A grid's model with no encoder gets one."""

    kind: Literal["augment"]
    model: str
    """The version to start from, as it is when the job starts: `name` (its production version),
    `name@3` or `name@alias`. That name gets the new version."""
    grid: str | None = None
    """Start from this grid's stated devices instead, with no training."""
    ranges: dict[str, tuple[float, float] | None] | None = None
    """[lowest, highest] by parameter. Those left out get the model's or the system's defaults."""
    scale: dict[str, tuple[float, float] | None] | None = None
    """The same as multiples of each unit's own value. Only for a grid, like the next two."""
    runs: Runs | None = None
    """Synthetic ones."""
    learner: LearnerName | None = None
    epochs: Epochs | None = None
    seed: Seed = 0

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def settings(self) -> AugmentSettings:
        """For a grid's model."""
        given = self.model_dump(
            mode="json", include=set(AugmentSettings.model_fields), exclude_none=True
        )
        return settings_from(AugmentSettings, given)

    @property
    def _ranges(self) -> Ranges:
        return {name: ends for name, ends in (self.ranges or {}).items() if ends}

    def uses(self) -> tuple[Use, ...]:
        grids = (Use(kind="grid", name=self.grid),) if self.grid else ()
        return Use(kind="model", name=self.model), *grids

    def check(self, stores: Stores) -> None:
        self.checked_start(stores)

    def checked_start(self, stores: Stores) -> ModelVersion | Grid:
        models = stores.models
        if self.grid is not None:
            models.check_name_for(checked_name(self.model, "model"), None)
            grid = stores.grids.get(self.grid)
            check_augmentable(unvalidated(grid), None, self.settings)
            return grid
        version = models.resolve(self.model)
        if not isinstance(model := models.load_any(version), SystemModel):
            check_augmentable(model, models.card(version).encoder, self.settings)
            return version
        work = Work(measurements=measurements_folder())
        load_plugin(model.card.system).check_augmentation(model, self._ranges, work)
        for name in ("scale", "runs", "learner"):
            if getattr(self, name) is not None:
                raise InputError(name, "applies only to a model of a grid; leave it out.")
        return version

    def augmented(
        self, stores: Stores, start: ModelVersion | Grid, work: Work
    ) -> tuple[Surrogate, GridCard]:
        """Of a grid."""
        from voltfold.models.grid.estimation.training.augmentation import augment_model

        if isinstance(start, Grid):
            stating, progress = work.progress.shared(1, 4)
            model, card = stated_model(start, stating)
        else:
            model, card, progress = (
                stores.models.load(start),
                stores.models.card(start),
                work.progress,
            )
        return augment_model(model, card, self.settings, progress, work.checkpoints)

    def recordings(self, stores: Stores, start: ModelVersion | Grid) -> Dataset | None:
        """On which its units are compared with those in production, if they may be others."""
        if isinstance(start, Grid) or start == stores.models.production(self.name):
            return None
        name = getattr(stores.models.any_card(start), "dataset", None)
        return stores.datasets.load(name) if name in stores.datasets.names() else None

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        models, start = stores.models, self.checked_start(stores)

        def make() -> Trained:
            if isinstance(start, Grid):
                attempt.note(f"Augmenting the stated devices of grid {start.name!r}.")
                return self.augmented(
                    stores, start, work_of(attempt, grid_digest(start), self.model_dump_json())
                )
            attempt.note(f"Augmenting {start}.")
            card = models.any_card(start)
            work = work_of(attempt, card.weights_digest, self.model_dump_json(), system=card.system)
            if card.kind == "grid":
                return self.augmented(stores, start, work)
            old, plugin = models.load_of_system(start, card.system), load_plugin(card.system)
            new = plugin.augment(old, self._ranges, work, seed=self.seed, epochs=self.epochs)
            return new, new.card

        return publish_once(models, attempt, self.name, make, self.recordings(stores, start))

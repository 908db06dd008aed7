"""The `train` job: a new version of a model, promoted if it is good enough."""

from typing import Literal

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset, runs_digest
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import check_trainable, held_out_error, train
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.learning import published, resumed, saved_earlier
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.registry.promotion import Candidate
from voltfold.service.stores import Stores


class TrainJob(TrainingSettings, JobSpec):
    kind: Literal["train"]
    model: str
    """The name that gets a new version."""
    grid: str
    dataset: str | None = None
    """Recordings of that grid, as they are when the job starts. By default, simulated runs."""

    @property
    def settings(self) -> TrainingSettings:
        chosen = self.model_fields_set & set(TrainingSettings.model_fields)
        return TrainingSettings(**{name: getattr(self, name) for name in chosen})

    def uses(self) -> tuple[Use, ...]:
        dataset = [] if self.dataset is None else [Use(kind="dataset", name=self.dataset)]
        return Use(kind="model", name=self.model), Use(kind="grid", name=self.grid), *dataset

    def check(self, stores: Stores) -> None:
        self.checked_inputs(stores)

    def checked_inputs(self, stores: Stores) -> tuple[Grid, Dataset | None]:
        stores.models.check_name_for(self.model, None)
        grid, dataset = stores.grids.get(self.grid), None
        if self.dataset is not None:
            if (recorded := stores.datasets.grid_of(self.dataset)) != self.grid:
                raise InputError(
                    "dataset",
                    f"{self.dataset!r} holds runs of the grid {recorded!r}, not of {self.grid!r};"
                    " name that grid, or another dataset.",
                )
            dataset = stores.datasets.load(self.dataset)
        check_trainable(grid, self.settings, dataset)
        return grid, dataset

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        grid, dataset = self.checked_inputs(stores)
        if saved := saved_earlier(stores.models, attempt, self.model):
            model, card = stores.models.load(saved), stores.models.card(saved)
            # The dataset may have grown since, and both sides must be scored on the same runs.
            error = held_out_error(model, self.horizon_s, dataset)
        else:
            progress, checkpoints = resumed(
                attempt,
                grid_digest(grid),
                self.settings.model_dump_json(),
                *([runs_digest(dataset.runs), *(r.name for r in dataset.runs)] if dataset else []),
            )
            model, card = train(
                grid,
                self.settings,
                progress,
                dataset=dataset,
                device=attempt.device,
                checkpoints=checkpoints,
            )
            error = card.validation.typical_error
        return published(stores.models, attempt, self.model, Candidate(model, card, error, dataset))

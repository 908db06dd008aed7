"""The `train` job: a new version of a model, promoted if it is good enough."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.recordings.runs import Dataset, runs_digest
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import check_trainable, train
from voltfold.models.systems.plugin import SystemPlugin, Work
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

        def make() -> Trained:
            runs = [runs_digest(dataset.runs), *(r.name for r in dataset.runs)] if dataset else []
            work = work_of(attempt, grid_digest(grid), self.settings.model_dump_json(), *runs)
            return train(
                grid,
                self.settings,
                work.progress,
                dataset=dataset,
                device=work.device,
                checkpoints=work.checkpoints,
            )

        return publish_once(stores.models, attempt, self.model, make, dataset)


class SystemTrainJob(JobSpec):
    """Its other fields are the system's own settings: see GET /v1/systems/{name}."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["train"]
    model: str
    """The name that gets a new version."""
    system: str

    def uses(self) -> tuple[Use, ...]:
        return (Use(kind="model", name=self.model),)

    def check(self, stores: Stores) -> None:
        self.checked_inputs(stores, measurements_folder())

    def checked_inputs(self, stores: Stores, folder: Path | None) -> tuple[SystemPlugin, Strict]:
        plugin, given = load_plugin(self.system), self.model_extra or {}
        for name in {"grid", "dataset"} & given.keys() - plugin.settings.model_fields.keys():
            raise InputError(name, "cannot go with system; train a model of one or of the other.")
        settings = settings_from(plugin.settings, given)
        stores.models.check_name_for(self.model, self.system)
        plugin.check(settings, Work(measurements=folder))
        return plugin, settings

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        plugin, settings = self.checked_inputs(stores, measurements_folder())

        def make() -> Trained:
            work = work_of(attempt, settings.model_dump_json(), system=self.system)
            model = plugin.train(settings, work)
            return model, model.card

        return publish_once(stores.models, attempt, self.model, make)

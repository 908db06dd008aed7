"""The `train` job: a new version of a model, promoted if it is good enough."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import ConfigDict

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.recordings.runs import Dataset, runs_digest
from voltfold.grid_cases.stored import UnreadableError, digest
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.estimation.settings import AugmentSettings
from voltfold.models.grid.surrogate.card import GridCard, TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.train import check_trainable, train
from voltfold.models.systems.plugin import SystemPlugin, Work
from voltfold.models.systems.registry import load_plugin
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.learning import (
    Trained,
    last_augmentation,
    measurements_folder,
    publish_once,
    settings_from,
    work_of,
)
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.stores import Stores


class Inputs(NamedTuple):
    """Of a grid's training."""

    grid: Grid
    settings: TrainingSettings
    dataset: Dataset | None
    start: Surrogate | None
    started_from: str | None  # the version of `start`
    augmentation: (
        AugmentSettings | None
    )  # of the version in production, or this could not take over

    def train(self, work: Work) -> Trained:
        training, augmenting = work.progress.shared(2, 1 if self.augmentation else 0)
        model, card = train(
            self.grid,
            self.settings,
            training,
            dataset=self.dataset,
            device=work.device,
            checkpoints=work.checkpoints,
            start=self.start,
        )
        if self.augmentation:
            from voltfold.models.grid.estimation.training.augmentation import augment_model

            with suppress(InputError):  # it has other kinds of unit, and stays without an encoder
                model, card = augment_model(
                    model, card, self.augmentation, augmenting, work.checkpoints
                )
        is_warm = self.start and self.start.fit_record
        return model, card.model_copy(update={"started_from": self.started_from} if is_warm else {})


class TrainJob(TrainingSettings, JobSpec):
    kind: Literal["train"]
    model: str
    """The name that gets a new version."""
    grid: str | None = None
    """Required, unless there is `start_from`."""
    dataset: str | None = None
    """Recordings of that grid, as they are when the job starts. By default, simulated runs."""
    start_from: str | None = None
    """`name`, `name@3` or `name@alias`, as it stands when the job starts. Each source begins with
    its kind and values there, and that version's grid, dataset and settings are the defaults."""

    def uses(self) -> tuple[Use, ...]:
        start = [Use(kind="model", name=self.start_from)] if self.start_from else []
        grid = [Use(kind="grid", name=self.grid)] if self.grid else []
        dataset = [] if self.dataset is None else [Use(kind="dataset", name=self.dataset)]
        return Use(kind="model", name=self.model), *grid, *dataset, *start

    def needs(self, stores: Stores) -> tuple[Use, ...]:
        if self.start_from is not None:
            with suppress(InputError, UnreadableError):  # `check` says what is wrong
                card = stores.models.card(stores.models.resolve(self.start_from))
                return self._with_defaults_of(card).uses()
        return self.uses()

    def check(self, stores: Stores) -> None:
        self.checked_inputs(stores)

    def checked_inputs(self, stores: Stores) -> Inputs:
        stores.models.check_name_for(self.model, None)
        job, start, version, dataset = self, None, None, None
        if self.start_from is not None:
            try:
                version = stores.models.resolve(self.start_from)
                job = self._with_defaults_of(stores.models.card(version))
                start = stores.models.load(version)
            except InputError as error:
                raise type(error)("start_from", error.problem) from None
        if job.grid is None:
            raise InputError("grid", "is required, unless start_from names a model of it.")
        grid = stores.grids.get(job.grid)
        if start and not same_grid(start.grid, grid):
            raise InputError(
                "start_from",
                f"{version} is a model of another grid than {job.grid!r} is now; train without it.",
            )
        if job.dataset is not None:
            if (recorded := stores.datasets.grid_of(job.dataset)) != job.grid:
                raise InputError(
                    "dataset",
                    f"{job.dataset!r} holds runs of the grid {recorded!r}, not of {job.grid!r};"
                    " name that grid, or another dataset.",
                )
            dataset = stores.datasets.load(job.dataset)
        chosen = job.model_fields_set & set(TrainingSettings.model_fields)
        settings = TrainingSettings(**{name: getattr(job, name) for name in chosen})
        check_trainable(grid, settings, dataset)
        again = last_augmentation(stores.models, self.model)
        return Inputs(grid, settings, dataset, start, str(version) if version else None, again)

    def _with_defaults_of(self, card: GridCard) -> Self:
        defaults = {"grid": card.grid, "dataset": card.dataset}
        # Of the simulator's settings, only the seed applies to recordings.
        defaults |= card.settings.model_dump(include={"seed"} if self.dataset else None)
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        return self.model_copy(update={k: v for k, v in defaults.items() if k not in given})

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        inputs = self.checked_inputs(stores)
        grid, settings, dataset, start, version, _ = inputs
        if start and not start.fit_record:
            attempt.note(f"{version} has no fit to start from, so each source begins afresh.")

        def make() -> Trained:
            runs = [runs_digest(dataset.runs), *(r.name for r in dataset.runs)] if dataset else []
            fits = [digest(start.fit_record)] if start else []
            key = grid_digest(grid), settings.model_dump_json(), *runs, *fits
            return inputs.train(work_of(attempt, *key))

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

"""The `train` job for a plugin system."""

from collections.abc import Callable
from typing import Literal

from pydantic import ConfigDict

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import SystemPlugin, Work
from voltfold.models.systems.registry import load_plugin, package_of
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.learning import published, resumed, saved_earlier
from voltfold.service.jobs.kinds.settings import settings_from
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.registry.promotion import SystemCandidate
from voltfold.service.registry.store import ModelStore
from voltfold.service.storage.measurements import measurements_folder, measurements_state
from voltfold.service.stores import Stores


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
        self.checked_inputs(stores.models, Work(measurements=measurements_folder()))

    def checked_inputs(self, models: ModelStore, work: Work) -> tuple[SystemPlugin, Strict]:
        plugin, given = load_plugin(self.system), self.model_extra or {}
        for name in {"grid", "dataset"} & given.keys() - plugin.settings.model_fields.keys():
            raise InputError(name, "cannot go with system; train a model of one or of the other.")
        settings = settings_from(plugin.settings, given)
        models.check_name_for(self.model, self.system)
        plugin.check(settings, work)
        return plugin, settings

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        plugin, settings = self.checked_inputs(
            stores.models, Work(measurements=measurements_folder())
        )

        def train() -> SystemModel:
            work = work_of(attempt, self.system, settings.model_dump_json())
            return plugin.train(settings, work)

        return made_and_published(stores.models, attempt, self.model, self.system, train)


def work_of(attempt: Attempt, system: str, *inputs: str) -> Work:
    """With the checkpoints that the same code made from the same `inputs` and measurements."""
    progress, checkpoints = resumed(
        attempt, system, package_of(system), measurements_state(), *inputs
    )
    return Work(progress, checkpoints, attempt.device, measurements_folder())


def made_and_published(
    models: ModelStore, attempt: Attempt, name: str, system: str, make: Callable[[], SystemModel]
) -> Document:
    """The result of a job that gives `name` one new version, however often it is attempted."""
    saved = saved_earlier(models, attempt, name)
    model = models.load_of_system(saved, system) if saved else make()
    work = Work(device=attempt.device, measurements=measurements_folder())
    card = model.card.model_dump(mode="json")
    return (
        published(models, attempt, name, SystemCandidate(model, work))
        | {"figures": card["validation"]["figures"]}
        | ({"ranges": card["ranges"]} if card["ranges"] else {})
    )

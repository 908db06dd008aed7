"""/v1/models."""

from fastapi import APIRouter

from voltfold.grid_cases.stored import UnreadableError
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.card import ModelCard
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.store.models import ModelStore, ModelVersion

router = APIRouter(prefix="/v1/models", tags=["models"])


class ModelEntry(Strict):
    name: str
    versions: list[int]
    aliases: dict[str, int]


class ModelList(Strict):
    models: list[ModelEntry]


class ModelOut(ModelEntry):
    cards: dict[int, ModelCard]
    """By version."""
    unreadable: dict[int, str]
    """Versions whose card cannot be read, and why."""


def _entry(models: ModelStore, name: str) -> ModelEntry:
    return ModelEntry(name=name, versions=models.versions(name), aliases=models.aliases(name))


@router.get("")
def list_models(services: ServicesDep) -> ModelList:
    return ModelList(models=[_entry(services.models, name) for name in services.models.names()])


@router.get("/{name}")
def get_model(name: str, services: ServicesDep) -> ModelOut:
    cards, unreadable = {}, {}
    for number in services.models.existing_versions(name):
        try:
            cards[number] = services.models.card(ModelVersion(name, number))
        except UnreadableError as error:
            unreadable[number] = str(error)
    return ModelOut(**dict(_entry(services.models, name)), cards=cards, unreadable=unreadable)

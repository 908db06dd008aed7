"""The registry holds models of grids and of plugin systems. A manifest says which it is."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from voltfold.models.grid.card import ModelCard
from voltfold.models.grid.model_file import MANIFEST, read_card, read_model
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.model_file import read_system_card, read_system_model

AnyCard = ModelCard | SystemCard
AnyModel = Surrogate | SystemModel


class _Subject(BaseModel):
    system: str


def system_in(manifest: bytes) -> str | None:
    """None for a grid's. A damaged one passes for that, and its reader says what is wrong."""
    with suppress(ValidationError):
        return _Subject.model_validate_json(manifest).system
    return None


def read_any_card(folder: Path) -> AnyCard:
    return read_system_card(folder) if _holds_a_system(folder) else read_card(folder)


def read_any_model(folder: Path) -> AnyModel:
    return read_system_model(folder) if _holds_a_system(folder) else read_model(folder)


def system_of(card: AnyCard) -> str | None:
    return card.system if isinstance(card, SystemCard) else None


def subject_of(card: AnyCard) -> str:
    """As in "a model of ..."."""
    if isinstance(card, SystemCard):
        return f"the system {card.system!r}"
    return f"the grid {card.grid!r}"


def where_to_ask(card: AnyCard) -> str:
    if isinstance(card, ModelCard):
        return "POST /v1/rollouts"
    estimates = " or /estimates" * (card.kind == "hybrid")
    return f"POST /v1/systems/{card.system}/rollouts{estimates}"


def _holds_a_system(folder: Path) -> bool:
    path = folder / MANIFEST
    return path.is_file() and system_in(path.read_bytes()) is not None

"""The registry holds models of grids and of plugin systems. A manifest says which it is."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from voltfold.grid_cases.stored import (
    UnreadableError,
    read_file,
)
from voltfold.models.grid.surrogate.card import ModelCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.model_file import GRID, read_card, read_model
from voltfold.models.model_folder import MANIFEST, WEIGHTS, read_vouched
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.model_file import read_system_card, read_system_model
from voltfold.service.registry.checks import check_sizes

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
    if _holds_a_system(folder):
        return read_system_model(folder)
    try:
        model = read_model(folder)
        check_sizes(model)
    except (UnreadableError, OSError, MemoryError):
        raise
    except Exception as error:  # made-up content can fail in any library, in any way
        found = f"{type(error).__name__}: {str(error)[:200]}"
        raise UnreadableError(f"its weights do not fit its manifest ({found})") from error
    return model


def check_files(folder: Path) -> None:
    """By their checksums, without building the model."""
    card = read_any_card(folder)
    read_vouched(folder, WEIGHTS, card.weights_digest)
    if isinstance(card, ModelCard):
        read_vouched(folder, GRID, card.grid_digest)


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
    return system_in(read_file(folder, MANIFEST)) is not None

"""The registry as the API shows it."""

from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.strict import Strict
from voltfold.models.model_file import ModelCard
from voltfold.service.api.uploads import File
from voltfold.service.registry.store import Origin

MAX_VERSION = 10**9
Version = Annotated[int, Field(ge=1, le=MAX_VERSION, strict=True)]


class ModelEntry(Strict):
    name: str
    versions: list[int]
    aliases: dict[str, int]
    system: str | None
    """The plugin system that its versions are models of; null for a grid."""


class ModelList(Strict):
    models: list[ModelEntry]
    unreadable: dict[str, str]
    """Names whose aliases cannot be read, and versions (`mine@3`) that cannot, and why."""


class ModelOut(ModelEntry):
    rollback_version: int | None
    """The one that a rollback would return `production` to."""
    cards: dict[int, ModelCard]
    """By version, like `origins`."""
    origins: dict[int, Origin]
    parameter_labels: dict[str, str]
    """For each name in the cards' `source_parameters` and encoders, what an engineer calls it."""
    unreadable: dict[int, str]
    """Versions that cannot be read, and why."""


class AliasTarget(Strict):
    version: Version


class Rollback(Strict):
    """What the caller expects. If it no longer holds, the reply is a 409 and nothing changes."""

    from_version: Version | None = None
    """The one in production."""
    to_version: Version | None = None
    """The one that takes over."""


class ModelUpload(Strict):
    file: File
    """An exported model."""


class Imported(Strict):
    model: str
    """Such as `mine@3`."""
    version: int
    notes: list[str]

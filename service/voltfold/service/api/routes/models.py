"""/v1/models."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from voltfold.grid_cases.devices.labels import label_of
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.schemas.models import (
    MAX_VERSION,
    AliasTarget,
    Imported,
    ModelEntry,
    ModelList,
    ModelOut,
    ModelUpload,
    Rollback,
)
from voltfold.service.api.uploads import MULTIPART
from voltfold.service.errors import NotFoundError
from voltfold.service.inference.warm_up import compile_model
from voltfold.service.registry.archives import export_model, import_model
from voltfold.service.registry.store import ModelStore, ModelVersion

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=LargeJsonRoute)
ZIP = "application/zip"
Number = Annotated[int, Path(ge=1, le=MAX_VERSION)]


def _entry(models: ModelStore, name: str) -> ModelEntry:
    card = models.newest_card(name)
    return ModelEntry(
        name=name,
        versions=models.versions(name),
        aliases=models.aliases(name),
        system=card.system if card else None,
    )


@router.get("")
def list_models(services: ServicesDep) -> ModelList:
    entries, unreadable = [], dict[str, str]()
    for name in services.models.names():
        unreadable |= {f"{name}@{n}": why for n, why in services.models.unreadable(name).items()}
        try:
            entries.append(_entry(services.models, name))
        except UnreadableError as error:
            unreadable[name] = str(error)
    return ModelList(models=entries, unreadable=unreadable)


@router.get("/{name}")
def get_model(name: str, services: ServicesDep) -> ModelOut:
    models = services.models
    cards, origins, unreadable = {}, {}, models.unreadable(name)
    for number in models.existing_versions(name):
        version = ModelVersion(name, number)
        try:
            cards[number], origins[number] = models.any_card(version), models.origin(version)
        except (UnreadableError, NotFoundError) as error:
            unreadable[number] = str(error)
    of_grids = [card for card in cards.values() if card.kind == "grid"]
    names = {key for card in of_grids for own in card.source_parameters.values() for key in own}
    encoders = [card.encoder for card in of_grids if card.encoder]
    names |= {key for each in encoders for key in each.ranges.given | each.scale.given}
    return ModelOut(
        **dict(_entry(models, name)),
        rollback_version=models.rollback_version(name),
        cards=cards,
        origins=origins,
        parameter_labels={key: label_of(key) for key in sorted(names)},
        unreadable=unreadable,
    )


@router.put("/{name}/aliases/{alias}")
def set_alias(name: str, alias: str, body: AliasTarget, services: ServicesDep) -> ModelEntry:
    """Takes effect on every replica with its next request. The version's quality is not checked."""
    version = ModelVersion(name, body.version)
    services.models.set_alias(alias, version)
    compile_model(services.models.load_any(version))
    return _entry(services.models, name)


@router.delete("/{name}/aliases/{alias}", status_code=204)
def remove_alias(name: str, alias: str, services: ServicesDep) -> None:
    services.deletions.remove_alias(name, alias)


@router.post("/{name}/rollback")
def roll_back(name: str, services: ServicesDep, body: Rollback | None = None) -> ModelEntry:
    """Returns `production` to the version that had it before. Each call goes one further back."""
    services.models.roll_back(name, **dict(body or Rollback()))
    return _entry(services.models, name)


@router.get(
    "/{name}/versions/{version}/archive",
    response_class=Response,
    responses={200: {"content": {ZIP: {}}}},
)
def export_version(name: str, version: Number, services: ServicesDep) -> Response:
    """The weights, the card and any grid, as one file. It needs the admin key."""
    found = services.models.resolve(f"{name}@{version}")
    disposition = f'attachment; filename="{found.name}-{found.number}.zip"'
    content = export_model(services.models, found)
    return Response(content, media_type=ZIP, headers={"Content-Disposition": disposition})


@router.post("/{name}/versions", status_code=201)
def import_version(
    name: str, form: Annotated[ModelUpload, MULTIPART], services: ServicesDep
) -> Imported:
    """Adds an exported model as the next version. No alias moves."""
    version, notes = import_model(services.models, services.grids, name, form.file.file.read())
    compile_model(services.models.load_any(version))
    return Imported(model=str(version), version=version.number, notes=notes)


@router.delete("/{name}/versions/{version}", status_code=204)
def delete_version(name: str, version: Number, services: ServicesDep) -> None:
    services.deletions.delete_model(name, version)


@router.delete("/{name}", status_code=204)
def delete_model(name: str, services: ServicesDep, with_aliases: bool = False) -> None:
    """Every version. If the model has aliases, such as `production`, this needs `with_aliases`."""
    if with_aliases:
        services.deletions.delete_model_and_aliases(name)
    else:
        services.deletions.delete_model(name)

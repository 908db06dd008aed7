"""/v1/estimates, and storing an estimate as a version."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.responses import unless_disconnected
from voltfold.service.api.routes.models import Number
from voltfold.service.api.schemas.estimates import (
    EstimateReply,
    EstimateRequest,
    EstimateUpload,
    StoredEstimate,
    WindowFile,
    ask_estimate,
)
from voltfold.service.api.schemas.models import Imported
from voltfold.service.api.uploads import MULTIPART, content_of

router = APIRouter(prefix="/v1", tags=["estimates"], route_class=LargeJsonRoute)


@router.post("/estimates")
async def estimates(
    body: EstimateRequest, request: Request, services: ServicesDep
) -> EstimateReply:
    """Each source's inertia, droop and gain, from a window of voltages or from one terminal."""
    work = partial(ask_estimate, body, body, services.models, services.snapshots)
    return await unless_disconnected(request, services.dispatcher.run(work))


@router.post("/estimates/file")
async def estimates_from_a_file(
    form: Annotated[EstimateUpload, MULTIPART], request: Request, services: ServicesDep
) -> EstimateReply:
    """The same from a recorder's or a simulator's file."""

    def work() -> EstimateReply:
        file = WindowFile(
            content=form.file.file.read(),
            events=content_of(form.events),
            columns=content_of(form.columns),
            snapshot=form.snapshot or None,
        )
        return ask_estimate(file, form, services.models, services.snapshots)

    return await unless_disconnected(request, services.dispatcher.run(work))


@router.post("/models/{name}/versions/{version}/estimates", status_code=201)
def store_estimate(
    name: str, version: Number, body: StoredEstimate, services: ServicesDep
) -> Imported:
    """Adds a version that has these parameters as its own. No alias moves."""
    added = body.add_to(services.models, services.models.resolve(f"{name}@{version}"))
    return Imported(model=str(added), version=added.number, notes=[])

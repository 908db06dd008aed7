"""POST /v1/verdicts."""

from functools import partial

import orjson
from fastapi import APIRouter, Request, Response

from voltfold.models.grid.screening.batches import MOST_VALUES
from voltfold.models.grid.screening.screener import SPACINGS_S
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.middleware.admission import CLAIM
from voltfold.service.api.responses import unless_disconnected
from voltfold.service.api.schemas.verdicts import VerdictReply, VerdictRequest
from voltfold.service.inference.memory_budget import Claim
from voltfold.service.services import Services
from voltfold.service.stores import Stores
from voltfold.service.studies.checks import check_study
from voltfold.service.studies.shards import shard_content
from voltfold.service.studies.study import Study

router = APIRouter(prefix="/v1", tags=["verdicts"], route_class=LargeJsonRoute)
_BYTES_PER_VOLTAGE = 48  # an estimate, with the units' outputs and a batch on another core


@router.post("/verdicts", response_model=VerdictReply)
async def verdicts(body: VerdictRequest, request: Request) -> Response:
    """A study's rows for a few scenarios, at once and without a job."""
    services: Services = request.app.state.services
    work = partial(_judged, body, services.stores, request.scope[CLAIM])
    content = await unless_disconnected(request, services.dispatcher.run(work))
    return Response(content, media_type="application/json")


def _judged(body: VerdictRequest, stores: Stores, claim: Claim) -> bytes:
    study = Study.of(body.as_study(), stores)
    check_study(study)
    screener = study.screener
    voltages = study.size * study.grid.size * screener.t_end_s / min(SPACINGS_S)
    claim.add(_BYTES_PER_VOLTAGE * int(min(voltages, 2 * MOST_VALUES)))
    _, *rows = shard_content(study, range(study.size)).splitlines()
    return orjson.dumps(
        {
            "model": study.version,
            "grid": study.grid.name,
            "t_end_s": screener.t_end_s,
            "limits": screener.limits.given,
            "measures": screener.measures.model_dump(mode="json"),
            "rows": [orjson.loads(row) for row in rows],
        }
    )

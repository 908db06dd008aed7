"""POST /v1/estimates."""

import asyncio

from fastapi import APIRouter

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.estimates import EstimateReply, EstimateRequest, ask_estimate

router = APIRouter(prefix="/v1", tags=["estimates"], route_class=LargeJsonRoute)


@router.post("/estimates")
async def estimates(body: EstimateRequest, services: ServicesDep) -> EstimateReply:
    """Each source's `k_p` and `tau_p_s`, from at least 2 s of all buses' voltages."""

    def work() -> EstimateReply:
        version = services.models.resolve(body.model)
        return ask_estimate(body, version, services.models.load(version), refine=body.refine)

    return await asyncio.wrap_future(services.workers.cpu.submit(work))

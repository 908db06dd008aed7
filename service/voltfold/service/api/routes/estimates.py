"""POST /v1/estimates."""

from fastapi import APIRouter, Request

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.responses import unless_disconnected
from voltfold.service.api.schemas.estimates import EstimateReply, EstimateRequest, ask_estimate

router = APIRouter(prefix="/v1", tags=["estimates"], route_class=LargeJsonRoute)


@router.post("/estimates")
async def estimates(
    body: EstimateRequest, request: Request, services: ServicesDep
) -> EstimateReply:
    """Each source's `k_p` and `tau_p_s`, from at least 2 s of all buses' voltages."""

    def work() -> EstimateReply:
        return ask_estimate(
            body,
            services.models,
            body.model,
            refine=body.refine,
            accept_assumed=body.accept_assumed,
        )

    return await unless_disconnected(request, services.dispatcher.run(work))

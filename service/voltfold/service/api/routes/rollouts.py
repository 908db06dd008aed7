"""POST /v1/rollouts and /v1/simulations."""

from fastapi import APIRouter, Request, Response

from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.middleware.admission import CLAIM
from voltfold.service.api.responses import OR_NPZ, arrays_response, prefers_npz, unless_disconnected
from voltfold.service.api.schemas.rollouts import (
    RolloutReply,
    RolloutRequest,
    SimulationReply,
    SimulationRequest,
)
from voltfold.service.inference.dispatcher import Dispatcher, Target
from voltfold.service.inference.requests import InferenceRequest

router = APIRouter(prefix="/v1", tags=["rollouts"], route_class=LargeJsonRoute)


@router.post("/rollouts", response_model=RolloutReply, responses=OR_NPZ)
async def rollouts(body: RolloutRequest, request: Request) -> Response:
    """Transients from a trained model. Send `Accept: application/x-npz` for large batches."""
    return await _reply(Target(body.model, body.engine, body.fine), body, request)


@router.post("/simulations", response_model=SimulationReply, responses=OR_NPZ)
async def simulations(body: SimulationRequest, request: Request) -> Response:
    """The same scenarios on the grid's physical device models, at a much tighter tolerance."""
    return await _reply(Target(engine=body.engine, grid=body.grid), body, request)


async def _reply(target: Target, body: InferenceRequest, request: Request) -> Response:
    dispatcher: Dispatcher = request.app.state.services.dispatcher
    as_npz = prefers_npz(request)
    parts = dispatcher.roll_out(target, body, request.scope[CLAIM], as_npz=as_npz)
    first, is_last = await unless_disconnected(request, anext(parts))
    if is_last:
        await parts.aclose()
    return arrays_response(first, None if is_last else parts, as_npz=as_npz)

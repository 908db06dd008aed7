"""POST /v1/rollouts and /v1/simulations."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.responses import Delivery, prefers_npz
from voltfold.service.api.schemas.rollouts import RolloutReply, SimulationReply
from voltfold.service.inference.dispatcher import Desk, Target
from voltfold.service.inference.encoding import NPZ
from voltfold.service.inference.requests import Question, RolloutRequest, SimulationRequest

router = APIRouter(prefix="/v1", tags=["rollouts"], route_class=LargeJsonRoute)
OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {}}}}


@router.post("/rollouts", response_model=RolloutReply, responses=OR_NPZ)
async def rollouts(body: RolloutRequest, request: Request) -> Response:
    """Transients from a trained model. Send `Accept: application/x-npz` for large batches."""
    return _reply(Target(body.model, body.engine, body.fine), body, request)


@router.post("/simulations", response_model=SimulationReply, responses=OR_NPZ)
async def simulations(body: SimulationRequest, request: Request) -> Response:
    """The same scenarios on the grid's physical device models, at a much tighter tolerance."""
    return _reply(Target(grid=body.grid), body, request)


def _reply(target: Target, question: Question, request: Request) -> Response:
    desk: Desk = request.app.state.desk
    return Delivery(partial(desk.deliver, target, question), as_npz=prefers_npz(request))

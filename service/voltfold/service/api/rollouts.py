"""POST /v1/rollouts and /v1/simulations."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.surrogate import Surrogate
from voltfold.service.answers import Answer, ask_model, ask_simulator, check_size
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.replies import RolloutReply, SimulationReply
from voltfold.service.encoding import NPZ, to_json, to_npz
from voltfold.service.inference import Worker
from voltfold.service.schemas import Question, RolloutRequest, SimulationRequest
from voltfold.service.store.models import ModelVersion

router = APIRouter(prefix="/v1", tags=["rollouts"])
_OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {}}}}


@router.post("/rollouts", response_model=RolloutReply, responses=_OR_NPZ)
async def rollouts(body: RolloutRequest, request: Request, services: ServicesDep) -> Response:
    """Transients from a trained model. Send `Accept: application/x-npz` for large batches."""

    def load() -> tuple[ModelVersion, Surrogate]:
        version = services.models.resolve(body.model)
        return version, services.models.load(version)

    version, model = await run_in_threadpool(load)
    worker, engine = services.workers.choose(model, body.engine)
    return await _reply(
        request,
        body,
        model.grid,
        worker,
        lambda: ask_model(body, version, model, engine, worker.device),
    )


@router.post("/simulations", response_model=SimulationReply, responses=_OR_NPZ)
async def simulations(body: SimulationRequest, request: Request, services: ServicesDep) -> Response:
    """The same scenarios on the grid's physical device models, at a much tighter tolerance."""
    grid = await run_in_threadpool(services.grids.get, body.grid)
    return await _reply(
        request, body, grid, services.workers.cpu, lambda: ask_simulator(body, grid)
    )


async def _reply(
    request: Request, question: Question, grid: Grid, worker: Worker, ask: Callable[[], Answer]
) -> Response:
    as_npz = NPZ in request.headers.get("accept", "").lower()
    check_size(question, grid, as_json=not as_npz)
    encode = to_npz if as_npz else to_json
    content = await asyncio.wrap_future(worker.submit(lambda: encode(ask())))
    return Response(
        content, media_type=NPZ if as_npz else "application/json", headers={"Vary": "Accept"}
    )

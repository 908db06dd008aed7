"""POST /v1/rollouts and /v1/simulations."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.surrogate import Surrogate
from voltfold.service.answers import Answer, ask_model, ask_simulator, check_size
from voltfold.service.api.dependencies import MetricsDep, ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.negotiation import prefers
from voltfold.service.api.replies import RolloutReply, SimulationReply
from voltfold.service.encoding import NPZ, Pieces, to_json, to_npz
from voltfold.service.inference import Worker
from voltfold.service.metrics import Metrics
from voltfold.service.schemas import Question, RolloutRequest, SimulationRequest
from voltfold.service.store.models import ModelVersion

router = APIRouter(prefix="/v1", tags=["rollouts"], route_class=LargeJsonRoute)
OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {}}}}
_CHUNK_BYTES = 2**20


@router.post("/rollouts", response_model=RolloutReply, responses=OR_NPZ)
async def rollouts(
    body: RolloutRequest, request: Request, services: ServicesDep, metrics: MetricsDep
) -> Response:
    """Transients from a trained model. Send `Accept: application/x-npz` for large batches."""

    def load() -> tuple[ModelVersion, Surrogate]:
        version = services.models.resolve(body.model)
        return version, services.models.load(version)

    version, model = await run_in_threadpool(load)
    worker, engine = services.workers.choose(model, body.engine)
    return await _reply(
        request,
        metrics,
        body,
        model.grid,
        worker,
        lambda: ask_model(body, version, model, engine, worker.device),
    )


@router.post("/simulations", response_model=SimulationReply, responses=OR_NPZ)
async def simulations(
    body: SimulationRequest, request: Request, services: ServicesDep, metrics: MetricsDep
) -> Response:
    """The same scenarios on the grid's physical device models, at a much tighter tolerance."""
    grid = await run_in_threadpool(services.grids.get, body.grid)
    return await _reply(
        request, metrics, body, grid, services.workers.cpu, lambda: ask_simulator(body, grid)
    )


async def _reply(
    request: Request,
    metrics: Metrics,
    question: Question,
    grid: Grid,
    worker: Worker,
    ask: Callable[[], Answer],
) -> Response:
    as_npz = prefers_npz(request)
    check_size(question, grid, as_json=not as_npz)

    def work() -> Pieces:
        answer = ask()
        metrics.count_answer(answer)
        return to_npz(answer) if as_npz else to_json(answer)

    return await reply_from(request, metrics, worker, work, as_npz=as_npz)


def prefers_npz(request: Request) -> bool:
    return prefers(request.headers.get("accept", ""), NPZ)


async def reply_from(
    request: Request, metrics: Metrics, worker: Worker, work: Callable[[], Pieces], *, as_npz: bool
) -> Response:
    queued = time.perf_counter()

    def timed() -> Pieces:
        metrics.count_wait(worker.device, time.perf_counter() - queued)
        return work()

    pieces = await _unless_abandoned(request, worker.submit(timed))
    if pieces is None:
        return Response(status_code=499)  # as proxies log it; nobody is there to read it
    media_type, size = NPZ if as_npz else "application/json", sum(map(len, pieces))
    headers = {"Vary": "Accept", "Content-Length": str(size)}
    if size <= _CHUNK_BYTES:
        return Response(b"".join(pieces), headers=headers, media_type=media_type)
    return StreamingResponse(_chunks(pieces), headers=headers, media_type=media_type)


async def _unless_abandoned(request: Request, work: Future[Pieces]) -> Pieces | None:
    """Work that still waits when its client hangs up is dropped, so that retries do not pile up."""
    result = asyncio.wrap_future(work)
    hang_up = asyncio.ensure_future(request.receive())  # the body is read; nothing else can come
    try:
        either: list[asyncio.Future[Any]] = [result, hang_up]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return result.result() if result.done() else None
    finally:
        hang_up.cancel()
        result.cancel()


async def _chunks(pieces: Pieces) -> AsyncIterator[memoryview]:
    """Small enough that the server's own buffer never holds a second copy of a large reply."""
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield piece[start : start + _CHUNK_BYTES]

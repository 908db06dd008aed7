"""/healthz, /readyz and /metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from voltfold.grid_cases.strict import Strict
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.errors import OverloadedError

router = APIRouter(tags=["health"])


class Health(Strict):
    status: str
    devices: list[str] | None = None


@router.get("/healthz", response_model_exclude_none=True)
async def alive() -> Health:
    return Health(status="alive")


@router.get("/readyz")
async def ready(services: ServicesDep) -> Health:
    if faults := services.workers.faults:
        raise OverloadedError(" ".join(faults))
    if services.warm_up_failed.is_set():
        raise OverloadedError(
            "The engine failed on its first run. Mend what the log names, and restart the server."
        )
    if not services.ready.is_set():
        raise OverloadedError(
            "The models are still loading; a first start also compiles the engine."
        )
    return Health(status="ready", devices=[worker.device for worker in services.workers.all])


@router.get("/metrics", response_class=PlainTextResponse)
def prometheus_metrics(services: ServicesDep) -> Response:
    return Response(
        generate_latest(services.metrics.registry), media_type="text/plain; version=0.0.4"
    )

"""/healthz and /readyz."""

from fastapi import APIRouter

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
    if not services.ready.is_set():
        raise OverloadedError(
            "The models are still loading; a first start also compiles the engine."
        )
    return Health(status="ready", devices=[worker.device for worker in services.workers.all])

"""Assembles the FastAPI app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from voltfold.service.api.body_limit import BodyLimit
from voltfold.service.api.problems import PROBLEM_RESPONSES, add_problem_handlers
from voltfold.service.api.routes import ROUTERS
from voltfold.service.limits import MAX_BODY_BYTES
from voltfold.service.services import Services


def create_app(services: Services, max_body_bytes: int = MAX_BODY_BYTES) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        services.start()
        yield
        services.stop()

    app: FastAPI = FastAPIOffline(
        title="Voltfold",
        version=version("voltfold"),
        summary="Grid transients from learned devices, with the network equations met exactly.",
        lifespan=lifespan,
        responses=PROBLEM_RESPONSES,
        redoc_url=None,
    )
    app.state.services = services
    app.add_middleware(BodyLimit, max_bytes=max_body_bytes)
    add_problem_handlers(app)
    for router in ROUTERS:
        app.include_router(router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    return app

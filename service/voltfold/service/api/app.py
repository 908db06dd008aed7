"""Assembles the FastAPI app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi_offline import FastAPIOffline

from voltfold.service.api.access import Access
from voltfold.service.api.middleware.admission import Admission
from voltfold.service.api.middleware.auth import SECURITY_SCHEMES, Auth
from voltfold.service.api.middleware.body_limit import BodyLimit
from voltfold.service.api.middleware.request_logging import RequestLogging
from voltfold.service.api.problems import PROBLEM_RESPONSES, add_problem_handlers
from voltfold.service.api.routes import (
    dashboard,
    datasets,
    estimates,
    grids,
    health,
    jobs,
    models,
    reference_runs,
    reports,
    rollouts,
    schedules,
    snapshots,
    studies,
    systems,
    verdicts,
)
from voltfold.service.services import Services

ROUTES = [
    rollouts,
    verdicts,
    estimates,
    systems,
    grids,
    snapshots,
    datasets,
    models,
    jobs,
    schedules,
    studies,
    reports,
    reference_runs,
    health,
    dashboard,
]


def create_app(services: Services, access: Access | None = None) -> FastAPI:
    """Without `access`, the app answers this machine only."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await run_in_threadpool(services.start)  # which the first request would have to import
        try:
            yield
        finally:
            services.stop()

    access = access or Access()
    app: FastAPI = FastAPIOffline(
        title="Voltfold",
        version=version("voltfold"),
        summary="Grid transients from learned devices, with the network equations met exactly.",
        lifespan=lifespan,
        responses=PROBLEM_RESPONSES,
        redoc_url=None,
    )
    app.state.services, app.state.needs_key = services, bool(access.keys)
    # A request meets these from the last to the first.
    app.add_middleware(Admission, services=services)
    app.add_middleware(BodyLimit)
    app.add_middleware(Auth, access=access)
    app.add_middleware(RequestLogging, metrics=services.metrics)
    add_problem_handlers(app)
    for routes in ROUTES:
        app.include_router(routes.router)
    if access.keys:
        _ask_for_a_key_in_docs(app)
    return app


def _ask_for_a_key_in_docs(app: FastAPI) -> None:
    """Gives /docs its Authorize button."""
    plain = app.openapi

    def with_keys() -> dict[str, Any]:
        schema = plain()
        schema["components"]["securitySchemes"] = SECURITY_SCHEMES
        schema["security"] = [{name: []} for name in SECURITY_SCHEMES]
        return schema

    app.openapi = with_keys  # type: ignore[method-assign]

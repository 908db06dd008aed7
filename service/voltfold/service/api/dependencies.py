"""How a route gets at the services."""

from typing import Annotated

from fastapi import Depends, Request

from voltfold.service.api.metrics import Metrics
from voltfold.service.services import Services


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _metrics(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


ServicesDep = Annotated[Services, Depends(_services)]
MetricsDep = Annotated[Metrics, Depends(_metrics)]

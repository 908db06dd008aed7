"""Every router of the API."""

from voltfold.service.api import grids, health, models, rollouts

ROUTERS = [module.router for module in (rollouts, grids, models, health)]

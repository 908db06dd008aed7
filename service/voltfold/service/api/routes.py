"""Every router of the API."""

from voltfold.service.api import grids, health, jobs, models, rollouts, schedules

ROUTERS = [module.router for module in (rollouts, grids, models, jobs, schedules, health)]

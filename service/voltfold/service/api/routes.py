"""Every router of the API."""

from voltfold.service.api import datasets, grids, health, jobs, models, rollouts, schedules

ROUTERS = [module.router for module in (rollouts, grids, datasets, models, jobs, schedules, health)]

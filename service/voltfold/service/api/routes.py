"""Every router of the API."""

from voltfold.service.api import (
    datasets,
    estimates,
    grids,
    health,
    jobs,
    models,
    rollouts,
    schedules,
    studies,
)

ROUTERS = [
    module.router
    for module in (rollouts, estimates, grids, datasets, models, jobs, schedules, studies, health)
]

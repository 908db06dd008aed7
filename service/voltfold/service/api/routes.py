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
    systems,
)

_QUESTIONS = rollouts, estimates, systems
ROUTERS = [
    module.router
    for module in (*_QUESTIONS, grids, datasets, models, jobs, schedules, studies, health)
]

"""A client of the HTTP service, with NumPy arrays in and out. It loads none of the server."""

from voltfold.client.client import Client
from voltfold.client.errors import VoltfoldError, VoltfoldWarning
from voltfold.client.grids import Grid
from voltfold.client.jobs import Job
from voltfold.client.results import Estimate, Rollout, Rollouts, SystemRollouts
from voltfold.client.scenarios import Scenario

__all__ = [
    "Client",
    "Estimate",
    "Grid",
    "Job",
    "Rollout",
    "Rollouts",
    "Scenario",
    "SystemRollouts",
    "VoltfoldError",
    "VoltfoldWarning",
]

"""A freely tumbling body, which keeps the length of its angular momentum."""

import torch
from pydantic import PositiveFloat

from voltfold.models.systems.constrained.plugin import ConstrainedPlugin
from voltfold.models.systems.constrained.settings import ConstrainedSettings
from voltfold.models.systems.constrained.system import ConstrainedSystem


class Settings(ConstrainedSettings):
    inertia: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (2.0, 1.0, 0.7)
    """About the principal axes, in kg m^2."""


class RigidBody(ConstrainedSystem):
    size, layout = 3, "the angular momentum along the body's axes, in kg m^2/s"
    sample_s, run_s, horizon_s = 0.1, 10.0, 10.0

    def __init__(self, settings):
        self.inertia = settings.inertia

    def sample_starts(self, count, rng):
        directions = torch.randn(count, 3, generator=rng, dtype=torch.float64)
        return directions / directions.norm(dim=1, keepdim=True)

    def rate(self, u):
        return torch.linalg.cross(u, u / u.new_tensor(self.inertia))

    def residual(self, u, start):
        return (u.square() - start.square()).sum(dim=1, keepdim=True)


plugin = ConstrainedPlugin(
    name="rigid-body",
    description="A freely tumbling rigid body.",
    api_version=1,
    build=RigidBody,
    options=Settings,
)

"""A chain of N unit masses on unit rods, with friction in every hinge.

Angles are from the downward vertical. A hinge that turns at the rate e resists with the torque
b e, on both of its arms, so that dE/dt = -b sum(e^2). The paper leaves out the arm above.
"""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from voltfold.grid_cases.errors import InputError
from voltfold.models.projection import Weighted, solve_each
from voltfold.models.systems.constrained.plugin import ConstrainedPlugin
from voltfold.models.systems.constrained.settings import ConstrainedSettings, Depth, Epochs, Runs
from voltfold.models.systems.constrained.system import ConstrainedSystem

GRAVITY = 9.81  # m/s^2
POSITIONS_EASE = 1e-3  # how far a position moves, for the cost of moving a velocity by 1


class PendulumSettings(ConstrainedSettings):
    arms: Annotated[int, Field(ge=1, le=64)] = 4
    friction: Annotated[float, Field(ge=0, le=2)] = 0.1
    """b, in N m s."""
    coordinates: Literal["cartesian", "angles"] = "cartesian"
    """In angles there are no constraints, so the three methods are the same."""
    network: Literal["local", "dense"] | None = None
    """`dense`: the paper's, on the whole state. `local`: one network for all masses, which learns
    only the applied forces and leaves the rods' to the projection. It needs a Cartesian PNDE, and
    is the default for one."""
    epochs: Epochs = 20
    runs: Runs = 100
    depth: Depth = 3


class Pendulum(ConstrainedSystem):
    second_order = True
    sample_s, run_s, horizon_s = 0.01, 4.0, 2.0

    def __init__(self, settings: PendulumSettings) -> None:
        self.arms, self.friction = settings.arms, settings.friction

    def sample_angles(self, count: int, rng: torch.Generator) -> Tensor:
        """(count, 2N): angles around the whole circle, then rates of up to 1 rad/s."""
        angle, rate = torch.rand(2, count, self.arms, generator=rng, dtype=torch.float64)
        return torch.cat([2 * math.pi * angle, 2 * rate - 1], dim=1)

    def friction_torque(self, rate: Tensor) -> Tensor:
        """(batch, arm) on each arm, from the hinges at both of its ends."""
        hinge = pad(rate, (1, 0)).diff(dim=1)
        return self.friction * pad(hinge, (0, 1)).diff(dim=1)


class AnglePendulum(Pendulum):
    def __init__(self, settings: PendulumSettings) -> None:
        super().__init__(settings)
        self.size = 2 * self.arms
        self.layout = f"the {self.arms} angles from the downward vertical in rad, then their rates"

    def sample_starts(self, count: int, rng: torch.Generator) -> Tensor:
        return self.sample_angles(count, rng)

    def rate(self, u: Tensor) -> Tensor:
        angle, rate = u.chunk(2, dim=1)
        carried = torch.arange(self.arms, 0, -1).to(u)  # masses at or below each arm's end
        shared = torch.minimum(carried[:, None], carried)
        between = angle[:, :, None] - angle[:, None]
        centrifugal = (shared * between.sin() * rate[:, None] ** 2).sum(dim=2)
        torque = self.friction_torque(rate) - centrifugal - GRAVITY * carried * angle.sin()
        return torch.cat([rate, solve_each(shared * between.cos(), torque)], dim=1)

    def residual(self, u: Tensor, start: Tensor) -> Tensor:
        return u[:, :0]

    def jacobian(self, u: Tensor, start: Tensor) -> Tensor:
        return u[:, None][:, :0]

    def features(self, u: Tensor) -> Tensor:
        angle, rate = u.chunk(2, dim=1)
        return torch.cat([angle.sin(), angle.cos(), rate], dim=1)


class RodForces:
    """The metric in which positions are far harder to move than velocities.

    Projecting a rate then changes only the accelerations, and by just what rigid rods would
    exert: Gauss's principle of least constraint.
    """

    def cheapest_move(self, jacobian: Tensor, change: Tensor) -> Tensor:
        ease = jacobian.new_tensor([POSITIONS_EASE, 1]).repeat_interleave(jacobian.shape[-1] // 2)
        return ease * Weighted().cheapest_move(jacobian * ease, change)


class CartesianPendulum(Pendulum):
    """Each rod has two constraints: its length is 1, and that length is not changing."""

    def __init__(self, settings: PendulumSettings, *, local: bool = False) -> None:
        super().__init__(settings)
        self.size, self._local = 4 * self.arms, local
        self.layout = (
            f"x and y in m (y is up, the pivot at 0) of each of the {self.arms} masses in turn,"
            " then their velocities likewise"
        )
        identity = torch.eye(self.arms)
        self._ends = identity - pad(identity[:-1], (0, 0, 1, 0))  # (rod, mass): 1 below, -1 above
        if local:
            self.metric = RodForces()

    def sample_starts(self, count: int, rng: torch.Generator) -> Tensor:
        return to_cartesian(self.sample_angles(count, rng))

    def rate(self, u: Tensor) -> Tensor:
        rod, rod_rate = _rods(u)
        # A torque on a rod is a pair of forces across it, at its two ends.
        across = torch.stack([-rod[..., 1], rod[..., 0]], dim=2)
        couple = across * self.friction_torque(_turning(rod, rod_rate))[..., None]
        force = (self._ends.to(u).mT @ couple + u.new_tensor([0, -GRAVITY])).flatten(1)
        along = self._by_mass(rod)
        stretching = (along @ force[..., None])[..., 0] + rod_rate.square().sum(dim=2)
        tension = solve_each(along @ along.mT, stretching)
        return torch.cat([u[:, 2 * self.arms :], force - (tension[:, None] @ along)[:, 0]], dim=1)

    def residual(self, u: Tensor, start: Tensor) -> Tensor:
        rod, rod_rate = _rods(u)
        return torch.cat([rod.square().sum(dim=2) - 1, (rod * rod_rate).sum(dim=2)], dim=1)

    def jacobian(self, u: Tensor, start: Tensor) -> Tensor:
        along, along_rate = map(self._by_mass, _rods(u))
        lengths = pad(2 * along, (0, 2 * self.arms))
        return torch.cat([lengths, torch.cat([along_rate, along], dim=2)], dim=1)

    def features(self, u: Tensor) -> Tensor:
        """For a local network: the two rods above each mass and the two below, where there are."""
        if not self._local:
            return u
        rod, rod_rate = _rods(u)
        rods = torch.cat([rod, _turning(rod, rod_rate)[..., None]], dim=2)
        return pad(rods, (0, 0, 1, 2)).unfold(1, 4, 1).flatten(2)

    def _by_mass(self, vectors: Tensor) -> Tensor:
        """(batch, rod, 2) to (batch, rod, 2N): the slope of `vector . rod` by the positions."""
        return (self._ends.to(vectors)[:, :, None] * vectors[:, :, None]).flatten(2)


def _rods(u: Tensor) -> tuple[Tensor, Tensor]:
    """Each (batch, rod, 2): the vector from a rod's upper end to its lower, and its rate."""
    rods = pad(u.unflatten(1, (2, -1, 2)), (0, 0, 1, 0)).diff(dim=2)
    return rods[:, 0], rods[:, 1]


def _turning(rod: Tensor, rod_rate: Tensor) -> Tensor:
    return rod[..., 0] * rod_rate[..., 1] - rod[..., 1] * rod_rate[..., 0]


def to_cartesian(u: Tensor) -> Tensor:
    """(..., 2N) angles and rates to (..., 4N)."""
    angle, rate = u.chunk(2, dim=-1)
    rod = torch.stack([angle.sin(), -angle.cos()], dim=-1)
    rod_rate = rate[..., None] * torch.stack([angle.cos(), angle.sin()], dim=-1)
    return torch.cat([each.cumsum(dim=-2).flatten(-2) for each in (rod, rod_rate)], dim=-1)


def build(settings: PendulumSettings) -> Pendulum:
    projected = settings.coordinates == "cartesian" and settings.method == "pnde"
    if settings.network == "local" and not projected:
        raise InputError("network", 'can be "local" only for a Cartesian PNDE; leave it out.')
    if settings.coordinates == "angles":
        return AnglePendulum(settings)
    return CartesianPendulum(settings, local=projected and settings.network != "dense")


plugin = ConstrainedPlugin(
    name="n-pendulum",
    description="A damped pendulum of N rigid arms.",
    api_version=1,
    build=build,
    options=PendulumSettings,
    learning_options=("network",),
)

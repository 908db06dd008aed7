"""Seeded random scenarios, and the probabilities that their verdicts give."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse.linalg import splu
from scipy.special import betaincinv

from voltfold.grid_cases.analysis.manifold import Manifold, random_forces
from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_jacobian
from voltfold.grid_cases.scenarios.events import Event, LoadStep
from voltfold.grid_cases.scenarios.parameters import allowed_values
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Parameters, Scenario
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.contingencies import Contingency

# Draws are made in blocks with a seed each, so that a draw depends on its number alone.
BLOCK = 128
FORCING_S = 0.2  # as in `Sampler.starts`
CONFIDENCE = 0.95
_STREAM = 77  # keeps a user's seed from repeating the draws that a model was trained on


class MonteCarlo(Strict):
    """Each draw combines all that is asked for here. With none of it, starts are perturbed."""

    count: Annotated[int, Field(ge=1)]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    perturbation: Annotated[float, Field(ge=0, le=5)] | None = None
    """The size of a random start. 1 is that of the starts that models are validated on."""
    load_step_mw: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """One load steps up or down by at most this much, at its own power factor."""
    parameters: dict[str, tuple[float, float]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Such as `{"k_p": [4, 6]}`: each source draws its own, evenly from that range."""

    @model_validator(mode="after")
    def _ranges_are_allowed(self) -> Self:
        for name, (low, high) in self.parameters.items():
            if name not in allowed_values():
                near = get_close_matches(name[:40], allowed_values(), cutoff=0)
                raise ValueError(f"parameters are such as {', '.join(near)}; not {name[:40]!r}")
            least, most = allowed_values()[name]
            if not least <= low <= high <= most:
                raise ValueError(
                    f"parameters.{name} must be [lowest, highest] within {least:g} to {most:g}"
                )
        return self


class Probability(Strict):
    estimate: float
    """The share of the draws that are insecure."""
    low: float
    high: float
    """With `low`, a 95% interval. Here the unsure draws count as insecure, and there as secure."""

    @classmethod
    def of(cls, certain: int, possible: int, draws: int) -> Self:
        """Clopper and Pearson's interval, which also holds when nothing was seen."""
        tail = (1 - CONFIDENCE) / 2
        return cls(
            estimate=certain / draws,
            low=float(betaincinv(certain, draws - certain + 1, tail)) if certain else 0,
            high=float(betaincinv(possible + 1, draws - possible, 1 - tail))
            if possible < draws
            else 1,
        )


def draw_block(
    grid: Grid, settings: MonteCarlo, contingencies: Sequence[Contingency], block: int, *series: int
) -> list[tuple[str, Scenario]]:
    """`BLOCK` named scenarios. If there are contingencies, each also meets one of them.

    Draws of another `series` are independent of these.
    """
    sampler = Sampler(grid, (_STREAM, settings.seed, block, *series))
    other = settings.load_step_mw or settings.parameters or contingencies
    size = float(not other) if settings.perturbation is None else settings.perturbation
    starts = list(_starts(sampler, size)) if size and grid.sources else [None] * BLOCK
    steps, parameters = _load_steps(sampler, settings.load_step_mw), _parameters(sampler, settings)
    drawn = []
    for k in range(BLOCK):
        name, events = f"Draw {block * BLOCK + k}", steps[k]
        if contingencies:
            chosen = contingencies[int(sampler.rng.integers(len(contingencies)))]
            name, events = f"{name}: {chosen.name}", events + chosen.events
        drawn.append((name, Scenario(starts[k], events=events, parameters=parameters[k])))
    return drawn


def _starts(sampler: Sampler, size: float) -> Complexes:
    """The ambient forcing to first order, which costs next to nothing. Rollouts solve the loads."""
    grid = sampler.grid
    if grid.units.source_impedance_pu.any():
        return sampler.starts(BLOCK, size)
    equilibrium, manifold = grid.operating_point, Manifold.of(grid, Network.base_case(grid))
    movable, constrained = manifold.movable, manifold.constrained
    wishes = FORCING_S * size * random_forces(grid, BLOCK, sampler.rng)[:, movable].T
    moves = np.vstack([wishes.real, wishes.imag])
    if len(constrained):
        jacobian = generation_jacobian(
            grid.admittance, grid.loads, grid.live_voltages, constrained, movable
        )
        moves -= jacobian.T @ splu((jacobian @ jacobian.T).tocsc()).solve(jacobian @ moves)
    starts = np.tile(equilibrium, (BLOCK, 1))
    starts[:, movable] += (moves[: len(movable)] + 1j * moves[len(movable) :]).T
    return starts


def _load_steps(sampler: Sampler, most_mw: float) -> list[tuple[Event, ...]]:
    if not most_mw:
        return [()] * BLOCK
    grid = sampler.grid
    loads = grid.loads.consumption_pu(np.abs(grid.operating_point)) * (grid.operating_point != 0)
    if not (loads.real > 0).any():
        raise InputError("monte_carlo.load_step_mw", "this grid has no load to step; leave it out.")
    rows = sampler.rng.choice(np.flatnonzero(loads.real > 0), BLOCK)
    dp_mw = sampler.rng.uniform(-most_mw, most_mw, BLOCK).round(3)
    dq_mvar = (dp_mw * (loads.imag[rows] / loads.real[rows]).clip(-1, 1)).round(3)
    return [
        (LoadStep(at_s=0, bus=grid.bus_ids[row], dp_mw=dp, dq_mvar=dq),)
        for row, dp, dq in zip(rows.tolist(), dp_mw.tolist(), dq_mvar.tolist(), strict=True)
    ]


def _parameters(sampler: Sampler, settings: MonteCarlo) -> list[Parameters | None]:
    if not settings.parameters:
        return [None] * BLOCK
    names, buses = sorted(settings.parameters), [source.bus for source in sampler.grid.sources]
    low, high = np.array([settings.parameters[name] for name in names]).T
    values = sampler.rng.uniform(low, high, (BLOCK, len(buses), len(names))).tolist()
    return [
        {bus: dict(zip(names, own, strict=True)) for bus, own in zip(buses, draw, strict=True)}
        for draw in values
    ]

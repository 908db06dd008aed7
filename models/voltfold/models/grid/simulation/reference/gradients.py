"""A rollout's voltages as a differentiable function of the units' parameters."""

import numpy as np
import torch
from torch import Tensor

from voltfold.models.grid.simulation.reference.engine import TorchEngine
from voltfold.models.grid.simulation.reference.units import evaluated, literals_on
from voltfold.models.grid.simulation.rollouts import RolloutPlan


def differentiable_voltages(plan: RolloutPlan, parameters: Tensor) -> Tensor:
    """(scenario, time, bus) with `parameters` (scenario or 1, parameter) in place of the plan's.

    The set points and starting states follow the parameters. The impedance behind which a unit
    stands in the network does not. A scenario that stops is NaN from then on, like its gradient.
    Every step is kept for the backward pass, so this suits short rollouts. Where a limit is
    reached, the gradient needs a finer tolerance than the voltages do.
    """
    engine = plan.engine
    if not isinstance(engine, TorchEngine) or engine.dense or plan.devices.speed_rad_s is not None:
        raise ValueError("Gradients need units on the torch engine, and no scenario's history.")
    voltages, *_ = engine.begin(plan.batch, _initial_values(plan, parameters)).finish()
    return voltages


def _initial_values(plan: RolloutPlan, parameters: Tensor) -> tuple[Tensor, ...]:
    """As `UnitSet.initial_values`."""
    units, count, device = plan.engine.units, len(plan.outcomes), parameters.device
    point = plan.operating_points or units.point
    rows = [torch.tensor(row, device=device) for row in units.point_rows(point)]
    given = units.unit_emf(point, plan.starts.emf)
    emf = torch.tensor(np.where(np.isnan(given), 1, given), device=device)  # NaN spoils gradients
    in_equilibrium, literal = torch.tensor(np.isnan(given), device=device), literals_on(device)
    terminal_rows = plan.engine.grid.source_rows[units.source]
    voltage = torch.tensor(plan.starts.voltages.T[terminal_rows], device=device)
    constants = parameters.new_zeros(int(units.first_constant[-1]), count)
    equilibrium, states = (parameters.new_zeros(units.state_count, count) for _ in range(2))
    for group in units.groups:
        equations, own, terminal = group.equations, emf[group.members], voltage[group.members]
        inputs = (
            parameters.T[group.parameters].unbind(),
            [row[group.members] for row in rows],
            (own.real, own.imag, terminal.real, terminal.imag),
        )
        constants[group.constants], steady, moved = (
            evaluated(program, literal, own.real, *inputs)
            for program in (equations.constants, equations.equilibrium, equations.displaced)
        )
        equilibrium[group.states] = steady
        states[group.states] = torch.where(in_equilibrium[group.members], steady, moved)
    return constants.T, equilibrium.T, states.T

"""Grids, and models of them, that the numerical tests share."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.model_file import read_model

PRETRAINED = Path(__file__).parents[2] / "service/voltfold/service/pretrained"


@cache
def shipped(name):
    return read_model(PRETRAINED / name)


def simulated(grid, scenarios, t_end_s=2.0, dt_s=0.1, **options):
    time_s = sample_times(t_end_s, dt_s)
    return roll_out(CompiledEngine.simulator(grid), scenarios, time_s, **options)


def islanding(at_s):
    """On the IEEE 14 grids, it leaves the source at bus 8 with the load at bus 9."""
    return tuple(TripBranch(at_s=at_s, branch=branch) for branch in ("8", "9", "16", "17"))


@cache
def ring():
    """Three sources behind reactances and no infinite bus.

    Bus 2 carries a load beside its source, and the loads are partly constant current and impedance.
    Bus 6 hangs on branch 7 alone; branch 8 is open; branch 9 shifts the phase.
    """
    lines = [(1, 4), (4, 2), (2, 5), (5, 3), (3, 1), (4, 5), (5, 6)]
    grid = series_grid(
        "ring",
        range(1, 7),
        [(a, b, 0.02, 0.1 + 0.01 * k) for k, (a, b) in enumerate(lines)],
        {2: 0.2 + 0.05j, 4: 0.6 + 0.2j, 5: 0.5 + 0.1j, 6: 0.1 + 0.02j},
        {2: (0.5, Droop()), 3: (0.4, ClassicalMachine(inertia_s=4, damping_pu=10))},
        slack=1,
        report=(),
    )
    y, turn = 1 / 0.3j, np.exp(0.05j)
    extra = (
        replace(Branch.series("8", "1", "5", 0.03 + 0.2j), in_service=False),
        Branch("9", "3", "4", (y, -y * turn, -y / turn, y)),
    )
    power = grid.loads.power_pu
    loads = replace(grid.loads, power_pu=0.6 * power, current_pu=power / 5, impedance_pu=power / 5)
    grid = replace(grid, branches=grid.branches + extra, loads=loads)
    solved = solve_power_flow(grid, np.array([0.5, 0.4]))
    first = Source("1", 1.5, ClassicalMachine(inertia_s=6, damping_pu=15, x_pu=0.3))
    return replace(solved, slacks=(), sources=(first, *solved.sources))


def load_mismatch_pu(grid, matrix, voltages):
    """By plain dense arithmetic, for impedances, and constant-power loads above the break."""
    drawn = grid.loads.power_pu + grid.loads.impedance_pu * np.abs(voltages) ** 2
    power = voltages * np.conj(voltages @ matrix.T) + drawn
    return np.abs(power[..., grid.load_rows]).max()


def matrix_without(grid, *branch_ids):
    matrix = grid.admittance.toarray()
    for branch in (b for b in grid.branches if b.id in branch_ids):
        ends = [grid.bus_rows[branch.from_bus], grid.bus_rows[branch.to_bus]]
        matrix[np.ix_(ends, ends)] -= np.reshape(branch.admittance_pu, (2, 2))
    return matrix

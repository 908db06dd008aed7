"""A grid of real machines, and models of it, that the engines' tests share."""

from dataclasses import replace
from functools import cache

import numpy as np

from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.exciters.dc_exciter import DcExciter
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter
from voltfold.grid_cases.devices.governors.generic_governor import GenericGovernor
from voltfold.grid_cases.devices.learned.correction import OUTPUTS, SIGNALS, Correction
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.devices.stabilisers.generic_stabiliser import GenericStabiliser
from voltfold.grid_cases.devices.unit import Plant, PlantUnit, Unit
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.scenarios.events import Fault, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.snapshots.steady import steady_state
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.weights import weights_of

STEAM = RoundRotorMachine(
    saturation_gain=1.0,
    exciter=StaticExciter(avr_gain=100),
    governor=GenericGovernor(),
    stabiliser=GenericStabiliser(),
)
OLD = RoundRotorMachine(inertia_s=3.5, r_pu=0.003, exciter=DcExciter(saturation_gain=0.1))
PLANT = Plant(
    units={
        "1": PlantUnit(device=STEAM, rating_share=2, power_share=3),
        "2": PlantUnit(device=ClassicalMachine(inertia_s=4), power_share=1),
    }
)


@cache
def _with_a_slack():
    lines = [(1, 4), (2, 5), (3, 6), (4, 5), (5, 6), (6, 4)]
    return series_grid(
        "machines",
        range(1, 7),
        [(a, b, 0.01, 0.08 + 0.02 * k) for k, (a, b) in enumerate(lines)],
        {2: 0.1 + 0.02j, 4: 0.6 + 0.2j, 5: 0.5 + 0.1j, 6: 0.4 + 0.1j},
        {2: (0.6, PLANT), 3: (0.4, OLD)},
        slack=1,
        report=(),
    )


@cache
def machines():
    """A steam unit at bus 1, a plant of two at bus 2, and a unit with a DC exciter at bus 3."""
    grid = solve_power_flow(_with_a_slack(), np.array([0.6, 0.4]))
    sources = [Source("1", 1.5, STEAM), Source("2", 1.2, PLANT), Source("3", 0.8, OLD)]
    return replace(grid, slacks=(), sources=tuple(sources))


@cache
def other_dispatch():
    voltages = solve_power_flow(_with_a_slack(), np.array([0.4, 0.6])).operating_point
    return steady_state(machines(), voltages, None)


def redispatched(*events, **fields):
    """A scenario whose operating point has 20 MW moved from bus 2 to bus 3."""
    return Scenario(events=events, snapshot=other_dispatch(), **fields)


def bolted_fault(at_s, clear_s):
    return Fault(at_s=at_s, clear_s=clear_s, bus="5"), TripBranch(at_s=clear_s, branch="4")


def model_of(grid, devices, correction=None):
    """A bus-local model with one of these devices at each source."""
    pairs = zip(grid.sources, devices, strict=True)
    units = [Unit(source.bus, source.rating_pu, device, correction) for source, device in pairs]
    return Surrogate(grid, "bus-local", weights_of(grid.assemble(units)))


@cache
def corrected():
    """A model of `machines` with a random correction of one filter and two neurons."""
    rng = np.random.default_rng(0)
    correction = Correction(
        filter_weights=rng.normal(size=(1, SIGNALS + 1)).tolist(),
        filter_lags_s=[0.3],
        hidden_weights=rng.normal(size=(2, SIGNALS + 1)).tolist(),
        biases=[0.5, -1.0],
        output_weights=rng.normal(0, 0.01, size=(OUTPUTS, SIGNALS + 3)).tolist(),
    )
    return model_of(machines(), [STEAM, STEAM, OLD], correction)

"""Grids of synchronous machines, and models that are a grid's stated units and need no training."""

from dataclasses import replace
from functools import cache

import numpy as np

from small_grids import PRETRAINED, simulated
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.regca1 import Regca1
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.scenarios.events import Fault, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.quantities import unit_outputs
from voltfold.models.grid.surrogate.card import Calibration
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.surrogate.weights import weights_of
from voltfold.models.model_file import read_card

CONTROLLED = RoundRotorMachine(
    inertia_s=4,
    damping_pu=2,
    exciter={"type": "static_exciter"},
    governor={"type": "generic_governor"},
    stabiliser={"type": "generic_stabiliser"},
)
SOLAR = Regca1(
    low_voltage_logic=1, electrical_control={"type": "reecb1"}, plant_control={"type": "repca1"}
)
CLEARED_FAULT = Fault(at_s=0.1, clear_s=0.2, bus="16"), TripBranch(at_s=0.2, branch="4")
HARD_FAULT = Fault(at_s=0.1, clear_s=0.3, bus="2"), TripBranch(at_s=0.3, branch="4")
CALIBRATION = Calibration(mild_error=0.006, least_error=0.002, spread_factor=2, runs=30)


def with_impedance_loads(grid):
    """The same operating point."""
    drawn = grid.loads.consumption_pu(np.abs(grid.operating_point))
    impedance = drawn / np.abs(grid.operating_point) ** 2
    loads = replace(grid.loads, power_pu=0 * drawn, current_pu=0 * drawn, impedance_pu=impedance)
    return replace(grid, loads=loads)


@cache
def three_machines():
    """At buses 1 to 3, around the loads at 16 and 17. Branches 4 and 5 both join those two."""
    lines = [(1, 16, 0.08), (2, 16, 0.1), (3, 17, 0.1), (16, 17, 0.3), (16, 17, 0.35)]
    plain = RoundRotorMachine(inertia_s=6, damping_pu=2, exciter={"type": "dc_exciter"})
    grid = series_grid(
        "three-machines",
        [1, 2, 3, 16, 17],
        [(start, end, x / 10, x) for start, end, x in lines],
        {16: 0.9 + 0.2j, 17: 1.1 + 0.2j},
        {2: (0.7, CONTROLLED), 3: (0.6, plain)},
        slack=1,
        report=(),
    )
    sources = Source("1", 2.0, ClassicalMachine()), *grid.sources
    return with_impedance_loads(replace(grid, slacks=(), sources=sources, frequency_hz=60.0))


def with_device(grid, bus, device):
    sources = (replace(s, device=device) if s.bus == bus else s for s in grid.sources)
    return replace(grid, sources=tuple(sources))


@cache
def with_solar():
    """A solar plant in place of the machine at bus 3, which hangs on branch 3."""
    return with_device(three_machines(), "3", SOLAR)


def unit_curves(grid, events=(), t_end_s=2.0, dt_s=0.01, **scenario):
    """From the simulator: `time_s`, `voltages`, and the units' outputs as (time, unit)."""
    rollouts = simulated(
        grid, [Scenario(events=tuple(events), **scenario)], t_end_s, dt_s, unit_outputs=True
    )
    assert rollouts.outcomes[0].status == "ok"
    outputs = unit_outputs(rollouts) | {"voltages": rollouts.voltages}
    return {name: values[0] for name, values in outputs.items()} | {"time_s": rollouts.time_s}


def stated_model(grid, *, spread=0.0, units=None):
    """With a `spread`, its ensemble's two fits have inertias that are off by that share."""
    units, ensemble = units or grid.units, None
    if spread:
        ensemble = np.tile(units.parameters, (2, 1))
        for unit in range(len(units.units)):
            off = (-1) ** unit * np.array([[spread], [-spread]])
            ensemble[:, units.parameter_place(unit, "inertia_s")] *= 1 + off
    limits = np.tile([-50.0, 50.0], (units.signal_count, 1))
    envelope = Envelope(limits, limits, 10.0, CALIBRATION)
    return Surrogate(grid, "bus-local", weights_of(units, ensemble), envelope)


def stated_card(grid):
    card, units = read_card(PRETRAINED / "ieee14-droop"), grid.units
    return card.model_copy(
        update={
            "grid": grid.name,
            "grid_digest": grid_digest(grid),
            "dynamics_assumed": grid.dynamics_assumed,
            "validation": card.validation.model_copy(update={"calibration": CALIBRATION}),
            "source_kinds": {
                unit.bus: ", ".join(model.type.replace("_", " ") for model in unit.models.values())
                for unit in units.units
            },
            "source_parameters": {
                unit.bus: dict(zip(equations.parameters, unit.parameters.tolist(), strict=True))
                for unit, equations in zip(units.units, units.equations, strict=True)
            },
        }
    )

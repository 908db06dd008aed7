"""Flattens a grid into the records that the kernels read."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.devices import MEASURED_SIGNALS, VOLTAGE_RATES
from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.records import Fixed
from voltfold.models.grid.engine import Batch
from voltfold.models.grid.traces import residual_floor_pu


def pack_grid(
    grid: Grid, layout: Layout, impedance_pu: Complexes, states: int, batch: Batch
) -> Fixed:
    sources, loads = len(grid.sources), grid.loads
    rest_voltage, emf = grid.operating_point[layout.row], grid.emf_pu(impedance_pu)
    rest_state = np.zeros((sources, states))
    rest_state[:, 0], rest_state[:, 1] = emf.real, emf.imag
    source_at = np.full(grid.size, -1)
    source_at[grid.source_rows] = np.arange(sources)
    held = impedance_pu == 0
    return Fixed(
        rest_voltage=rest_voltage,
        rest_per_vm=1 / np.maximum(np.abs(rest_voltage), loads.break_pu),
        load_break_pu=float(loads.break_pu),
        has_current_loads=bool(loads.current_pu.any()),
        mismatch_pu=2e-11 * max(1.0, float(np.abs(loads.power_pu).max()) / 50),
        rounding_pu=residual_floor_pu(grid),
        power_scale=float(grid.ratings_pu.min(initial=1.0)),
        states_per_source=states,
        source_at=source_at[layout.row],
        source_position=layout.position[grid.source_rows],
        source_admittance=~held / np.where(held, 1, impedance_pu),
        per_rating=1 / grid.ratings_pu,
        rest_power=grid.source_power_pu / grid.ratings_pu,
        rest_vm=np.abs(grid.operating_point[grid.source_rows]),
        rest_emf=np.abs(emf),
        rest_state=rest_state.ravel(),
        signal_limits=batch.limits_or_none(sources, MEASURED_SIGNALS + states - VOLTAGE_RATES),
    )

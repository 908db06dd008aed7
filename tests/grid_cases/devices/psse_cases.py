"""The small cases on which PSS/E's own traces were made, and our error against those."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stated_machines import unit_curves, with_impedance_loads
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.scenarios.events import TripBranch

TRACES = Path(__file__).resolve().parents[4] / "shared" / "psse" / "traces"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason="../shared/psse is not there")
TRIP_S = 1.0

GENROU = {
    "td_transient_s": 8.0,
    "td_subtransient_s": 0.03,
    "tq_transient_s": 0.4,
    "tq_subtransient_s": 0.05,
    "inertia_s": 6.175,
    "damping_pu": 0.05,
    "xd_pu": 1.8,
    "xq_pu": 1.7,
    "xd_transient_pu": 0.3,
    "xq_transient_pu": 0.55,
    "x_subtransient_pu": 0.25,
    "x_leakage_pu": 0.2,
}
SEXS = {
    "type": "static_exciter",
    "transducer_s": 0,
    "lead_s": 2.0,
    "lag_s": 5.0,
    "avr_gain": 20.0,
    "amplifier_s": 1.0,
    "output_min_pu": -50.0,
    "output_max_pu": 50.0,
}


def saturation(at_1_0, at_1_2):
    """The quadratic through PSS/E's S(1.0) and S(1.2)."""
    ratio = np.sqrt(1.2 * at_1_2 / at_1_0)
    knee = (ratio - 1.2) / (ratio - 1)
    return {"saturation_knee_pu": knee, "saturation_gain": at_1_0 / (1 - knee) ** 2}


def three_buses(**beside_genrou):
    """An infinite bus, the machine and a load. Branch 1 joins the first two."""
    lines = [(101, 102, 0.01, 0.12), (101, 103, 0.01, 0.12), (102, 103, 0.01, 0.12)]
    sources = {102: (1.0, RoundRotorMachine(**GENROU, **beside_genrou))}
    grid = series_grid("psse", [101, 102, 103], lines, {103: 2.5 + 0.3j}, sources, 101, ())
    grid = replace(grid, frequency_hz=60.0, operating_point=np.array([1.05, 1.02, 1], complex))
    return with_impedance_loads(solve_power_flow(grid, np.array([1.0])))


def errors_against(case, grid):
    """By column: the largest difference once branch 1 trips, as a share of the trace's range."""
    trace = np.genfromtxt(TRACES / case / "trace.csv", delimiter=",", names=True)
    trace = trace[np.abs(trace["time_s"] - TRIP_S) > 1e-3]  # there only the network has moved
    ours = unit_curves(grid, [TripBranch(at_s=TRIP_S, branch="1")], trace["time_s"][-1], 0.005)
    errors = {}
    for column in trace.dtype.names[1:]:
        name, _, bus = column.rpartition("_")
        curve = (
            abs(ours["voltages"][:, grid.bus_rows[bus]]) if name == "vm_pu" else ours[name][:, 0]
        )
        difference = np.interp(trace["time_s"], ours["time_s"], curve) - trace[column]
        errors[column] = np.abs(difference).max() / np.ptp(trace[column])
    return errors

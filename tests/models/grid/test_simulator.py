"""The physical simulator against outside figures, and against equations written out again here."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

from small_grids import load_mismatch_pu, matrix_without, ring, simulated
from voltfold.grid_cases.analysis.manifold import ambient_forcing
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out

# By grid and bus: the voltage at 0, 1 and 10 s.
REFERENCES = {
    "ieee14": {
        "1": [1.06537477 + 0.18481268j, 1.05917288 + 0.17795679j, 1.02388204 + 0.13828704j],
        "3": [0.80285078 - 0.18023846j, 0.80971419 - 0.17917901j, 0.86377814 - 0.17043541j],
        "8": [0.92761716 - 0.03402869j, 0.93009227 - 0.03515798j, 0.94878074 - 0.04513476j],
        "14": [0.96338665 - 0.20741839j, 0.96059369 - 0.20704282j, 0.94304466 - 0.20424504j],
    },
    "ieee14-droop": {
        "1": [1.06537477 + 0.18481268j, 1.01453636 + 0.04406877j, 0.99490053 + 0.10042947j],
        "14": [0.96338665 - 0.20741839j, 0.93635545 - 0.20642267j, 0.92132526 - 0.20991197j],
    },
    "rts96": {
        "101": [1.01609531 - 0.18924503j, 0.96152743 - 0.18733277j, 0.96640087 - 0.21526070j],
        "306": [0.88675980 - 0.29211654j, 0.88173984 - 0.28589740j, 0.88053499 - 0.24551886j],
    },
}
# The operating point that the paper's authors released, with two arguments swapped at bus 8.
RELEASED = np.array(
    [
        0.9862314332 + 0.1022151744j,
        1,
        0.9650000149 - 0.1531689160j,
        0.8885264133 - 0.0744488079j,
        0.9144234351 - 0.0600530385j,
        0.9152402643 - 0.2236007589j,
        0.6601087941 - 0.1044093410j,
        0.3798331435 - 0.0600777742j,
        0.7149860831 - 0.1478565786j,
        0.7391853236 - 0.1641390784j,
        0.8209356677 - 0.1933652729j,
        0.8797108436 - 0.2334235977j,
        0.8614299663 - 0.2243829314j,
        0.7497368896 - 0.1981795897j,
    ]
)


def reference_start(grid):
    return ambient_forcing(grid, 0.75 * np.exp(1j * np.arange(1, grid.size + 1))[None])[0]


@pytest.mark.parametrize("name", REFERENCES)
def test_reference_trajectories(name):
    grid = BUILTIN_GRIDS[name]()
    voltages = simulated(grid, [Scenario(reference_start(grid))], 10, 1).voltages[0, [0, 1, 10]]
    for bus, expected in REFERENCES[name].items():
        assert voltages[:, grid.bus_rows[bus]] == pytest.approx(expected, abs=1e-7)


def test_the_released_operating_point_is_at_rest_under_the_released_set_points():
    grid = BUILTIN_GRIDS["ieee14"]()
    released = replace(grid, loads=replace(grid.loads, break_pu=0))
    # Set points are a grid's operating point, so plant the swapped ones there.
    set_points = grid.operating_point.copy()
    set_points[7] *= 0.1548724573182038
    released = replace(released, operating_point=set_points)
    released.__dict__["source_power_pu"] = grid.source_power_pu * [1, 1, 1, 0]

    voltages = simulated(released, [Scenario(RELEASED)], 1, 1).voltages[0]
    assert load_mismatch_pu(grid, grid.admittance.toarray(), RELEASED) < 1e-6
    assert np.abs(voltages - RELEASED).max() < 1e-6
    assert (
        np.abs(simulated(grid, [Scenario(RELEASED)], 1, 1).voltages[0, 1] - RELEASED).max() > 1e-3
    )


def test_the_error_falls_with_the_fifth_power_of_the_step():
    grid = BUILTIN_GRIDS["rts96"]()
    scenarios, time_s = [Scenario(reference_start(grid))], sample_times(3, 1)
    coarse, fine, exact = (
        roll_out(CompiledEngine.simulator(grid, tolerance), scenarios, time_s)
        for tolerance in (1e-4, 1e-6, 1e-9)
    )
    errors = [np.abs(r.voltages - exact.voltages).max() for r in (coarse, fine)]
    order = np.log(errors[0] / errors[1]) / np.log(fine.traces.steps[0] / coarse.traces.steps[0])
    assert 4.5 < order < 6.5  # the pair's fifth-order term is so small that the next one shows
    assert errors[0] < 1e-4


def test_small_disturbances_follow_the_linearised_grid():
    grid = BUILTIN_GRIDS["ieee14-droop"]()
    start = grid.operating_point + 1e-4 * (reference_start(grid) - grid.operating_point)
    rollouts = simulated(grid, [Scenario(start)])
    linear = linearise_devices(grid).rollout(rollouts.start, rollouts.time_s)
    assert np.abs(linear - rollouts.voltages).max() < 1e-8


def scipy_rollout(grid, periods, time_s):
    """`ring` by SciPy. A period is (end, matrix, extra load, set-point shift, online)."""
    rows, rest, loads = grid.source_rows, grid.operating_point, grid.loads
    z = 1j * np.array([0.3 / 1.5, 0.15, 0.25])

    def load_at(v):
        return loads.power_pu + loads.current_pu * abs(v) + loads.impedance_pu * abs(v) ** 2

    rest_power = (rest * np.conj(grid.admittance @ rest) + load_at(rest))[rows]
    rest_emf = rest[rows] + z * np.conj(rest_power / rest[rows])

    def solve(state, matrix, extra, online):
        emf = state[:3] * np.exp(1j * state[3:6])

        def mismatch(parts):
            v = parts.view(complex)
            current = matrix @ v + np.conj((load_at(v) + extra) / v)
            current[rows] -= online * (emf - v[rows]) / z
            return current.view(float)

        guess = rest * emf[0] / rest_emf[0]
        v = fsolve(mismatch, guess.view(float), xtol=1e-11).view(complex)
        return v, v[rows] * np.conj((emf - v[rows]) / z)

    def rates(_, state, matrix, extra, shift, online):
        change, w = solve(state, matrix, extra, online)[1] - rest_power - shift, state[6:]
        magnitude = [0, abs(rest_emf[1]) - state[1] - 0.05 * change[1].imag, 0]
        speed = [
            (-100 * np.pi * change[0].real / 1.5 - 15 * w[0]) / 12,
            (-w[1] - 15 * change[1].real) / 0.5,
            (-100 * np.pi * change[2].real - 10 * w[2]) / 8,
        ]
        return np.r_[magnitude, w, speed] * np.tile(online, 3)

    state, start_s, voltages = np.r_[abs(rest_emf), np.angle(rest_emf), 0, 0, 0], 0, []
    for end_s, matrix, extra, shift, online in periods:
        arguments = {"args": (matrix, extra, shift, online), "rtol": 1e-9, "atol": 1e-10}
        path = solve_ivp(rates, (start_s, end_s), state, dense_output=True, **arguments).sol
        inside = time_s[(time_s >= start_s) & (time_s < end_s)]
        voltages += [solve(path(t), matrix, extra, online)[0] for t in inside]
        state, start_s = path(end_s), end_s
    return np.array(voltages)


def test_a_sequence_of_every_event_matches_scipy():
    grid = ring()
    events = (
        Fault(at_s=0.13, clear_s=0.27, bus="4", r_pu=0.2, x_pu=0.8),
        TripBranch(at_s=0.27, branch="6"),
        LoadStep(at_s=0.5, bus="2", dp_mw=12, dq_mvar=-5),
        CloseBranch(at_s=0.66, branch="8"),
        SetpointStep(at_s=0.81, bus="1", dp_mw=20),
        TripSource(at_s=1.05, bus="3"),
    )
    intact, opened = grid.admittance.toarray(), matrix_without(grid, "6")
    faulted, closed = intact + np.diag([0, 0, 0, 1 / (0.2 + 0.8j), 0, 0]), opened.copy()
    closed[np.ix_([0, 4], [0, 4])] += np.array([[1, -1], [-1, 1]]) / (0.03 + 0.2j)
    step, shift, on = np.eye(6)[1] * (0.12 - 0.05j), np.array([0.2, 0, 0]), np.ones(3)
    periods = [
        (0.13, intact, 0, 0, on),
        (0.27, faulted, 0, 0, on),
        (0.5, opened, 0, 0, on),
        (0.66, opened, step, 0, on),
        (0.81, closed, step, 0, on),
        (1.05, closed, step, shift, on),
        (1.51, closed, step, shift, np.array([1, 1, 0])),
    ]
    ours = simulated(grid, [Scenario(events=events)], 1.5)
    assert np.abs(ours.voltages[0] - scipy_rollout(grid, periods, ours.time_s)).max() < 1e-7

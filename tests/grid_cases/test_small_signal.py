"""The sparse methods for large grids, against all eigenvalues and the matrix exponential."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

from large_grids import mesh
from voltfold.grid_cases.analysis import small_signal, unstable_modes
from voltfold.grid_cases.analysis.small_signal import NEUTRAL_PER_S, linearise, linearise_devices
from voltfold.grid_cases.analysis.unstable_modes import growing_mode
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.inverters.virtual_oscillator import VirtualOscillator
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.elements import Source

DROOP_SLOPES = np.array([[0, -0.05, 0, -1, 0], [0, 0, 0, 0, 1], [-30, 0, 0, 0, -2]])


def with_devices(grid, devices):
    sources = (replace(s, device=devices.get(k, s.device)) for k, s in enumerate(grid.sources))
    return replace(grid, sources=tuple(sources))


def mixed_grid(rng):
    """All kinds of device, stiff ones too; half the time with no infinite bus."""
    grid = mesh(160)
    if rng.random() < 0.5:
        grid = replace(grid, slacks=(), sources=(Source("0", 1.0, Droop()), *grid.sources))
    kinds = (
        lambda: Droop(k_p=rng.uniform(3, 30), tau_p_s=10 ** rng.uniform(-3, 0)),
        lambda: ClassicalMachine(inertia_s=rng.uniform(2, 8), damping_pu=rng.uniform(2, 20)),
        lambda: VirtualOscillator(eta=0.5, x_pu=0.1),
    )
    return with_devices(grid, {k: kinds[rng.integers(3)]() for k in range(len(grid.sources))})


@pytest.mark.parametrize("seed", range(16))
def test_the_search_agrees_with_all_eigenvalues(seed):
    rng = np.random.default_rng(seed)
    grid = mixed_grid(rng)
    units = list(grid.units.units)
    for k in rng.choice(len(units), seed % 4):
        slopes = np.c_[DROOP_SLOPES + rng.normal(0, 3, (3, 5)), np.zeros(3)]
        spoilt = NeuralDroop(x_pu=0.15, output_weights=slopes.tolist())
        units[k] = replace(units[k], generator=spoilt)
    linear = linearise(grid, grid.assemble(units))
    values, mode = linalg.eigvals(linear.rates), growing_mode(linear.system, NEUTRAL_PER_S)
    assert (mode is None) == (values.real.max() < NEUTRAL_PER_S)
    if mode is not None:
        assert np.abs(values - mode.value).min() < 1e-6
        assert mode.value.real >= values.real.max() / 2


@pytest.mark.parametrize("growth_per_s", [-1e-4, 1e-4])
@pytest.mark.parametrize("seed", range(3))
def test_a_swing_is_told_on_either_side_of_neutral(seed, growth_per_s):
    grid = mixed_grid(np.random.default_rng(seed))
    linear = linearise_devices(with_devices(grid, {9: ClassicalMachine(damping_pu=-40)}))
    values = linalg.eigvals(linear.rates)
    worst = values[values.real.argmax()]
    assert abs(worst.imag) > 1
    assert (growing_mode(linear.system, worst.real - growth_per_s) is None) == (growth_per_s < 0)


def test_a_large_grid_names_the_same_mode_and_sources(monkeypatch):
    linear = linearise_devices(with_devices(mesh(160), {20: ClassicalMachine(damping_pu=-30)}))
    dense = linear.instability()
    monkeypatch.setattr(small_signal, "FEW_STATES", 0)
    assert "bus 85" in dense
    assert linear.instability() == dense
    fastest = np.abs(linalg.eigvals(linear.rates)).max()
    assert linear.fastest_per_s() == pytest.approx(fastest, rel=1e-3)


def test_a_grid_without_damping_is_never_passed_unchecked(monkeypatch):
    linear = linearise_devices(mesh(240, ClassicalMachine(damping_pu=0)))
    monkeypatch.setattr(small_signal, "FEW_STATES", 0)
    monkeypatch.setattr(unstable_modes, "MOST_POLES", 5)
    assert linear.instability() is None
    monkeypatch.setattr(small_signal, "MOST_DENSE_STATES", 0)
    assert "next to no damping" in linear.instability()


@pytest.mark.parametrize("step_s", [0.01, 1.0])
@pytest.mark.parametrize("most_dense", [0, 1000])
def test_the_linear_rollout_is_the_matrix_exponential(monkeypatch, most_dense, step_s):
    monkeypatch.setattr(small_signal, "MOST_EXPM_STATES", most_dense)
    rng = np.random.default_rng(0)
    grid = mixed_grid(rng)
    linear = linearise_devices(grid)
    states = np.zeros((linear.system.states, 3))
    of_emfs = np.concatenate(
        [
            places
            for group in grid.units.groups
            for name, places in zip(group.equations.states, group.states, strict=True)
            if name.rpartition(".")[2] in ("angle_rad", "emf", "emf_re", "emf_im")
        ]
    )
    states[np.sort(of_emfs)] = rng.normal(0, 0.01, (2 * len(grid.sources), 3))
    time_s = step_s * np.arange(4)
    exact = [linear.voltages(linalg.expm(linear.rates * t) @ states).T for t in time_s]
    exact = grid.operating_point + np.stack(exact, axis=1)
    assert np.abs(linear.rollout(exact[:, 0], time_s) - exact).max() < 1e-8


def test_the_sparse_operator_and_its_transpose_are_the_matrix_of_rates():
    linear = linearise_devices(mixed_grid(np.random.default_rng(0)))
    operator, identity = linear.system.operator(), np.eye(linear.system.states)
    np.testing.assert_allclose(operator.T @ identity, linear.rates.T, atol=1e-9)

"""A baseline that is wrong, or needlessly slow, would flatter Voltfold without anybody noticing."""

from importlib.util import find_spec

import numpy as np
import pytest
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed.andes_process import resampled
from benchmarks.speed.harness.cache import Entry
from benchmarks.speed.harness.setup import GRIDS, TIME_S
from benchmarks.speed.peak import fma_chains, operations_for
from benchmarks.speed.reference_runs import draw_runs

from skipping import skip_unless_in_ci
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.program import Instruction, Program
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.training.simulated import simulate


@pytest.fixture
def ida():
    if not find_spec("sksundae"):
        skip_unless_in_ci("needs scikit-sundae: make bench-install")
    from benchmarks.speed import ida

    return ida


@pytest.mark.parametrize("name", GRIDS)
def test_the_sparse_jacobian_is_the_residuals_derivative(ida, name):
    """IDA would converge with a wrong one too, only more slowly."""
    residual, (jacobian, pattern) = ida.compiled_residual(name), ida.compiled_jacobian(name)
    size, cj, step = pattern.shape[0], 7.0, 1e-6
    y, rates = np.random.default_rng(0).normal([[0.7], [0.0]], 0.1, (2, size))
    differences = np.empty((2, size, size))
    for side, sign in enumerate((1, -1)):
        for move, out in zip(sign * step * np.eye(size), differences[side], strict=True):
            residual(0.0, y + move, rates + cj * move, out)
    exact = pattern.astype(float)
    jacobian(0.0, y, rates, np.zeros(size), cj, exact.data)
    np.testing.assert_allclose(
        exact.toarray(), (differences[0] - differences[1]).T / (2 * step), atol=1e-6
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", GRIDS)
def test_ida_solves_the_same_equations_as_the_simulator(ida, name, sparse):
    grid = BUILTIN_GRIDS[name]()
    starts = Sampler(grid, 1).starts(2)
    ours = simulate(grid, list(map(Scenario, starts)), TIME_S)
    np.testing.assert_allclose(
        ida.solve(name, TIME_S, starts, 1e-9, sparse=sparse), ours, atol=1e-6
    )


def test_resampling_does_not_smear_a_jump():
    def signal(time_s):
        return np.sin(3 * time_s) + (time_s > 0.21)

    steps_s = np.r_[np.arange(1, 7) / 30, 0.2099, 0.21, 0.2101 + np.arange(25) / 30]
    time_s = np.arange(51) * 0.02
    samples = resampled(steps_s, signal(steps_s), [0.21], time_s)
    np.testing.assert_allclose(samples, signal(time_s), atol=1e-4)


def test_each_test_run_of_the_machines_trips_a_branch_that_training_does_not(tmp_path):
    runs = draw_runs(BUILTIN_GRIDS["ieee39-machines"]())
    (tmp_path / "runs.npz").touch()
    recorded = RecordedSet(tmp_path, None, None, np.zeros(len(runs)), runs, np.arange(len(runs)))
    seen, test = ({run[-1]["branch"] for run in each.events} for each in recorded.split())
    assert (len(seen), len(test), seen & test) == (26, 9, set())  # 11 of the 46 are bridges


def test_the_peak_kernel_does_every_operation_that_it_is_credited_with():
    width, chains, rounds = 4, 12, 10
    expected = np.arange(chains, dtype=float)
    for _ in range(rounds):
        expected = expected * 0.5 + 1
    assert fma_chains(width, chains)(rounds, 0.5) == width * expected.sum()


def test_the_engine_is_credited_only_with_the_operations_that_the_rates_need():
    inputs = Instruction("input", (1, 3)), Instruction("literal", (2.0,))
    product, signal = Instruction("multiply", (0, 1)), Instruction("tanh", (2,))
    program = Program((*inputs, product, signal, Instruction("add", (2, 2))), (4, 3))
    assert [operations_for(program, results) for results in ([0], [4], [4, 3])] == [0, 2, 3]


def test_the_cache_keeps_nothing_half_made_and_nothing_under_another_key(tmp_path):
    def interrupted(folder):
        (folder / "weights").touch()
        raise InterruptedError

    entry = Entry.of(tmp_path, "model", [b"code"])
    with pytest.raises(InterruptedError):
        entry.make(interrupted)
    assert not entry.exists
    entry.make(lambda folder: (folder / "weights").touch())
    assert Entry.of(tmp_path, "model", [b"code"]).exists
    assert not Entry.of(tmp_path, "model", [b"other code"]).exists

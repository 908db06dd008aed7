"""The fused kernel in the CUDA simulator, against the same source on the CPU's vector lanes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.sparse import coo_array

from cuda_simulator import Simulated
from small_grids import ring, shipped
from voltfold.grid_cases.events import Fault, LoadStep, SetpointStep, TripBranch, TripSource
from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.models.grid.compiled.engine import CompiledEngine
from voltfold.models.grid.rollouts import roll_out

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="the cuda extra is missing")
TIME_S = sample_times(0.06, 0.02)


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
            pool.submit(int).result()
        yield pool


def happening(*events):
    return Scenario(events=events)


def assert_alike(ours, cpu):
    """Far closer than the steps' tolerance: both take the same steps."""
    assert ours.outcomes == cpu.outcomes
    for name, values in ours.traces._asdict().items():
        expected = getattr(cpu.traces, name)
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-8, err_msg=name)
    assert ours.traces.max_residual_pu.max() < 1e-10


def checked(process, model, scenarios, time_s=TIME_S):
    ours, cpu = (
        model.plan(scenarios, time_s, engine, True).run()
        for engine in (Simulated(process, model.engine()), model.engine())
    )
    assert_alike(ours, cpu)
    return ours


def test_starts_events_and_a_fault_come_out_as_on_the_cpu(process):
    model = shipped("ieee14-droop")
    scenarios = [
        Scenario(Sampler(model.grid, 5).starts(1, size=3)[0]),
        happening(Fault(at_s=0.01, clear_s=0.04, bus="4"), TripBranch(at_s=0.04, branch="7")),
        happening(TripSource(at_s=0.02, bus="3"), SetpointStep(at_s=0.03, bus="1", dp_mw=-30)),
    ]
    traces = checked(process, model, scenarios).traces
    assert traces.load_break_at_s[1] == 0.01
    assert np.isnan(traces.sources[2, -1]).any()


def test_newton_finds_what_the_fixed_point_would_have(process):
    model, time_s = shipped("ieee14-droop"), np.zeros(1)
    scenarios = [happening(LoadStep(at_s=0, bus="9", dp_mw=dp_mw)) for dp_mw in (30, 150)]
    engines = Simulated(process, model.engine(), max_passes=1), model.engine()
    assert_alike(*(model.plan(scenarios, time_s, engine, True).run() for engine in engines))


def test_a_load_near_the_nose_is_solved_and_each_stop_is_reported(process):
    """315 MW is 99% of the largest step that bus 9 can take."""
    model = shipped("ieee14-droop")
    model = replace(model, grid=replace(model.grid, loads=replace(model.grid.loads, break_pu=0)))
    scenarios = [
        happening(LoadStep(at_s=0.06, bus="9", dp_mw=315)),
        happening(LoadStep(at_s=0.04, bus="9", dp_mw=900)),
        happening(TripBranch(at_s=0.02, branch="14")),
    ]
    outcomes = checked(process, model, scenarios).outcomes
    assert [outcome.status for outcome in outcomes] == ["ok", "no_solution", "islanded"]


def test_each_thread_has_its_own_parameters(process):
    model = shipped("ieee14-fleet")
    step = (LoadStep(at_s=0, bus="9", dp_mw=20),)
    scenarios = [Scenario(events=step, parameters={"1": {"k_p": k_p}}) for k_p in (4.0, 6.0)]
    first, second = checked(process, model, scenarios, sample_times(0.04, 0.02)).voltages
    assert np.abs(first - second).max() > 1e-5


def test_samples_past_the_first_window_and_sources_behind_impedances(process):
    host, time_s = CompiledEngine.simulator(ring(), 1e-3), sample_times(0.07, 0.002)
    scenarios = [happening(LoadStep(at_s=0.011, bus="2", dq_mvar=10))]
    assert_alike(*(roll_out(e, scenarios, time_s) for e in (Simulated(process, host), host)))


def test_a_result_is_the_same_to_the_last_bit_in_any_chunk_and_company(process):
    grid, host = ring(), CompiledEngine.simulator(ring(), 1e-3)
    linked = grid.admittance.toarray()
    linked[np.ix_([0, 5], [0, 5])] += np.array([[1, -1], [-1, 1]]) / 0.5j
    scenarios = [
        *map(Scenario, Sampler(grid, 0).starts(3)),
        Scenario(admittance=coo_array(linked)),  # needs a layout, and so a launch, of its own
        happening(TripSource(at_s=0.01, bus="2")),
        happening(Fault(at_s=0, clear_s=0.01, bus="4")),
    ]
    time_s = sample_times(0.02, 0.02)
    whole = roll_out(Simulated(process, host), scenarios, time_s)
    assert_alike(whole, roll_out(host, scenarios, time_s))
    # Room for one warp's workspace only, so that a chunk takes several launches.
    cramped = Simulated(process, host, budget_bytes=10_000, largest_chunk=4)
    order = [5, 2, 0, 3, 4, 1, 2, 5, 3]
    pieces = roll_out(cramped, [scenarios[k] for k in order], time_s)
    for values, expected in zip(pieces.traces, whole.traces, strict=True):
        np.testing.assert_array_equal(values, expected[order])

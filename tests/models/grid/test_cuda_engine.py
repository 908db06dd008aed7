"""The fused kernel, on a GPU and in the CUDA simulator, against the same source on the CPU."""

from concurrent.futures import CancelledError
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from threading import Event, Timer

import numpy as np
import pytest
from scipy.sparse import coo_array

from cuda_simulator import Simulated, simulators_process
from gpus import GPU, needs_cuda_extra, needs_gpu
from machine_grids import bolted_fault, corrected, machines, redispatched
from small_grids import islanding, ring, shipped
from stated_machines import with_solar
from voltfold.grid_cases.scenarios.events import (
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cuda import engine as cuda_engine
from voltfold.models.grid.simulation.rollouts import plan_rollouts, roll_out
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.threads import ABANDONED

pytestmark = needs_cuda_extra
TIME_S = sample_times(0.06, 0.02)


@pytest.fixture(scope="module")
def process():
    with simulators_process() as pool:
        yield pool


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=needs_gpu)])
def twin(request, process, monkeypatch):
    """Makes the cuda engine that does what a compiled one does."""

    def on_gpu(host, budget_bytes=None, largest_chunk=cuda_engine.LARGEST_CHUNK):
        engine = cuda_engine.CudaEngine.on(host, GPU)
        monkeypatch.setattr(cuda_engine, "LARGEST_CHUNK", largest_chunk)
        if budget_bytes:
            monkeypatch.setattr(engine.device, "budget_bytes", budget_bytes)
        return engine

    return on_gpu if request.param == "gpu" else partial(Simulated, process)


def happening(*events):
    return Scenario(events=events)


def assert_alike(ours, cpu):
    """Far closer than the steps' tolerance: both take the same steps."""
    assert ours.outcomes == cpu.outcomes
    for name, values in ours.traces._asdict().items():
        expected = getattr(cpu.traces, name)
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-8, err_msg=name)
    assert ours.traces.max_residual_pu.max() < 1e-10


def checked(twin, model, scenarios, time_s=TIME_S):
    ours, cpu = (
        model.plan(scenarios, time_s, engine, True).run()
        for engine in (twin(model.engine()), model.engine())
    )
    assert_alike(ours, cpu)
    return ours


def test_starts_events_and_a_fault_come_out_as_on_the_cpu(twin):
    model = shipped("ieee14-droop")
    scenarios = [
        Scenario(Sampler(model.grid, 5).starts(1, size=3)[0]),
        happening(Fault(at_s=0.01, clear_s=0.04, bus="4"), TripBranch(at_s=0.04, branch="7")),
        happening(TripSource(at_s=0.02, bus="3"), SetpointStep(at_s=0.03, bus="1", dp_mw=-30)),
    ]
    traces = checked(twin, model, scenarios).traces
    assert traces.load_break_at_s[1] == 0.01
    assert np.isnan(traces.units[2, -1]).any()


def test_a_grid_following_inverter_jumps_with_its_voltage_as_on_the_cpu(twin):
    host = CompiledEngine.simulator(with_solar(), 5e-4)
    scenarios = [happening(Fault(at_s=0.01, clear_s=0.03, bus="16", x_pu=0.1))]
    time_s = TIME_S[:3]
    assert_alike(
        *(roll_out(each, scenarios, time_s, unit_outputs=True) for each in (twin(host), host))
    )


def test_newton_finds_what_the_fixed_point_would_have(process):
    model, time_s = shipped("ieee14-droop"), np.zeros(1)
    scenarios = [happening(LoadStep(at_s=0, bus="9", dp_mw=dp_mw)) for dp_mw in (30, 150)]
    engines = Simulated(process, model.engine(), max_passes=1), model.engine()
    ours, cpu = (model.plan(scenarios, time_s, engine, True).run() for engine in engines)
    assert (ours.traces.sweeps < cpu.traces.sweeps).all()
    assert_alike(replace(ours, traces=ours.traces._replace(sweeps=cpu.traces.sweeps)), cpu)


def test_a_load_near_the_nose_is_solved_and_each_stop_is_reported(twin):
    """315 MW is 99% of the largest step that bus 9 can take."""
    model = shipped("ieee14-droop")
    model = replace(model, grid=replace(model.grid, loads=replace(model.grid.loads, break_pu=0)))
    scenarios = [
        happening(LoadStep(at_s=0.06, bus="9", dp_mw=315)),
        happening(LoadStep(at_s=0.04, bus="9", dp_mw=900)),
        happening(*islanding(0.02)),
    ]
    outcomes = checked(twin, model, scenarios).outcomes
    assert [outcome.status for outcome in outcomes] == ["ok", "no_solution", "islanded"]


def test_each_thread_has_its_own_parameters(twin):
    model = shipped("ieee14-fleet")
    step = (LoadStep(at_s=0, bus="9", dp_mw=20),)
    scenarios = [Scenario(events=step, parameters={"1": {"k_p": k_p}}) for k_p in (4.0, 6.0)]
    first, second = checked(twin, model, scenarios, sample_times(0.04, 0.02)).voltages
    assert np.abs(first - second).max() > 1e-5


def test_machines_and_a_plant_come_out_as_on_the_cpu_and_the_same_in_any_company(twin):
    host, fault = CompiledEngine.simulator(machines(), 1e-3), bolted_fault(0.01, 0.04)
    scenarios = [
        happening(*fault),
        Scenario(events=fault, parameters={"2": {"inertia_s": 3.0, "exciter.avr_gain": 60.0}}),
        redispatched(*fault),
    ]
    ours, cpu, alone = (
        plan_rollouts(engine, some, TIME_S, unit_outputs=True, monitors_swing=True).run()
        for engine, some in (
            (twin(host), scenarios),
            (host, scenarios),
            (twin(host), scenarios[:1]),
        )
    )
    assert_alike(ours, cpu)
    assert (ours.traces.swing_cosine < 1 - 1e-4).all()
    for values, expected in zip(ours.traces, alone.traces, strict=True):
        np.testing.assert_array_equal(values[:1], expected)


def test_a_correction_acts_as_on_the_cpu_and_not_at_another_dispatch(twin):
    still = redispatched()
    ours = checked(twin, corrected(), [still, redispatched(*bolted_fault(0.01, 0.04))])
    assert np.abs(ours.voltages[0] - still.snapshot.operating_point).max() < 1e-9


def test_samples_past_the_first_window_and_sources_behind_impedances(twin):
    host, time_s = CompiledEngine.simulator(ring(), 1e-3), sample_times(0.07, 0.002)
    scenarios = [happening(LoadStep(at_s=0.011, bus="2", dq_mvar=10))]
    assert_alike(*(roll_out(e, scenarios, time_s) for e in (twin(host), host)))


def test_a_result_is_the_same_to_the_last_bit_in_any_chunk_and_company(twin):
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
    whole = roll_out(twin(host), scenarios, time_s)
    assert_alike(whole, roll_out(host, scenarios, time_s))
    # Room for one warp's workspace only, so that a chunk takes several launches.
    cramped = twin(host, budget_bytes=10_000, largest_chunk=4)
    order = [5, 2, 0, 3, 4, 1, 2, 5, 3]
    pieces = roll_out(cramped, [scenarios[k] for k in order], time_s)
    for values, expected in zip(pieces.traces, whole.traces, strict=True):
        np.testing.assert_array_equal(values, expected[order])


@needs_gpu
@pytest.mark.parametrize("name", ["ieee14-droop", "rts96"])
def test_many_warps_and_chunks_agree_with_the_cpu_and_with_each_other(name, monkeypatch):
    model, time_s = shipped(name), sample_times(3, 0.05)
    sampler = Sampler(model.grid, 1)
    faults = [sampler.cleared_by_trip(sampler.fault(sampler.time_s(0, 1))) for _ in range(150)]
    scenarios = [*map(Scenario, sampler.starts(150)), *(happening(*story) for story in faults)]
    cpu = model.roll_out(scenarios, time_s, unit_outputs=True)
    once = model.roll_out(scenarios, time_s, engine="cuda", device=GPU, unit_outputs=True)
    assert [o.status for o in once.outcomes] == [o.status for o in cpu.outcomes]
    # A pole slip amplifies rounding, so a few runs may part ways.
    assert np.quantile(np.nan_to_num(np.abs(once.voltages - cpu.voltages)).max((1, 2)), 0.9) < 1e-8
    assert once.traces.max_residual_pu.max() < 1e-10

    monkeypatch.setattr(cuda_engine, "LARGEST_CHUNK", 1000)
    order = np.random.default_rng(0).integers(len(scenarios), size=5555)
    again = model.roll_out(
        [scenarios[k] for k in order], time_s, engine="cuda", device=GPU, unit_outputs=True
    )
    for values, expected in zip(again.traces, once.traces, strict=True):
        np.testing.assert_array_equal(values, expected[order])


@needs_gpu
def test_a_kernel_that_nobody_waits_for_stops(monkeypatch):
    """These are an hour long, and so many that they fill the GPU."""
    model, outs = shipped("ieee14-droop").fine, []
    kicks = [LoadStep(at_s=3.5 * k, bus="4", dp_mw=20 * (-1) ** k) for k in range(1000)]
    plan = model.plan(
        [happening(*kicks)], sample_times(3600, 1800), model.engine("cuda", GPU), False
    )
    batch, room = plan.batch.part([0] * 70_000), cuda_engine.CudaEngine._room

    def run():
        ABANDONED.set(given_up.is_set)
        Timer(1, given_up.set).start()
        plan.engine.run(batch)

    given_up = Event()
    monkeypatch.setattr(
        cuda_engine.CudaEngine, "_room", lambda *given: outs.append(room(*given)) or outs[-1]
    )
    with pytest.raises(CancelledError):
        copy_context().run(run)
    first = Traces._make(outs).stopped_at_s[: cuda_engine.LARGEST_CHUNK]
    assert ((first > 0) & (first < 1800)).all()

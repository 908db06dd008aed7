"""What is the torch engine's own: sparse solves, and steps that never wait for the device."""

from concurrent.futures import CancelledError
from contextvars import copy_context
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpus import GPU, needs_gpu
from small_grids import load_mismatch_pu, matrix_without, ring, shipped
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, Batch
from voltfold.models.grid.simulation.reference import engine
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork
from voltfold.models.grid.simulation.reference.rounds import plan_for
from voltfold.models.grid.simulation.reference.run import Run
from voltfold.models.grid.simulation.reference.sparse_solver import SparseSolver
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.growing import first_guess
from voltfold.models.ode import dormand_prince as rk
from voltfold.models.ode.stepper import AdaptiveStepper
from voltfold.models.projection import FreeTail, Projection
from voltfold.models.threads import ABANDONED

CPU, aten = torch.device("cpu"), torch.ops.aten
TIME_S = sample_times(0.4, 0.1)
DEVICES = ["cpu", pytest.param(GPU, marks=needs_gpu)]


def expert_of(grid):
    impedance = np.tile([0, 0.15], (len(grid.sources), 1))
    return Surrogate(grid, "bus-local", first_guess(impedance, 1))


@cache
def ladder(buses):
    """Two rails with a rung at every third pair of buses, and a source at every tenth bus."""
    ends = [(k, k + 2) for k in range(buses - 2)] + [(k, k + 1) for k in range(0, buses - 1, 6)]
    sources = dict.fromkeys(range(5, buses, 10), (0.09, Droop()))
    loads = {k: 0.01 + 0.002j for k in range(1, buses) if k not in sources}
    lines = [(a, b, 0.002, 0.02) for a, b in ends]
    return expert_of(series_grid("ladder", range(buses), lines, loads, sources, 0, ()))


def dense():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = DenseNetwork(26, width=8, depth=2).state_dict()
    return Surrogate(shipped("ieee14").grid, "dense", weights)


def started(model, device, tolerance=MODEL_TOLERANCE, turn_rad=0.0):
    """Two scenarios whose sources are turned from rest, and the arguments of their first switch."""
    grid, system = model.grid, model.engine("torch", device).system
    emf = grid.emf_pu(model.engine("torch").impedance_pu) * np.exp(1j * turn_rad)
    timelines = build_timelines(grid, [Scenario()] * 2, 1.0)
    voltages, never_s = np.tile(grid.operating_point, (2, 1)), np.full(2, np.inf)
    time_s = np.array([0, 5.0])
    batch = Batch(timelines, voltages, np.tile(emf, (2, 1)), never_s, time_s, source_outputs=True)
    run = Run(system, batch, tolerance)
    return run, (system.tensor([0, 1]), run.networks, run.stepper.state, system.tensor(never_s))


def switch_step_and_sample(run, first_switch):
    with torch.no_grad():
        run.halt(run.due(0.0))
        run.switch(*first_switch)
        run.step(0.1)
        run.sample(0, 0.0)


class NoWaiting(TorchDispatchMode):
    """Meta tensors have no values, so reading one fails. This refuses the other ways to wait."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is aten._linalg_check_errors.default:
            raise RuntimeError("checks on the host")
        result = func(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        if not all(tensor.is_meta for tensor in tensors):
            raise RuntimeError(f"{func} copies from or to the host")
        return result


class NoNewData(torch.overrides.TorchFunctionMode):
    """Python's numbers reach a device before any dispatch."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            raise RuntimeError("copies from the host")
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            parts = args[1] if isinstance(args[1], tuple) else args[1:2]
            if any(isinstance(p, list) or getattr(p, "dtype", None) is torch.bool for p in parts):
                raise RuntimeError("indexes by a list or a mask")
        return func(*args, **kwargs or {})


MODELS = {"bus-local": lambda: shipped("rts96"), "dense": dense}


@pytest.mark.parametrize("kind", MODELS)
def test_a_step_needs_no_value_on_the_host(kind):
    run, first_switch = started(MODELS[kind](), "meta")
    before = run.stepper.state
    with NoNewData(), NoWaiting():
        switch_step_and_sample(run, first_switch)
    assert run.stepper.state is not before


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.__setitem__(x > 0, 0),
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.ones(2).to(x),
        lambda x: torch.linalg.solve(x, x),
    ],
)
def test_each_way_to_wait_would_be_noticed(wait):
    x = torch.ones(2, 2, device="meta")
    with NoNewData(), NoWaiting(), pytest.raises(RuntimeError):
        wait(x)


@needs_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("kind", MODELS)
def test_a_step_does_not_synchronise_a_gpu(kind):
    switch_step_and_sample(*started(MODELS[kind](), GPU))  # the libraries start up
    run, first_switch = started(MODELS[kind](), GPU)
    torch.cuda.set_sync_debug_mode("error")
    try:
        switch_step_and_sample(run, first_switch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.traces().steps.tolist() == [1, 1]


def test_a_step_that_cannot_be_restored_is_rejected_and_shortened():
    start, both = torch.ones(2, 1, dtype=torch.float64), torch.tensor([True, True])
    stepper = AdaptiveStepper(start, 0 * start, 1e-3)
    stepper.restart(torch.neg, start, both)
    fails_in_second = torch.tensor([[1], [torch.nan]])
    accepted = stepper.try_step(torch.neg, lambda u: u * fails_in_second, both, start[:, 0])
    assert accepted.tolist() == [True, False]
    assert stepper.state[:, 0].tolist() == pytest.approx([np.exp(-rk.FIRST_STEP_S), 1])
    assert stepper.step_s[1] == pytest.approx(rk.MOST_SHRINK * rk.FIRST_STEP_S)


def test_no_step_is_accepted_off_the_constraints_however_loose_the_tolerance():
    model = shipped("ieee14-droop")
    system = model.engine("torch").system
    run, (both, networks, state, _) = started(model, "cpu", tolerance=1e9, turn_rad=0.3)
    run.switch(both, networks, system.after_switching(networks, state), state.new_full((2,), 9))
    run.stepper.step_s = state.new_full((2,), 2)
    times_s = []
    for _ in range(3):
        run.step(5.0)
        times_s.append(float(run.stepper.time_s[0]))
        assert system.constraints(networks).power_mismatch(run.stepper.state).abs().max() < 1e-6
    assert times_s[0] == 0 < times_s[-1]


def test_a_collapse_between_samples_stops_when_it_does_in_the_compiled_engine():
    model = shipped("ieee14-droop")
    model = replace(model, grid=replace(model.grid, loads=replace(model.grid.loads, break_pu=0)))
    overload = Scenario(events=(LoadStep(at_s=0.1, bus="14", dp_mw=125),))
    ours, compiled = (
        model.roll_out([overload], TIME_S, engine=name).outcomes[0]
        for name in ("torch", "compiled")
    )
    assert ours.status == compiled.status == "no_solution"
    assert 0.21 < ours.stopped_at_s < 0.29
    assert ours.stopped_at_s == pytest.approx(compiled.stopped_at_s, abs=2e-3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 90), st.floats(0, 3), st.integers(0, 3), st.integers(0, 99))
def test_the_sparse_solver_agrees_with_lapack(size, links_per_bus, held, seed):
    rng = np.random.default_rng(seed)
    pattern = Pattern.covering(size, *rng.integers(size, size=(2, int(links_per_bus * size))))
    held_rows = np.sort(rng.permutation(size)[:held])
    solved = np.setdiff1d(np.arange(size), held_rows)
    values = rng.normal(size=(3, len(pattern.keys), 2)) @ [1, 1j]
    residual, a, b = rng.normal(size=(3, 3, len(solved), 2)) @ [1, 1j]
    a += 20j
    values[2] = a[2] = b[2] = 0  # singular, which must not harm the others
    solver = SparseSolver(plan_for(pattern, tuple(held_rows.tolist()), CPU), torch.tensor(values))
    x = solver.cancelling(*map(torch.tensor, (residual, a, b))).numpy()
    assert not np.isfinite(x[2]).any()
    for k in range(2):
        m = pattern.matrix(values[k]).toarray()[np.ix_(solved, solved)] + np.diag(a[k])
        plus, minus = m + np.diag(b[k]), m - np.diag(b[k])
        real = np.block([[plus.real, -minus.imag], [plus.imag, minus.real]])
        expected = np.linalg.solve(real, -np.r_[residual[k].real, residual[k].imag])
        np.testing.assert_allclose(np.r_[x[k].real, x[k].imag], expected, rtol=0, atol=1e-13)


def test_a_feeder_halves_in_each_round():
    chain = Pattern.covering(1024, np.arange(1023), np.arange(1, 1024))
    assert len(plan_for(chain, (0,), CPU).rounds) <= 6


@pytest.mark.parametrize("scale", [1.05, 0.4], ids=["above the load break", "below it"])
def test_the_tangent_is_the_general_projection_with_free_voltages(scale):
    grid = ring()
    system = expert_of(grid).engine("torch").system
    networks = started(expert_of(grid), "cpu")[0].networks
    matrix = torch.tensor(grid.admittance.toarray())
    at_bus = torch.eye(grid.size, dtype=matrix.dtype)[system.sources]

    def currents(u):
        v = system.voltages(u)
        fed = ((system.emf(u) - v[:, system.sources]) / system.impedance) @ at_bus
        return torch.view_as_real(v @ matrix.T + networks.load_admittance(v) * v - fed).flatten(1)

    u = scale * system.state(system.rest_voltage.expand(2, -1), system.rest_emf.expand(2, -1))
    rate = system.unconstrained_rates(networks, u)
    torch.testing.assert_close(
        system.constraints(networks).tangent(u, rate),
        Projection(currents, metric=FreeTail()).tangent(u, rate),
        rtol=0,
        atol=1e-12,
    )


@cache
def rts96_batch():
    grid = shipped("rts96").grid
    linked = grid.admittance.toarray()
    linked[np.ix_([2, 60], [2, 60])] += np.array([[1, -1], [-1, 1]]) / 0.5j
    load = grid.bus_ids[grid.load_rows[3]]
    return [
        Scenario(events=(TripBranch(at_s=0.1, branch=grid.branches[4].id),)),
        Scenario(admittance=coo_array(linked)),
        Scenario(events=(Fault(at_s=0.1, clear_s=0.15, bus=load),)),
        Scenario(events=(TripSource(at_s=0.1, bus=grid.sources[2].bus),)),
    ]


@cache
def rts96_rollouts(device):
    return shipped("rts96").roll_out(rts96_batch(), TIME_S, engine="torch", device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_events_on_a_grid_that_takes_rounds_agree_with_the_compiled_engine(device):
    ours, compiled = rts96_rollouts(device), shipped("rts96").roll_out(rts96_batch(), TIME_S)
    assert [outcome.status for outcome in ours.outcomes] == ["ok"] * 4
    assert ours.traces.max_residual_pu.max() < 1e-10
    np.testing.assert_allclose(ours.voltages, compiled.voltages, rtol=0, atol=2e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_splitting_a_batch_changes_no_result(device, monkeypatch):
    together = rts96_rollouts(device)
    monkeypatch.setattr(engine, "WORKING_BYTES", 1)
    apart = rts96_rollouts.__wrapped__(device)
    assert apart.traces.steps.tolist() == together.traces.steps.tolist()
    np.testing.assert_allclose(apart.voltages, together.voltages, rtol=0, atol=1e-11)


def test_a_large_grid_meets_its_load_equations_and_agrees_with_the_compiled_engine():
    model = ladder(600)
    events = LoadStep(at_s=0, bus="5", dp_mw=20), TripBranch(at_s=0, branch="300")
    ours, compiled = (
        model.roll_out([Scenario(events=events)], TIME_S, engine=name).voltages
        for name in ("torch", "compiled")
    )
    assert np.abs(ours[0, -1] - ours[0, 0]).max() > 1e-3
    assert load_mismatch_pu(model.grid, matrix_without(model.grid, "300"), ours) < 1e-10
    np.testing.assert_allclose(ours, compiled, rtol=0, atol=2e-5)


class Sizes(TorchDispatchMode):
    largest = total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            self.largest = max(self.largest, tensor.numel())
            self.total += tensor.numel()
        return result


def test_the_tensors_of_a_step_grow_in_proportion_to_the_buses():
    small, large = Sizes(), Sizes()
    for buses, sizes in ((150, small), (600, large)):
        run, first_switch = started(ladder(buses), "cpu")
        with sizes:
            switch_step_and_sample(run, first_switch)
    assert large.largest < 5 * small.largest
    assert large.total < 5 * small.total


def test_a_full_matrix_on_a_large_grid_is_refused():
    model = ladder(600)
    full = coo_array(model.grid.admittance.toarray() + 1e-3j)
    with pytest.raises(InputError, match=r"scenarios\[1\].admittance: has too many"):
        model.roll_out([Scenario(), Scenario(admittance=full)], TIME_S, engine="torch")


def test_abandoned_work_stops_between_steps():
    context, answers = copy_context(), iter([False] * 3 + [True])
    context.run(ABANDONED.set, lambda: next(answers))
    with pytest.raises(CancelledError):
        context.run(shipped("ieee14-droop").roll_out, [Scenario()], TIME_S, engine="torch")

"""What is the torch engine's own: gradients, dense models, and its limit on buses."""

from concurrent.futures import CancelledError
from contextvars import copy_context
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.sparse import coo_array

from gpus import GPU, needs_gpu
from machine_grids import corrected, machines, model_of, redispatched
from small_grids import load_mismatch_pu, ring, shipped
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.program import NUMPY
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch, TripSource
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.reference import engine
from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES, DenseNetwork
from voltfold.models.grid.simulation.reference.gradients import differentiable_voltages
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.simulation.reference.units import TORCH
from voltfold.models.grid.simulation.rollouts import ScenarioUnits, plan_rollouts, roll_out
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.ode import dormand_prince as rk
from voltfold.models.ode.stepper import AdaptiveStepper
from voltfold.models.threads import ABANDONED

TIME_S = sample_times(0.4, 0.1)
DEVICES = ["cpu", pytest.param(GPU, marks=needs_gpu)]


def dense():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = DenseNetwork(26, width=8, depth=2).state_dict()
    return Surrogate(shipped("ieee14").grid, "dense", {k: t.numpy() for k, t in weights.items()})


def test_it_has_every_operation():
    assert {*TORCH, "literal"} == set(NUMPY)


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_are_the_compiled_engines_finite_differences(device):
    grid, units, time_s = machines(), corrected().units, sample_times(0.2, 0.05)
    start = Scenario(Sampler(grid, 0).starts(1, size=0.2)[0])
    fault = Fault(at_s=0, clear_s=0.07, bus="5", x_pu=5)  # so mild that no limit puts a kink in
    scenarios = [Scenario(events=(fault,)), redispatched(fault), start]
    weights = np.random.default_rng(0).normal(size=(3, len(time_s), grid.size, 2))

    plan = plan_rollouts(engine.TorchEngine(grid, units, 1e-5, device), scenarios, time_s)
    parameters = torch.tensor(units.parameters[None], device=device, requires_grad=True)
    voltages = torch.view_as_real(differentiable_voltages(plan, parameters)).cpu()
    (voltages * torch.tensor(weights)).sum().backward()
    assert parameters.grad.isfinite().all()

    def compiled(values):
        own = ScenarioUnits(np.tile(values, (3, 1)))
        voltages = roll_out(
            CompiledEngine(grid, units, 1e-10), scenarios, time_s, devices=own
        ).voltages
        return (voltages.real * weights[..., 0] + voltages.imag * weights[..., 1]).sum()

    for unit, name in [
        (0, "inertia_s"),
        (0, "xq_pu"),  # this and the next two also move the starting states and the set points
        (1, "saturation_gain"),
        (2, "exciter.avr_gain"),
        (1, "governor.droop_pu"),
        (2, "correction.output_weights"),
    ]:
        place = units.parameter_place(unit, name).start
        step = np.zeros_like(units.parameters)
        step[place] = 1e-3 * units.parameters[place]
        rise = compiled(units.parameters + step) - compiled(units.parameters - step)
        assert float(parameters.grad[0, place]) == pytest.approx(rise / (2 * step[place]), 1e-3), (
            name
        )


@pytest.mark.parametrize("device", DEVICES)
def test_a_dense_model_meets_its_load_equations_in_any_company(device):
    model = dense()
    scenarios = [Scenario(start) for start in Sampler(model.grid, 0).starts(3)]
    together, alone = (
        model.roll_out(some, TIME_S, device=device, unit_outputs=True)
        for some in (scenarios, scenarios[1:2])
    )
    assert np.abs(together.voltages[:, -1] - together.voltages[:, 0]).max() > 1e-2
    assert load_mismatch_pu(model.grid, model.grid.admittance.toarray(), together.voltages) < 1e-10
    np.testing.assert_allclose(alone.traces.units[0], together.traces.units[1], rtol=0, atol=1e-10)


def test_a_step_that_cannot_be_restored_is_rejected_and_shortened():
    start, both = torch.ones(2, 1, dtype=torch.float64), torch.tensor([True, True])
    stepper = AdaptiveStepper(start, 0 * start, 1e-3)
    stepper.restart(torch.neg, start, both)
    fails_in_second = torch.tensor([[1], [torch.nan]])
    accepted = stepper.try_step(torch.neg, lambda u: u * fails_in_second, both, start[:, 0])
    assert accepted.tolist() == [True, False]
    assert stepper.state[:, 0].tolist() == pytest.approx([np.exp(-rk.FIRST_STEP_S), 1])
    assert stepper.step_s[1] == pytest.approx(rk.MOST_SHRINK * rk.FIRST_STEP_S)


def test_a_dense_models_state_that_stays_off_the_constraints_is_not_restored():
    system = dense().engine().dense
    networks = Networks.of([Network.base_case(system.grid)], system.device)
    u = system.voltage_state(system.equilibrium_voltage[None]) * torch.tensor([[1.00001], [1.2]])
    assert system.project(networks, u, 1).isfinite().all(dim=1).tolist() == [True, False]


def test_a_scenario_that_diverges_leaves_the_others_as_they_are():
    step = (LoadStep(at_s=0, bus="4", dp_mw=5),)
    runaway = Scenario(events=step, parameters={"1": {"inertia_s": 0.01, "damping_pu": -40.0}})
    calm = Scenario(events=step)
    reference = engine.TorchEngine(ring(), ring().units)
    together, alone = (roll_out(reference, some, TIME_S) for some in ([runaway, calm], [calm]))
    assert [outcome.status for outcome in together.outcomes] == ["diverged", "ok"]
    np.testing.assert_allclose(together.voltages[1], alone.voltages[0], rtol=0, atol=1e-11)


def test_a_collapse_between_samples_stops_when_it_does_in_the_compiled_engine():
    model = shipped("ieee14-droop")
    model = replace(model, grid=replace(model.grid, loads=replace(model.grid.loads, break_pu=0)))
    overload = Scenario(events=(LoadStep(at_s=0.1, bus="14", dp_mw=125),))
    ours, compiled = (
        model.fine.roll_out([overload], TIME_S, engine=name).outcomes[0]
        for name in ("torch", "compiled")
    )
    assert ours.status == compiled.status == "no_solution"
    assert 0.21 < ours.stopped_at_s < 0.29
    assert ours.stopped_at_s == pytest.approx(compiled.stopped_at_s, abs=2e-3)
    # A long step may pass the nose. The next sample then has no solution, and is not returned.
    coarse = model.roll_out([overload], TIME_S)
    assert coarse.outcomes[0].status == "no_solution"
    assert np.isfinite(coarse.voltages[0, :, 0]).tolist() == (ours.stopped_at_s > TIME_S).tolist()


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
def test_events_on_a_larger_grid_agree_with_the_compiled_engine(device):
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


def test_a_grid_beyond_the_limit_is_refused():
    buses = range(MAX_BUSES + 1)
    lines = [(k, k + 1, 0.0, 0.001) for k in buses[:-1]]
    grid = series_grid("feeder", buses, lines, {}, {1: (0.01, Droop())}, 0, ())
    with pytest.raises(InputError, match=r"engine: .* 500 buses at most; this grid has 501"):
        model_of(grid, [Droop()]).roll_out([Scenario()], TIME_S, engine="torch")


def test_abandoned_work_stops_between_steps():
    context, answers = copy_context(), iter([False] * 3 + [True])
    context.run(ABANDONED.set, lambda: next(answers))
    with pytest.raises(CancelledError):
        context.run(shipped("ieee14-droop").roll_out, [Scenario()], TIME_S, engine="torch")

"""Scenarios at snapshots: in one batch, against a grid of their own, and their trust."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from machine_grids import bolted_fault, corrected, machines
from small_grids import shipped
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import LoadStep, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.reference.engine import TorchEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.grid.surrogate.dispatches import operating_ranges

TIME_S = sample_times(1, 0.1)
FAULT = bolted_fault(0.1, 0.18)[:1]
CHANGES = {
    "loads": {"load_scale": 1.2, "sources": {"3": {"p_mw": 55, "vm_pu": 1.03}}},
    "a unit of a plant out": {"sources_out": ["2:1"]},
    "a source on a dead bus": {"sources_out": ["3"], "branches_out": ["3"]},
    "a line out": {"branches_out": ["4"], "tap_scale": {"1": 1.03}},
}


def at(grid, **changes):
    return redispatched(grid, Dispatch(**changes))


@cache
def snapshots():
    return {name: at(machines(), **changes) for name, changes in CHANGES.items()}


def simulator(grid):
    return CompiledEngine.simulator(grid)


def as_a_grid(snapshot):
    """Without what is out of service, as an import of its file would be."""
    sources = []
    for source in (each for each in snapshot.sources if each.in_service):
        if source.units_out:
            [(id, unit)] = [
                (k, u) for k, u in source.device.units.items() if k not in source.units_out
            ]
            rating_pu = source.rating_pu * source.unit_shares[id]
            source = replace(
                source, device=Plant(units={id: unit}), rating_pu=rating_pu, units_out=()
            )
        sources.append(source)
    return replace(snapshot, sources=tuple(sources))


@pytest.mark.parametrize("name", CHANGES)
def test_a_snapshot_runs_as_a_grid_of_its_own_would(name):
    snapshot, turned = snapshots()[name], np.exp([0.1j, 0, 0, 0, 0, 0])
    asked = [{"events": FAULT}, {"voltages": snapshot.operating_point * turned}]
    ours = roll_out(
        simulator(machines()), [Scenario(snapshot=snapshot, **s) for s in asked], TIME_S
    )
    alone = roll_out(simulator(as_a_grid(snapshot)), [Scenario(**s) for s in asked], TIME_S)
    assert np.abs(ours.voltages - snapshot.operating_point).max(axis=(1, 2)).min() > 0.05
    np.testing.assert_allclose(ours.voltages, alone.voltages, atol=1e-6)
    assert ours.start_offset_mw == pytest.approx(alone.start_offset_mw)
    assert ours.traces.max_residual_pu.max() < 1e-10


def test_each_snapshot_rests_and_its_result_is_the_same_to_the_last_bit_in_any_company():
    engine, grids = simulator(machines()), [None, *snapshots().values()]
    scenarios = [Scenario(events=events, snapshot=g) for events in (FAULT, ()) for g in grids]
    together = roll_out(engine, scenarios, TIME_S)
    for scenario, voltages in zip(scenarios, together.voltages, strict=True):
        np.testing.assert_array_equal(voltages, roll_out(engine, [scenario], TIME_S).voltages[0])
        if not scenario.events:
            assert np.abs(voltages - (scenario.snapshot or machines()).operating_point).max() < 1e-9
    assert len(engine.groups(together.plan.batch)) == 1
    reference = roll_out(TorchEngine(machines(), machines().units, 1e-6), scenarios, TIME_S[:4])
    np.testing.assert_allclose(reference.voltages, together.voltages[:, :4], atol=1e-4)


def test_an_infinite_bus_keeps_its_voltage_and_a_source_without_impedance_can_be_out():
    grid = shipped("ieee14-droop").grid
    snapshot = at(grid, load_scale=0.9, sources_out=["3"])
    step = LoadStep(at_s=0.5, bus="4", dp_mw=10)
    ours = roll_out(simulator(grid), [Scenario(events=(step,), snapshot=snapshot)], TIME_S)
    alone = roll_out(simulator(as_a_grid(snapshot)), [Scenario(events=(step,))], TIME_S)
    assert np.abs(ours.voltages[0, :5] - snapshot.operating_point).max() < 1e-9
    np.testing.assert_allclose(ours.voltages, alone.voltages, atol=1e-6)


def test_what_is_out_cannot_trip_and_a_lumped_unit_cannot_be_divided():
    trip = Scenario(
        events=(TripSource(at_s=0, bus="3"),), snapshot=at(machines(), sources_out=["3"])
    )
    with pytest.raises(InputError, match=r"scenarios\[1\].events\[0\].bus: .* out of service"):
        roll_out(simulator(machines()), [Scenario(), trip], TIME_S)
    with pytest.raises(InputError, match=r"scenarios\[0\].snapshot: .* cannot leave out one"):
        corrected().roll_out([Scenario(snapshot=snapshots()["a unit of a plant out"])], TIME_S)


def trust_at(model, *dispatches):
    step = LoadStep(at_s=0.1, bus="4", dp_mw=5)
    grids = [each and at(model.grid, **each) for each in dispatches]
    return model.trust(
        model.roll_out([Scenario(events=(step,), snapshot=g) for g in grids], TIME_S)
    )


def test_the_estimate_grows_with_the_distance_from_the_dispatches_that_were_learned():
    model = shipped("ieee39-machines").fine
    near, far, beyond = (
        {"sources": {"38": {"p_mw": mw}}, "balance": "shared"} for mw in (800, 650, 300)
    )
    trust = trust_at(model, None, near, far, beyond)
    assert list(trust.inside) == [True, True, True, False]
    assert trust.error[0] < trust.error[1] < trust.error[2]
    assert "bus 38 is far from every operating point" in trust.reasons[3][0]

    ranges = operating_ranges(
        [model.grid, at(model.grid, **beyond)], np.ones((2, len(model.grid.sources)), bool)
    )
    wider = replace(model, envelope=replace(model.envelope, operating_ranges=ranges))
    assert trust_at(wider, far).error[0] < trust.error[2]


def test_a_unit_beyond_a_limit_that_training_only_assumed_is_outside():
    model = shipped("ieee39-machines")
    valve = next(
        s for s in model.units.limited_signals() if (s.unit.bus, s.signal) == ("38", "the valve")
    )
    p_mw = 1.02 * valve.high * valve.unit.rating_pu * model.grid.base_mva
    trust = trust_at(model, {"sources": {"38": {"p_mw": p_mw}}, "balance": "shared"})
    assert any("bus 38: the valve starts at" in why for why in trust.reasons[0])


@pytest.mark.parametrize("name", ["ieee14", "ieee14-droop"])
def test_a_law_that_cannot_move_says_so(name):
    trust = trust_at(shipped(name), {"load_scale": 1}, {"sources": {"1": {"p_mw": 150}}})
    assert list(trust.inside) == [True, False]
    assert "cannot move to this one" in trust.reasons[1][0]

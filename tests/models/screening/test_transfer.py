"""Shifts of generation, and the search for the transfer limit."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_grids import machines
from small_grids import simulated
from stated_machines import stated_model, three_machines
from voltfold.grid_cases.devices.equations import ROTOR_ANGLE
from voltfold.grid_cases.scenarios.events import Fault, TripBranch, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.snapshots.differences import dispatch_between
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.operating_point import unit_outputs_mva
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.screening.boundary import first_insecure, last_secure, next_try
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.redispatch import helps
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.transfer import Transfer, _Search, transfer_limit
from voltfold.models.grid.screening.verdicts import Finding

quick = settings(max_examples=15, derandomize=True, deadline=None, database=None)
FAULT = Fault(at_s=0, clear_s=0.2, bus="17"), TripBranch(at_s=0.2, branch="4")


def transfer(raised, lowered, **more):
    return Transfer.model_validate({"from": list(raised), "to": list(lowered), **more})


def limit_of(scenarios, shift, grid=None, **limits):
    screener = Screener(grid or three_machines(), Limits(**limits), Measures(), 3.0)
    return transfer_limit(screener, scenarios, shift)


@pytest.mark.parametrize("swing", "123")
def test_each_unit_takes_its_share_by_rating_and_the_swing_bus_the_losses_too(swing):
    grid = replace(three_machines(), swing_buses=(swing,))
    shifted = transfer("3", "12").on(grid).of(30)
    changes_mw = (shifted.source_power_pu - grid.source_power_pu).real * grid.base_mva
    shares = np.r_[-grid.ratings_pu[:2] / grid.ratings_pu[:2].sum(), 1]
    losses_mw = changes_mw.sum() * (np.array(list("123")) == swing)
    assert changes_mw == pytest.approx(30 * shares + losses_mw, abs=1e-6)
    assert 0 < abs(losses_mw.sum()) < 2


def test_the_limit_is_just_below_where_the_simulator_loses_synchronism():
    export = redispatched(
        three_machines(), Dispatch(loads={"16": {"p_mw": 190}, "17": {"p_mw": 20}})
    )
    shift, model = transfer("3", "12", max_mw=100), stated_model(three_machines(), spread=0.002)
    scenarios = [Scenario(snapshot=export), Scenario(events=FAULT, snapshot=export)]
    found = limit_of(scenarios, shift, model)
    assert found.next_trial.scenario == 1

    sizes_mw = found.secure_mw, 1.04 * found.secure_mw, found.insecure_mw
    trials = [Scenario(events=FAULT, snapshot=shift.on(export).of(mw)) for mw in sizes_mw]
    angles = simulated(three_machines(), trials, 3, 0.01, unit_outputs=True).traces.units
    slips = np.ptp(angles[..., ROTOR_ANGLE], axis=2).max(axis=1) > np.pi
    assert slips.tolist() == [False, True, True]


def test_the_search_says_what_else_stops_it():
    grid = three_machines()
    room_mw = (grid.ratings_pu[2] - grid.source_power_pu[2].real) * grid.base_mva
    full = limit_of([Scenario()], transfer("3", "12"))
    assert (full.next_trial.cause, full.insecure_mw) == ("rating", None)
    assert 0.99 * room_mw < full.secure_mw <= room_mw
    assert "below 0 MW" in limit_of([Scenario()], transfer("1", "3")).next_trial.reasons[0]
    assert limit_of([Scenario()], transfer("3", "1", max_mw=7))[:2] == (7, None)

    base = limit_of(
        [Scenario(), Scenario(events=FAULT)], transfer("3", "1"), frequency_max_hz=60.01
    )
    assert (base.secure_mw, base.insecure_mw, base.next_trial.scenario) == (0, 0, 1)

    weak = redispatched(
        grid, Dispatch(branches_out=("4",), loads={"16": {"p_mw": 700}, "17": {"p_mw": 0}})
    )
    sources = tuple(replace(source, rating_assumed=True) for source in weak.sources)
    nose = limit_of([Scenario(snapshot=replace(weak, sources=sources))], transfer("3", "1"))
    assert list(nose.trials.values())[-1].cause == "power_flow"


@quick
@given(
    st.lists(st.sampled_from(["secure", "secure", "unsure", "insecure"]), min_size=9, max_size=9)
)
def test_no_secure_size_is_reported_beyond_a_stretch_that_is_not(stretches):
    tried = {}
    while (size := next_try(tried, range(0, 90, 10))) is not None:
        tried[size] = stretches[size // 10]
    first = len(list(next(groupby(stretches))[1])) if stretches[0] == "secure" else 0
    assert last_secure(tried)[0] == min(max(10 * first - 1, 0), 80)
    insecure = 10 * stretches.index("insecure") if "insecure" in stretches else None
    assert first_insecure(tried)[1] == insecure


CHANGES = [
    {"load_scale": 0.9, "balance": "shared"},
    {"loads": {"4": {"p_mw": 40}}, "shunts": {"5": {"q_mvar": -10}}},
    {"sources": {"1": {"p_mw": 50, "vm_pu": 1.02}}},
    {"sources": {"2:2": {"p_mw": 25}}},
    {"sources": {"2:2": {"q_mvar": 5}}},
    {"tap_scale": {"2": 1.03}, "branches_out": ["5"]},
    {"sources_out": ["2:1"]},
    {"sources_out": ["3"], "branches_out": ["3"]},
]


@quick
@given(st.lists(st.sampled_from(CHANGES), min_size=2, max_size=3))
def test_several_dispatches_come_to_one(changes):
    grid = moved = machines()
    for each in changes:
        moved = redispatched(moved, Dispatch(**each))
    again = redispatched(grid, dispatch_between(grid, moved))
    turn = again.operating_point[0] / moved.operating_point[0]
    assert again.operating_point == pytest.approx(turn * moved.operating_point, abs=1e-7)
    assert abs(turn) == pytest.approx(1)
    assert unit_outputs_mva(again, 1) == pytest.approx(unit_outputs_mva(moved, 1), abs=1e-4)
    assert [s.units_out for s in again.sources] == [s.units_out for s in moved.sources]


def test_a_redispatch_that_only_leaves_the_model_in_doubt_is_no_help():
    sagging = Finding({}, "ok", True, False, broken=["vm_min_pu"], severity=2.1)
    close = replace(sagging, broken=[], unsure_reasons=["It is near the limit."], severity=1)
    doubtful = replace(close, inside=False, severity=2)
    assert (helps(sagging, close), helps(sagging, doubtful)) == (True, False)
    assert helps(replace(sagging, broken=["pole_slip"], lasts_s=1.0), doubtful)


def test_the_fits_must_stand_more_where_a_scenario_loses_a_unit():
    grid, shift = three_machines(), transfer("3", "1").on(three_machines())
    losses = (), (TripSource(at_s=0, bus="2"),), (TripBranch(at_s=0, branch="2"),)
    scenarios = [Scenario(events=events) for events in losses]
    search = _Search(Screener(grid, Limits(), Measures(), 3.0), scenarios, [shift], 10)
    larger = search.at_larger_shifts(search._at([0, 1, 2], {grid: shift.of(20)}), 200)
    before_mw = grid.source_power_pu.real * grid.base_mva
    shifts_mw = [larger[k].snapshot.source_power_pu[2].real * 100 - before_mw[2] for k in range(3)]
    assert shifts_mw == pytest.approx([20.3, *[20.3 + 0.01 * before_mw[1]] * 2], abs=0.02)

"""Verdicts, scenario sets and clearing times, on the shipped models."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from small_grids import PRETRAINED, islanding, ring, shipped, simulated
from stated_machines import HARD_FAULT, stated_model, three_machines
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
)
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.clearing import TICK_S, critical_clearing
from voltfold.models.grid.screening.contingencies import (
    FaultSettings,
    Pairs,
    cleared_faults,
    outages,
)
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.margins import mild_error_share
from voltfold.models.grid.screening.monte_carlo import MonteCarlo, Probability, draw_block
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.traces import SLIPPED
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.model_file import read_card

VALIDATION = read_card(PRETRAINED / "rts96").validation  # it has no calibration


def screener(t_end_s=4.0, simulate_unsure=False, **limits):
    model = shipped("ieee14-droop")
    return Screener(model, Limits(**limits), Measures(), t_end_s, simulate_unsure)


def trips(*branches):
    return Scenario(events=tuple(TripBranch(at_s=0, branch=branch) for branch in branches))


def one(scenario, **options):
    return screener(**options).screen([scenario])[0]


def test_no_insecure_outage_is_called_secure_wherever_the_limit_lies():
    grid = shipped("ieee14-droop").grid
    scenarios = [Scenario(events=each.events) for each in outages(grid)]
    vm_pu = np.abs(simulated(grid, scenarios, 4.0, 0.001).voltages)
    lowest = vm_pu.min(axis=(1, 2), where=vm_pu > 0, initial=2)
    for index in range(len(scenarios)):
        just_broken = one(scenarios[index], vm_min_pu=float(lowest[index]) + 1e-7)
        assert just_broken.verdict == "unsure"
    verdicts = np.array([f.verdict for f in screener(vm_min_pu=0.92).screen(scenarios)])
    assert (verdicts[lowest > 0.925] == "secure").all()
    assert (verdicts[~(lowest > 0.915)] == "insecure").all()
    assert {"secure", "insecure"} <= set(verdicts)


def test_the_simulator_settles_a_close_call():
    reading = one(trips("3")).readings["vm_min_pu"]
    for side, verdict in ((reading.low, "secure"), (reading.high, "insecure")):
        limit = (reading.value + 9 * side) / 10
        assert one(trips("3"), vm_min_pu=limit).verdict == "unsure"
        settled = one(trips("3"), vm_min_pu=limit, simulate_unsure=True)
        assert (settled.verdict, settled.simulated) == (verdict, True)


def test_islanding_and_lost_load_are_insecure_with_no_limits_at_all():
    split, dark = screener().screen([Scenario(events=islanding(0)), trips("17", "20")])
    assert (split.verdict, split.broken) == ("insecure", ["islanded"])
    assert (dark.broken, dark.lost_load_mw) == (["lost_load"], pytest.approx(14.9))
    assert dark.readings["vm_min_pu"].value > 0.9  # of the buses that live


def test_what_is_outside_or_unfinished_or_impossible_is_never_secure():
    unsure = {
        "validated only up to": (Scenario(), 11.0),
        "ideal voltage source": (Scenario(events=(Fault(at_s=0, clear_s=0.1, bus="2"),)), 4.0),
        "still on": (Scenario(events=(Fault(at_s=0, clear_s=9, bus="14", x_pu=5),)), 4.0),
        "just after its last event": (Scenario(events=(LoadStep(at_s=4, bus="4", dp_mw=1),)), 4.0),
    }
    for words, (scenario, t_end_s) in unsure.items():
        finding = one(scenario, t_end_s=t_end_s)
        assert (finding.verdict, words in " ".join(finding.unsure_reasons)) == ("unsure", True), (
            words
        )
    impossible = unsure["ideal voltage source"][0]
    assert one(impossible, simulate_unsure=True).verdict == "unsure"
    assert one(trips("3"), t_end_s=1.0, damping_percent=1).verdict == "unsure"
    assert one(trips("3"), t_end_s=1.0, settling_s=5).verdict == "unsure"


def test_a_pole_slip_is_insecure_whatever_the_limits():
    steps = (SetpointStep(at_s=0, bus="8", dp_mw=600),)
    assert one(Scenario(events=steps)).verdict != "secure"
    assert "pole_slip" in one(Scenario(events=steps), simulate_unsure=True).broken


@pytest.mark.parametrize("subject", [three_machines, lambda: stated_model(three_machines())])
def test_a_pole_slip_ends_the_run_and_the_time_that_its_metrics_cover(subject):
    slipping = Scenario(events=(Fault(at_s=0, clear_s=0.95, bus="16"),))
    stopping = Screener(subject(), Limits(recovery_s=2), Measures(), 4.0)
    (short, mild), (whole, also_mild) = (
        each.screen([slipping, Scenario(events=HARD_FAULT)])
        for each in (stopping, replace(stopping, stops_at_pole_slip=False))
    )
    assert (short.status, short.broken, whole.broken[0]) == ("ok", ["pole_slip"], "pole_slip")
    assert "The run was stopped at" in short.breaches[0]
    assert short.lasts_s == whole.lasts_s
    assert 360 < short.swing_degree < 720 < whole.swing_degree
    assert np.isnan(short.readings["recovery_s"].value)
    assert repr(mild) == repr(also_mild)


def test_a_run_that_was_stopped_although_no_rotor_slipped_is_run_to_its_end(monkeypatch):
    screener = Screener(three_machines(), Limits(), Measures(), 2.0)
    scenarios = [Scenario(events=HARD_FAULT)] * 2
    expected, run = screener.screen(scenarios), CompiledEngine.run

    def too_eager(engine, batch):
        traces = run(engine, batch)
        if batch.stops_at_pole_slip:
            traces.ending[-1], traces.samples[-1], traces.stopped_at_s[-1] = SLIPPED, 2, 0.001
        return traces

    monkeypatch.setattr(CompiledEngine, "run", too_eager)
    assert repr(screener.screen(scenarios)) == repr(expected)


def test_islands_that_are_joined_are_never_called_secure():
    """Tied by a very weak line, they slip past each other once their frequencies differ."""
    lines = [(1, 2, 0.01, 0.1), (3, 4, 0.01, 0.1), (2, 4, 0, 50)]
    grid = series_grid("two", range(1, 5), lines, {}, {3: (0, Droop(x_pu=0.2))}, 1, ())
    *closed, tie = grid.branches
    grid = replace(grid, branches=(*closed, replace(tie, in_service=False)))
    model = stated_model(grid)
    step, close = SetpointStep(at_s=0, bus="3", dp_mw=20), CloseBranch(at_s=0, branch=tie.id)
    scenarios = [Scenario(events=(step,)), Scenario(events=(step, close))]
    apart, joined = Screener(model, Limits(), Measures(), 4.0).simulate(scenarios)
    assert (apart.verdict, joined.verdict) == ("secure", "unsure")
    slipping = simulated(grid, scenarios[1:], 4.0, 0.01).voltages[0, :, 2]
    assert np.ptp(np.unwrap(np.angle(slipping))) > 2 * np.pi


def test_a_finding_does_not_depend_on_its_company():
    drawing = MonteCarlo(count=1, perturbation=1, load_step_mw=20)
    scenarios = [each for _, each in draw_block(shipped("ieee14-droop").grid, drawing, [], 0)][:20]
    together = screener(vm_min_pu=0.9).screen([Scenario(events=islanding(0)), *scenarios])[1:]
    assert repr(together[7]) == repr(one(scenarios[7], vm_min_pu=0.9))


def test_a_hard_fault_gets_its_own_margin_and_a_mild_step_that_of_all_mild_ones():
    scenarios = [
        Scenario(events=(LoadStep(at_s=0, bus="16", dp_mw=1),)),
        Scenario(events=HARD_FAULT),
    ]
    models = [stated_model(three_machines(), spread=spread) for spread in (0.001, 0.01)]
    (mild, hard), (also_mild, harder) = (
        Screener(model, Limits(), Measures(), 3.0).screen(scenarios) for model in models
    )
    assert mild.error_share == also_mild.error_share == mild_error_share(models[0])
    assert harder.error_share > 2 * hard.error_share
    narrow, wide = (each.readings["frequency_max_hz"] for each in (hard, harder))
    assert wide.low < narrow.low < narrow.high < wide.high


def test_a_worse_model_gets_a_wider_margin():
    def model_error_share(validation):
        model = shipped("ieee14-droop")
        envelope = Envelope.of(model.envelope.limits, validation)
        return mild_error_share(replace(model, envelope=envelope))

    scores = {
        name: s.model_copy(update={"mse": 100 * s.mse, "worst_error": 10 * s.worst_error})
        for name, s in VALIDATION.scores.items()
    }
    worse = VALIDATION.model_copy(update={"scores": scores})
    assert model_error_share(VALIDATION) < model_error_share(worse)
    assert model_error_share(VALIDATION.model_copy(update={"typical_error": 0.3})) > 1


def test_the_critical_clearing_time_is_where_the_simulator_crosses_the_limit():
    def fault(duration_s):
        short = Fault(at_s=0.2, clear_s=round(0.2 + duration_s, 3), bus="4", x_pu=0.05)
        return Scenario(events=(short, TripBranch(at_s=short.clear_s, branch="4")))

    grid, judge = shipped("ieee14-droop").grid, screener()
    limit = judge.simulate([fault(0.2325)])[0].readings["vm_min_pu"].value
    found, none = critical_clearing(screener(vm_min_pu=limit), [fault(0.1), trips("3")])
    assert none is None
    assert found.secure_s < 0.2325 < found.insecure_s <= found.secure_s + 8 * TICK_S
    for duration_s, secure in ((found.secure_s, True), (found.insecure_s, False)):
        fine = simulated(grid, [fault(duration_s)], 4.0, 0.001)
        after = np.abs(fine.voltages[0, fine.time_s >= 0.2 + duration_s - 1e-9])
        assert (after.min() > limit) == secure


def test_outages_cover_what_is_in_service_and_pairs_are_all_different():
    singles = outages(ring())
    assert [each.events[0].branch for each in singles[:8]] == list("12345679")
    assert [each.events[0].bus for each in singles[8:]] == list("123")
    expected = {one.events + other.events for one, other in combinations(singles, 2)}
    assert {each.events for each in Pairs(singles)} == expected
    assert len(Pairs(singles)) == len(expected)


def test_three_windings_trip_as_one():
    windings = tuple(
        Branch.series(f"trafo3w:0:{side}", bus, "trafo3w:0:star", 0.1j)
        for side, bus in zip(("hv", "mv", "lv"), "145", strict=True)
    )
    grid = replace(ring(), branches=windings)
    assert [each.events[0].branch for each in outages(grid, "branches")] == ["trafo3w:0"]
    lines = tuple(Branch.series(f"line:{k}", "1", "4", 0.1j) for k in (1, 2, 3))
    assert len(outages(replace(grid, branches=lines), "branches")) == 3
    faults = cleared_faults(grid, ring().units.source_impedance_pu, FaultSettings())
    assert [each.events[0].bus for each in faults] == list("145")


def test_every_branch_gets_a_fault_that_can_be_run():
    grid = shipped("ieee14-droop").grid
    faults = cleared_faults(grid, grid.units.source_impedance_pu, FaultSettings())
    tripped = {e.branch for each in faults for e in each.events if isinstance(e, TripBranch)}
    assert tripped == {branch.id for branch in grid.branches}
    outcomes = simulated(grid, [Scenario(events=each.events) for each in faults], 0.2).outcomes
    assert {outcome.status for outcome in outcomes} == {"ok"}


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 50), st.integers(0, 50), st.integers(1, 10_000))
def test_the_interval_is_clopper_and_pearsons_widened_by_the_unsure(insecure, unsure, secure):
    draws = insecure + unsure + secure
    found = Probability.of(insecure, insecure + unsure, draws)
    assert found.low == pytest.approx(binomtest(insecure, draws).proportion_ci().low, abs=1e-9)
    assert found.high == pytest.approx(binomtest(insecure + unsure, draws).proportion_ci().high)

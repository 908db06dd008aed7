"""A fault excuses its own dip, for as long as protection may take, and nothing else."""

import numpy as np
import pytest

from small_grids import shipped, simulated
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener

MODEL = "ieee14-droop"


def finding(*events, **limits):
    limits = Limits(**(limits or {"vm_min_pu": 0.8}))
    return Screener(shipped(MODEL), limits, Measures(), 10.0).screen([Scenario(events=events)])[0]


def overload(from_s, until_s, size=1.0):
    return [
        LoadStep(at_s=at_s, bus="14", dp_mw=80 * share, dq_mvar=60 * share)
        for at_s, share in ((from_s, size), (until_s, -size))
    ]


@pytest.mark.parametrize("x_pu", [1000, 10, 3])
@pytest.mark.parametrize("span", [(0, 1, 7.9, 8), (1, 1.1, 1.4, 1.5), (1, 1, 1.2, 1.2)])
def test_a_slight_fault_elsewhere_hides_no_low_voltage(x_pu, span):
    at_s, from_s, until_s, clear_s = span
    events = Fault(at_s=at_s, clear_s=clear_s, bus="12", x_pu=x_pu), *overload(from_s, until_s)
    truth = simulated(shipped(MODEL).grid, [Scenario(events=events)], 10, 0.01)
    found = finding(*events)
    assert (found.verdict, found.readings["vm_min_pu"].bus) == ("insecure", "14")
    assert found.readings["vm_min_pu"].value == pytest.approx(abs(truth.voltages).min(), abs=2e-3)


@pytest.mark.parametrize("x_pu", [0, 0.2])
def test_a_fault_that_outlasts_all_protection_breaks_the_voltage_limit(x_pu):
    assert finding(Fault(at_s=0, clear_s=8, bus="14", x_pu=x_pu)).broken == ["vm_min_pu"]


def test_faults_in_a_row_share_the_time_that_is_excused():
    faults = [Fault(at_s=k, clear_s=k + 0.6, bus="14", x_pu=0.2) for k in range(2)]
    assert finding(faults[0]).verdict == "secure"
    assert finding(*faults).broken == ["vm_min_pu"]


@pytest.mark.parametrize("bus", ["4", "9", "12", "14"])
def test_a_cleared_fault_is_judged_by_what_follows_it(bus):
    fault = Fault(at_s=1, clear_s=1.1, bus=bus)
    truth = simulated(shipped(MODEL).grid, [Scenario(events=(fault,))], 10, 0.002)
    cleared = (truth.time_s < 1) | (truth.time_s >= 1.1)
    found = finding(fault)
    assert found.verdict == "secure"
    assert found.readings["vm_min_pu"].value == pytest.approx(
        np.abs(truth.voltages[0, cleared]).min(), abs=1e-3
    )


def test_a_bus_that_a_trip_has_left_behind_the_fault_is_excused_too():
    events = TripBranch(at_s=0, branch="11"), Fault(at_s=1, clear_s=1.1, bus="10")
    assert finding(*events).verdict == "secure"


def test_a_fault_does_not_restart_the_time_to_recover():
    sag = overload(1, 4, size=0.4)
    fault = Fault(at_s=2.4, clear_s=2.5, bus="14")
    for events in (sag, [*sag, fault]):
        assert finding(*events, recovery_s=2).readings["recovery_s"].value == pytest.approx(3, 0.01)

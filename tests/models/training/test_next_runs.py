"""The choice of runs to record next."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stated_machines import stated_model, three_machines
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.surrogate.weights import weights_of
from voltfold.models.grid.training.next_runs import (
    can_be_fitted,
    gaps_of,
    in_upload_order,
    most_informative,
)
from voltfold.models.grid.training.split import GroupKeys, are_fitted


def test_each_open_limit_gets_a_run_before_any_gets_a_second():
    """The fits differ in two exciters' ceilings, which only a fault nearby reaches."""
    grid = three_machines()
    units, ensemble = grid.units, np.tile(grid.units.parameters, (2, 1))
    for unit in (1, 2):
        ensemble[:, units.parameter_place(unit, "exciter.output_max_pu")] *= [[0.7], [1.3]]
    model = replace(stated_model(grid), weights=weights_of(units, ensemble))
    faults = [("2", 0.3, 0.12), ("2", 0.3, 0.11), ("2", 0.3, 0.1), ("3", 0.05, 0.1), ("1", 9, 0.1)]
    faults += [("3", 0.05, 0.09), ("3", 0, 2.0)]  # the last one slips
    scenarios = [
        Scenario(events=(Fault(at_s=0.2, clear_s=0.2 + lasts_s, bus=bus, x_pu=x_pu),))
        for bus, x_pu, lasts_s in faults
    ]
    chosen, covers = most_informative(gaps_of(model, scenarios, 3), 7, np.ones(7, dtype=bool))
    assert (set(chosen[:2]), chosen[-1], len(chosen)) == ({0, 3}, 4, 6)
    assert covers == sorted(covers, reverse=True)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(5, 20), st.lists(st.integers(0, 30), min_size=1, max_size=6, unique=True))
def test_only_the_least_useful_run_can_be_held_out(groups, outages):
    dataset = [GroupKeys(f"old {k}", str(k)) for k in range(groups)]
    runs = [GroupKeys(f"new {k}", str(k)) for k in outages]
    runs = [run for run, can in zip(runs, can_be_fitted(dataset, runs), strict=True) if can]
    assert {run.by_outage for run in runs} == {str(k) for k in outages if k % 7 != 4 or k >= groups}
    order = in_upload_order(dataset, runs)
    fitted = are_fitted([*dataset, *(runs[k] for k in order)])
    assert sorted(order) == list(range(len(runs)))
    assert fitted[:groups] == are_fitted(dataset)
    new_groups = [k for k, run in enumerate(runs) if int(run.by_outage) >= groups]
    held_out = [k for k, is_fitted in zip(order, fitted[groups:], strict=True) if not is_fitted]
    assert held_out in ([], new_groups[-1:])

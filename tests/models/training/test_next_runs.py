"""The choice of runs to record next."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stated_machines import stated_model, three_machines
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.surrogate.weights import weights_of
from voltfold.models.grid.training.next_runs import Gaps, gaps_of, most_informative
from voltfold.models.grid.training.split import HELD_OUT, GroupKeys, folds_of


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
    keys = [GroupKeys(str(k), "ABCDEFG"[k]) for k in range(7)]
    chosen = most_informative(gaps_of(model, scenarios, 3), keys, dataset_of(5), 7)
    order = [each.scenario for each in chosen]
    assert ({faults[k][0] for k in order[:2]}, order[-1], len(order)) == ({"2", "3"}, 4, 6)
    assert chosen[-1].covers < chosen[0].covers / 10


def dataset_of(groups):
    return [GroupKeys(f"old {k}", str(k)) for k in range(groups)]


def test_the_second_run_for_a_part_goes_into_another_fold():
    gaps = Gaps(np.array([[3.0], [2.9], [2.0]]), np.ones((3, 1)), np.ones(3, dtype=bool))
    keys = [GroupKeys("a", "0"), GroupKeys("b", "3"), GroupKeys("c", "1")]  # folds 0, 0 and 1
    assert [each.scenario for each in most_informative(gaps, keys, dataset_of(5), 2)] == [0, 2]


def test_one_of_six_runs_checks_the_next_version():
    gaps = Gaps(np.eye(8), np.eye(8), np.ones(8, dtype=bool))
    keys = [GroupKeys(str(k), outage) for k, outage in enumerate("40123012")]  # 4 is held out
    for count, checks in ((5, []), (6, [0])):
        chosen = most_informative(gaps, keys, dataset_of(5), count)
        assert ([c.scenario for c in chosen if not c.covers], len(chosen)) == (checks, count)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(5, 20), st.lists(st.integers(0, 30), min_size=1, max_size=7, unique=True))
def test_no_run_joins_a_held_out_group_and_one_at_most_takes_a_new_turn(groups, outages):
    dataset, keys = dataset_of(groups), [GroupKeys(f"new {k}", str(k)) for k in outages]
    sizes = np.random.default_rng(groups).random((len(keys), 3))
    chosen = most_informative(Gaps(sizes, sizes / 3, np.ones(len(keys), bool)), keys, dataset, 8)
    added = {outages[each.scenario] for each in chosen}
    assert added == {k for k in outages if k % 7 != 4 or k >= groups}
    folds = folds_of([*dataset, *(keys[each.scenario] for each in chosen)])
    assert folds[:groups] == folds_of(dataset)
    assert [fold == HELD_OUT for fold in folds[groups:]] == [not c.covers for c in chosen]
    assert folds[groups:].count(HELD_OUT) <= 1

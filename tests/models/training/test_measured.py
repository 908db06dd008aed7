"""Training on runs from several dispatches, and on the terminals of some units."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from models.training.test_recorded import unknown_ring
from small_grids import ring, simulated
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import Fault, LoadStep
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.playback.segments import samples_by_network
from voltfold.models.grid.training.recorded import pooled, replay
from voltfold.models.grid.training.train import held_out_error, train
from voltfold.models.model_file import model_files, read_model
from voltfold.models.progress import NO_PROGRESS

EVENTS = [
    *((LoadStep(at_s=0.21, bus=bus, dp_mw=mw),) for bus in "45" for mw in (-8, 8)),
    *((Fault(at_s=0.21, clear_s=0.31, bus=bus, x_pu=1),) for bus in "245"),
]


def at(grid, **changes):
    return redispatched(grid, Dispatch(**changes))


def runs_of(truth, learner=None, **changes):
    """The snapshot that a run names is one of the learner's grid."""
    snapshot = at(truth, **changes) if changes else None
    made = simulated(truth, [Scenario(events=e, snapshot=snapshot) for e in EVENTS], 2, 0.02)
    named = at(learner, **changes) if changes else None
    each = zip(made.voltages, EVENTS, strict=True)
    return [Run(f"{changes} {k}", made.time_s, v, e, named) for k, (v, e) in enumerate(each)]


def trained(grid, runs):
    return train(grid, TrainingSettings(), NO_PROGRESS, dataset=Dataset("runs", tuple(runs)))


@cache
def from_snapshots():
    """None of its runs is at the grid's own dispatch, and the source at bus 3 is out in half."""
    grid, high = unknown_ring(), {"sources": {"2": {"p_mw": 65}}}
    runs = [*runs_of(ring(), grid, **high), *runs_of(ring(), grid, **high, sources_out=["3"])]
    return *trained(grid, runs), runs


def test_runs_from_several_dispatches_train_one_model():
    model, card, runs = from_snapshots()
    assert pooled(replay(model, runs_of(ring(), model.grid, load_scale=1.1), 0)).worse < 2e-3
    ranges = card.validation.operating_ranges
    assert (ranges["2"].p_mw, ranges["3"].p_mw) == (
        pytest.approx((65, 65)),
        pytest.approx((40, 40)),
    )
    assert card.validation.typical_error < 2e-3
    again = held_out_error(model, 2, Dataset("runs", tuple(runs)))
    assert again == pytest.approx(card.validation.typical_error)


def test_trust_is_by_the_dispatches_of_the_runs_and_not_by_the_grids_own():
    model, card, runs = from_snapshots()
    scenarios = [Scenario(events=EVENTS[0], snapshot=each) for each in (runs[0].snapshot, None)]
    trust = model.trust(model.roll_out(scenarios, sample_times(2, 0.1)))
    assert trust.inside[0]
    assert not trust.inside[1] or trust.error[1] > 3 * trust.error[0]
    low_mw, high_mw = card.validation.output_ranges["2:1"].p_mw
    assert low_mw < 65 < high_mw


def at_terminals(grid, run, sources):
    parts = samples_by_network(grid, run)
    powers_pu = np.concatenate([run.source_powers_pu(grid, *part) for part in parts])
    measured = np.isin(np.arange(grid.size), grid.source_rows[sources])
    return replace(
        run,
        voltages=np.where(measured, run.voltages, np.nan),
        powers_pu=np.where(measured[grid.source_rows], powers_pu, np.nan),
    )


@pytest.mark.parametrize("is_assumed", [False, True])
def test_only_a_measured_unit_is_learned_and_the_card_says_so(is_assumed, tmp_path):
    machine = {"device": ClassicalMachine(inertia_s=4, damping_pu=10, x_pu=0.3)}
    first, second, third = ring().sources
    plant = replace(third, device=Plant(units={"a": machine, "b": machine}), assumed=is_assumed)
    truth = replace(ring(), sources=(first, second, plant))
    kept = replace(first, assumed=False)
    grid = replace(truth, sources=(kept, unknown_ring().sources[1], plant))
    if is_assumed:  # then its loads are wrong too, which a terminal does not depend on
        none = np.zeros(grid.size, dtype=complex)
        impedance_pu = grid.demand_pu / np.abs(grid.operating_point) ** 2
        grid = replace(grid, loads=Loads(none, none, impedance_pu))
    model, card = trained(grid, [at_terminals(truth, run, [1]) for run in runs_of(truth)])
    assert card.source_parameters["2"]["x_pu"] == pytest.approx(0.15, rel=0.01)
    assert (card.unrecorded_sources, card.dynamics_assumed) == (("1", "3"), is_assumed)
    assert card.source_kinds["1"].startswith("not recorded, so as stated")
    assert (card.validation.typical_error < 2e-3) != is_assumed
    for name, content in model_files(model, card).items():
        (tmp_path / name).write_bytes(content)
    loaded = read_model(tmp_path)
    assert [unit.name for unit in loaded.units.units] == ["1:1", "2:1", "3:a", "3:b"]
    assert loaded.dynamics_assumed == is_assumed

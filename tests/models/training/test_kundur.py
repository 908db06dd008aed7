"""Real machines under real faults, from another simulator's recordings."""

import json
from pathlib import Path

import numpy as np
import pytest
from benchmarks.machine_sets import RecordedSet
from pydantic import TypeAdapter

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.events import Event, Fault, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.clearing import critical_clearing
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.progress import Progress

FOLDER = Path(__file__).resolve().parents[4] / "shared" / "recordings" / "kundur"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/recordings is not there")


@pytest.fixture(scope="module")
def kundur(tmp_path_factory):
    seen, test = RecordedSet.read(FOLDER).split()
    grid = import_grid("kundur", (FOLDER / "grid.m").read_bytes(), **seen.grid_options)
    seen.save(file := tmp_path_factory.mktemp("kundur") / "runs.npz")
    model, card = train(grid, TrainingSettings(), Progress(), dataset=read_dataset(file, grid))
    events = TypeAdapter(list[tuple[Event, ...]]).validate_python(test.events)
    return model, card, test, [Scenario(events=each) for each in events]


def test_trips_that_it_never_saw_are_right_and_inside(kundur):
    model, _, test, scenarios = kundur
    rollouts = model.roll_out(scenarios, test.time_s)
    swing, drift = test.errors(rollouts.voltages)
    assert np.median(swing) < 0.003
    assert np.quantile(swing, 0.9) < 0.008
    assert np.median(drift) < 0.009
    assert model.trust(rollouts).inside.mean() >= 0.8
    assert rollouts.traces.max_residual_pu.max() < 1e-10


def test_the_card_has_the_machines_own_parameters_and_none_that_the_runs_leave_open(kundur):
    card, true = (
        kundur[1],
        {"xd_pu": 1.8, "xq_pu": 1.7, "td_transient_s": 8, "exciter.avr_gain": 20},
    )
    for bus, inertia_s in zip("1234", (6.5, 6.5, 6.175, 6.175), strict=True):
        found = card.source_parameters[bus]
        assert card.source_kinds[bus].startswith("round-rotor machine")
        assert found["inertia_s"] == pytest.approx(inertia_s, rel=0.04)
        assert found["x_subtransient_pu"] == pytest.approx(0.25, rel=0.04)
        assert "governor.valve_max_pu" not in found
        shown = {name: value for name, value in true.items() if name in found}
        assert {name: found[name] for name in shown} == pytest.approx(shown, rel=0.25)


def test_the_angle_spread_is_that_between_the_rotors(kundur):
    model, _, test, scenarios = kundur
    true = np.array(json.loads((FOLDER / "rotor_spread_degree.json").read_text()))[test.numbers]
    findings = Screener(model, Limits(), Measures(), 5).screen(scenarios)
    found = [finding.readings["angle_spread_degree"].value for finding in findings]
    assert found == pytest.approx(true, abs=1.5)


def test_the_clearing_time_is_just_below_the_recorded_one(kundur):
    [case] = json.loads((FOLDER / "clearing_s.json").read_text())
    fault = Fault(at_s=0.21, clear_s=0.31, bus=case["bus"], x_pu=case["x_pu"])
    scenario = Scenario(events=(fault, TripBranch(at_s=0.31, branch=case["branch"])))
    [found] = critical_clearing(Screener(kundur[0], Limits(), Measures(), 5), [scenario])
    assert 0.85 * case["clearing_s"][1] <= found.secure_s <= case["clearing_s"][0]

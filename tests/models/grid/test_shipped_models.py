"""The pretrained models, on scenarios that neither their training nor their validation drew."""

import shutil

import numpy as np
import pytest
from scipy.sparse import coo_array

from small_grids import PRETRAINED, load_mismatch_pu, matrix_without, shipped
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.training.comparison import compare
from voltfold.models.model_file import read_model

TEN_S = sample_times(10, 0.1)
UNSEEN = 2026


@pytest.mark.parametrize("name", BUILTIN_GRIDS)
def test_unseen_starts_are_accurate_and_meet_the_load_equations(name):
    model = shipped(name)
    starts = [Scenario(v) for v in Sampler(model.grid, UNSEEN).starts(100)]
    result = compare(model, starts, TEN_S)
    assert result.finished.all()
    assert result.mse.mean() < 1e-6 < result.nothing_changes_mse.mean() / 100
    assert result.inside.mean() > 0.9
    voltages = model.roll_out(starts, TEN_S).voltages
    assert load_mismatch_pu(model.grid, model.grid.admittance.toarray(), voltages) < 1e-10
    assert model.grid.operating_point == pytest.approx(BUILTIN_GRIDS[name]().operating_point)


@pytest.mark.parametrize("branches", [1, 2])
def test_outages_sent_as_matrices_are_accurate(branches):
    model = shipped("ieee14-droop")
    sampler = Sampler(model.grid, UNSEEN)
    outages = [[event.branch for event in sampler.switching(0, branches)] for _ in range(60)]
    scenarios = [Scenario(admittance=coo_array(matrix_without(model.grid, *o))) for o in outages]
    result = compare(model, scenarios, TEN_S)
    assert not result.wrong_status.any()
    assert result.mse.mean() < 1e-6 < result.nothing_changes_mse.mean() / 100


def test_ordinary_events_are_accurate_and_inside():
    model = shipped("ieee14-droop")
    loads = [model.grid.bus_ids[row] for row in model.grid.load_rows]
    events = [Fault(at_s=1, clear_s=1.1, bus=bus) for bus in loads]
    events += [LoadStep(at_s=0.55, bus=bus, dp_mw=20, dq_mvar=5) for bus in loads]
    result = compare(model, [Scenario(events=(event,)) for event in events], TEN_S)
    assert result.finished.all()
    assert result.inside.all()
    assert result.mse.max() < 1e-6


def test_leaving_the_validated_range_says_which_source_signal_and_time():
    model = shipped("ieee14-droop")
    absurd = Scenario(events=(SetpointStep(at_s=0.5, bus="6", dp_mw=2000),))
    rollouts = model.roll_out([Scenario(), absurd], TEN_S)
    assert model.trust(rollouts).inside.tolist() == [True, False]
    first = model.trust(rollouts).reasons[1][0]
    assert first.startswith("Source at bus 6: its active power change left the validated range")
    assert "at 0.5 s" in first


def test_a_longer_horizon_is_outside():
    model = shipped("ieee14")
    rollouts = model.roll_out([Scenario()], sample_times(11, 1))
    assert not model.trust(rollouts).inside[0]
    assert "validated only up to 10 s" in model.trust(rollouts).reasons[0][0]


def test_one_flipped_bit_in_the_weights_is_noticed(tmp_path):
    path = shutil.copytree(PRETRAINED / "ieee14", tmp_path / "copy") / "weights.safetensors"
    content = np.fromfile(path, dtype=np.uint8)
    content[-20] ^= 1
    content.tofile(path)
    with pytest.raises(UnreadableError, match="checksums"):
        read_model(path.parent)

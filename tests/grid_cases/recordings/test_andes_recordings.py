"""Grids as simulated by ANDES."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from grid_cases.recordings.samples import noisy, npz, refusal
from small_grids import simulated
from stated_machines import SOLAR, with_device
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset, read_upload
from voltfold.grid_cases.scenarios.events import Fault, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario

FOLDERS = Path(__file__).resolve().parents[4] / "shared" / "recordings"
pytestmark = pytest.mark.skipif(not FOLDERS.is_dir(), reason="../shared/recordings is not there")
both = pytest.mark.parametrize("name", ["ieee14_classical", "ieee14_detailed"])


@cache
def grid_of(name):
    content = (FOLDERS / name / "grid.m").read_bytes()
    return import_grid(name, content, frequency_hz=60, load_break_pu=0)


@cache
def voltages_of(name):
    files = sorted((FOLDERS / name).glob("run_*.csv"))
    tables = np.array([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return tables[..., 1:15] * np.exp(1j * np.radians(tables[..., 15:]))


def events_of(name):
    return list(json.loads((FOLDERS / name / "events.json").read_text()).values())


def packed(voltages, events):
    time_s, bus_ids = np.arange(301) / 50, np.arange(1, 15)
    return npz(voltages=voltages, time_s=time_s, bus_ids=bus_ids, events=json.dumps(events))


@both
def test_the_folders_are_accepted_as_they_are(name):
    upload = read_upload(FOLDERS / name, grid_of(name))
    assert upload.report == ()
    found = [each.run.voltages for each in upload.runs]
    np.testing.assert_allclose(found, voltages_of(name), rtol=0, atol=1e-14)
    assert all(2e-8 < each.noise_pu < 1e-7 for each in upload.runs)


@both
@pytest.mark.parametrize("noise_pu", [1e-4, 1e-3])
def test_added_noise_is_accepted_and_estimated(name, noise_pu):
    voltages = noisy(voltages_of(name), noise_pu)
    dataset = read_dataset(packed(voltages, events_of(name)), grid_of(name))
    np.testing.assert_array_equal([run.voltages for run in dataset.runs], voltages)
    assert dataset.noise_pu == pytest.approx(noise_pu, rel=0.03)


def test_the_default_load_break_is_refused_where_a_voltage_falls_below_it():
    grid = grid_of("ieee14_detailed")
    default = replace(grid, loads=replace(grid.loads, break_pu=0.7))
    found = refusal(FOLDERS / "ieee14_detailed", default)
    assert found.startswith("run_16.csv: ")
    assert "fit load_break_pu=0, and the grid has 0.7" in found


@both
def test_a_missing_trip_between_two_sources_is_found_behind_a_faults_clearing(name):
    events = events_of(name)
    assert events[11].pop()["branch"] == "3"
    found = refusal(packed(voltages_of(name), events), grid_of(name))
    assert found.startswith("run 11: by the events listed at 0.29 s")


@pytest.mark.parametrize("name", ["kundur", "ieee39", "npcc140", "wecc179", "ieee14_solar"])
def test_deep_faults_are_accepted_whole_under_the_load_model_that_a_refusal_names(name):
    case, runs = (FOLDERS / name / "grid.m").read_bytes(), FOLDERS / name / "runs.npz"
    found = refusal(runs, import_grid(name, case, frequency_hz=60))
    assert "import the grid again with load_model=impedance." in found
    dataset = read_dataset(runs, import_grid(name, case, frequency_hz=60, load_model="impedance"))
    with np.load(runs) as arrays:  # a run is NaN from where ANDES stopped
        frames = np.isfinite(arrays["voltages"]).all(axis=2).sum(axis=1)
    assert [len(run.time_s) for run in dataset.runs] == frames.tolist()
    assert dataset.noise_pu < 1e-7


def test_angles_against_their_weighted_mean_at_the_machines_are_refused():
    name = "ieee14_detailed"
    grid, v = grid_of(name), voltages_of(name)
    turned = np.unwrap(np.angle(v / v[:, :1]), axis=1)[..., grid.source_rows]
    relative = v * np.exp(-1j * turned @ [0.4, 0.3, 0.1, 0.1, 0.1])[..., None]
    assert "reference that moves" in refusal(packed(noisy(relative, 1e-4), events_of(name)), grid)


@pytest.mark.parametrize(("bus", "at_s"), [("8", 0.61), ("3", 0.61)])
def test_a_trip_that_is_not_listed_is_found_on_a_grid_with_an_inverter(bus, at_s):
    case = (FOLDERS / "ieee14_solar" / "grid.m").read_bytes()
    grid = import_grid("solar", case, frequency_hz=60, load_model="impedance")
    fault = Fault(at_s=0.21, clear_s=0.29, bus="9", x_pu=0.01)
    events = fault, TripSource(at_s=at_s, bus=bus)
    made = simulated(with_device(grid, "8", SOLAR), [Scenario(events=events)], 4, 0.02)
    listed = json.dumps([[fault.model_dump()]])
    upload = npz(
        voltages=made.voltages, time_s=made.time_s, bus_ids=np.arange(1, 15), events=listed
    )
    assert f"the voltage at bus {bus} jumps" in refusal(upload, grid)

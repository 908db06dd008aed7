"""Angles against a reference that moves are refused, and sources that hardly drift are not."""

import json
from dataclasses import replace

import numpy as np
import pytest

import small_grids
from grid_cases.recordings.samples import noisy, npz, refusal, ring
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.inverters.virtual_oscillator import VirtualOscillator
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.reading import read_upload
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario

STEPS = [LoadStep(at_s=0.21, bus=bus, dp_mw=mw) for bus, mw in (("4", 9), ("5", -7), ("6", 12))]
FAULTS = [Fault(at_s=0.21, clear_s=0.33, bus=bus, r_pu=0.5, x_pu=0.5) for bus in "456"]
AT_SOURCES = [TripSource(at_s=0.21, bus="3"), SetpointStep(at_s=0.21, bus="2", dp_mw=10)]
MACHINE, EQUIVALENT = ClassicalMachine(), ClassicalMachine(inertia_s=1e4)
WEIGHTS = {"centre of inertia": [0.6, 0.1, 0.3], "reference machine": [0, 1, 0]}


def with_devices(*devices):
    grid = ring()
    sources = tuple(replace(s, device=d) for s, d in zip(grid.sources, devices, strict=True))
    return replace(grid, sources=sources, loads=replace(grid.loads, break_pu=0.7))


def upload(grid, events, reference=None, noise_pu=0.0, only=slice(None)):
    rollouts = small_grids.simulated(grid, [Scenario(events=(e,)) for e in events], 4, 0.02)
    v = rollouts.voltages.copy()
    if reference:
        v[only] *= np.exp(-1j * reference_rad(grid, v[only], reference))[..., None]
    listed = json.dumps([[event.model_dump()] for event in events])
    return npz(
        voltages=noisy(v, noise_pu), time_s=rollouts.time_s, bus_ids=grid.bus_ids, events=listed
    )


def reference_rad(grid, v, reference):
    """(run, time). The events are at load buses, so the base case gives the machines' currents."""
    if reference in WEIGHTS:
        power, v = generation_pu(grid.admittance, grid.loads, v)[..., :3], v[..., :3]
        v = v + 1j * MACHINE.x_pu / grid.ratings_pu * np.conj(power / v)
    angles = np.unwrap(np.angle(v / v[:, :1]), axis=1)
    weights = WEIGHTS | {"mean angle": np.full(6, 1 / 6), "slack bus": np.eye(6)[0]}
    return angles @ weights[reference]


@pytest.mark.parametrize("events", [STEPS, FAULTS], ids=["steps", "faults"])
@pytest.mark.parametrize("reference", [*WEIGHTS, "mean angle", "slack bus"])
def test_angles_against_a_moving_reference_are_refused_with_the_way_out(reference, events):
    grid = with_devices(MACHINE, MACHINE, MACHINE)
    found = refusal(upload(grid, events, reference, noise_pu=1e-4), grid)
    assert "relative to a reference that moves: the centre of inertia" in found
    assert "frame that turns at the nominal frequency" in found


def test_one_such_run_among_good_ones_is_named():
    grid = with_devices(MACHINE, MACHINE, MACHINE)
    found = refusal(upload(grid, STEPS, "centre of inertia", only=slice(2, 3)), grid)
    assert found.startswith("run 2: by 4 s the sources' power has been off their set points")


@pytest.mark.parametrize("noise_pu", [0, 1e-4])
@pytest.mark.parametrize(
    "devices",
    [
        [MACHINE] * 3,
        [EQUIVALENT, MACHINE, MACHINE],
        [EQUIVALENT, EQUIVALENT, MACHINE],
        [Droop(k_p=0.3)] * 3,
        [VirtualOscillator(x_pu=0.15)] * 3,
    ],
    ids=["machines", "one equivalent", "two equivalents", "stiff droop", "slow oscillators"],
)
def test_true_angles_are_accepted_however_little_they_drift(devices, noise_pu):
    grid = with_devices(*devices)
    for events in (STEPS, FAULTS, AT_SOURCES):
        assert len(read_upload(upload(grid, events, noise_pu=noise_pu), grid).runs) == len(events)


def test_an_infinite_bus_keeps_the_angles_from_drifting():
    grid = BUILTIN_GRIDS["ieee14-droop"]()
    assert len(read_upload(upload(grid, STEPS[:2]), grid).runs) == 2

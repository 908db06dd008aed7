"""The small cases on which PSS/E's own traces were made, with generic models in them."""

import json
from pathlib import Path

import numpy as np
import pytest
from benchmarks.psse.measures import read_pair, trace_errors

from stated_machines import with_device
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine

SHARED = Path(__file__).resolve().parents[4] / "shared" / "psse"
TRACES = SHARED / "traces"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason="../shared/psse is not there")

SEXS = {
    "type": "static_exciter",
    "transducer_s": 0,
    "lead_s": 2.0,
    "lag_s": 5.0,
    "avr_gain": 20.0,
    "amplifier_s": 1.0,
    "output_min_pu": -50.0,
    "output_max_pu": 50.0,
}


def saturation(at_1_0, at_1_2):
    """The quadratic through PSS/E's S(1.0) and S(1.2)."""
    ratio = np.sqrt(1.2 * at_1_2 / at_1_0)
    knee = (ratio - 1.2) / (ratio - 1)
    return {"saturation_knee_pu": knee, "saturation_gain": at_1_0 / (1 - knee) ** 2}


def errors_against(case, **beside_genrou):
    """By column, with a round rotor that has the constants of the case's GENROU, and these."""
    folder = TRACES / case
    grid = read_pair(folder / "case.raw", load_model="impedance")
    genrou = grid.sources[1].device
    shared = set(genrou.record.values()) & RoundRotorMachine.model_fields.keys()
    machine = RoundRotorMachine(**genrou.model_dump(include=shared), **beside_genrou)
    events = json.loads((folder / "events.json").read_text())
    return trace_errors(with_device(grid, "102", machine), events, folder / "trace.csv")

"""The standard models, read from RAW and DYR files, against other simulators."""

import json
from pathlib import Path

import pytest
from benchmarks.psse.andes_differences import as_in_andes
from benchmarks.psse.measures import (
    has_recovered,
    psse_trace_errors,
    read_pair,
    rest_and_faults,
    trace_errors,
)

from grid_cases.devices.psse_cases import SHARED, TRACES, needs_traces
from grid_cases.importers.psse.raw_samples import TWO_AREA
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.dynamics import with_dynamics

ANDES = Path(__file__).parent / "andes_traces"
PSSE = "esac1a exac1 exst1 gast genrou genrou_no_saturation gensal hygov ieeest sexs tgov1"
SYSTEMS = "ieee14 kundur nordic44 npcc140 wecc179 wecc240"  # the benchmark also runs texas2000


@needs_traces
@pytest.mark.parametrize("case", PSSE.split())
def test_it_follows_psse(case):
    assert max(psse_trace_errors(TRACES / case).values()) < 0.005


@pytest.mark.parametrize("case", ["rotating", "static"])
def test_it_follows_andes_through_a_fault_that_drives_controls_into_their_limits(case):
    dyr, events = (ANDES / f"{case}.dyr").read_bytes(), (ANDES / "events.json").read_text()
    grid = import_grid(case, TWO_AREA.read_bytes(), dyr=dyr, load_model="impedance")
    errors = trace_errors(as_in_andes(grid), json.loads(events), ANDES / f"{case}.csv")
    assert len(errors) == 8
    assert max(errors.values()) < 0.004


@needs_traces
@pytest.mark.parametrize("name", SYSTEMS.split())
def test_a_public_system_rests_and_rides_through_a_fault(name):
    grid = with_dynamics(read_pair(SHARED / "systems" / f"{name}.raw"), None)
    moved_pu, rollouts, _ = rest_and_faults(grid, 1)
    assert moved_pu < 1e-8
    assert has_recovered(rollouts).all()
    assert grid.dynamics_assumed == (name == "nordic44")


@needs_traces
def test_an_untidy_public_system_is_read_with_all_that_it_lacks_reported():
    report = "\n".join(read_pair(SHARED / "systems" / "texas2000.raw").report)
    for words in ("GGOV1 (367)", "EXPIC1 (61)", "EXAC2 (38)", "ESAC6A (7)", "SCRX (5)"):
        assert words in report
    assert "line 204: the HYGOV record of unit 3105:1 starts outside its limits" in report

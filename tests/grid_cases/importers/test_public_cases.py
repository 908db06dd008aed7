"""Public case files against voltages solved by PYPOWER and pandapower."""

from pathlib import Path

import numpy as np
import pytest

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.power_balance import generation_pu

CASES = Path(__file__).resolve().parents[4] / "shared" / "cases"
ABSENT = pytest.param("", marks=pytest.mark.skip(reason="../shared/cases is not there"))


@pytest.mark.parametrize("name", sorted(p.stem for p in CASES.glob("expected/*.csv")) or [ABSENT])
def test_voltages_match_the_reference(name):
    (path,) = [*CASES.glob(f"matpower/{name}.m"), *CASES.glob(f"pandapower/{name}.json")]
    grid = import_grid(name, path.read_bytes())
    buses, vm_pu, va_degree = np.loadtxt(
        CASES / "expected" / f"{name}.csv", delimiter=",", skiprows=1, unpack=True
    )
    v = grid.operating_point
    rows = [grid.bus_rows[str(int(bus))] for bus in buses]
    assert np.abs(v[rows] - vm_pu * np.exp(1j * np.radians(va_degree))).max() < 1e-8
    assert np.abs(generation_pu(grid.admittance, grid.loads, v)[grid.load_rows]).max() < 1e-9
    assert np.all(grid.ratings_pu > 1.249 * np.abs(grid.source_power_pu))

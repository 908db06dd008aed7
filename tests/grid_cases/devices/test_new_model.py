"""Adding a device model is one new file: the one in docs/devices.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[3] / "docs" / "devices.md"
# A process of its own, as the catalogue is read once.
SCRIPT = """
import json, sys
from voltfold.grid_cases.devices import governors
governors.__path__.append(sys.argv[1])
sys.path.append(sys.argv[2])

from stated_machines import three_machines, unit_curves
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.scenarios.events import LoadStep

def speeds(governor, **scenario):
    stated = json.dumps({"all": {"type": "classical", "damping_pu": 2, "governor": governor}})
    grid = with_dynamics(three_machines(), Dynamics.model_validate_json(stated))
    step = LoadStep(at_s=0.1, bus="16", dp_mw=10)
    curves = unit_curves(load_grid(dump_grid(grid)), [step], 3, 0.5, **scenario)
    return curves["speed_deviation_pu"].ravel().tolist()

tuned = {bus: {"governor.lag_s": 0.4} for bus in "123"}
print(json.dumps([
    speeds({"type": "lag_governor"}, parameters=tuned),
    speeds({"type": "generic_governor", "valve_s": 0.4, "reheater_s": 0}),
]))
"""


def test_a_dropped_in_file_is_stated_stored_tuned_and_simulated(tmp_path):
    [source] = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "lag_governor.py").write_text(source)
    command = [sys.executable, "-c", SCRIPT, tmp_path, Path(__file__).parents[2] / "support"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    new, equivalent = json.loads(ran.stdout)
    assert new == pytest.approx(equivalent, abs=1e-9)
    assert min(new) < -1e-3

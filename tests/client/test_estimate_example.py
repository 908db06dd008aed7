import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "estimate_and_continue.py"


def test_the_example_finds_the_simulators_parameters_and_continues_its_window(url, monkeypatch):
    monkeypatch.setenv("VOLTFOLD_URL", url)
    names = runpy.run_path(str(EXAMPLE))
    for bus, true in names["TRUE"].items():
        assert names["estimate"].parameters[bus] == pytest.approx(true, rel=0.05)
    assert names["rollout"].reliable

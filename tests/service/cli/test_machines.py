"""What the commands say and write about a model of machines."""

import json
import re

import numpy as np
from click.testing import CliRunner

from stated_machines import CLEARED_FAULT, stated_card, stated_model, three_machines
from voltfold.service.cli import main
from voltfold.service.cli.trained import Destination

GRID = three_machines()


def test_a_trained_models_report_describes_each_source(tmp_path, capsys):
    Destination(tmp_path, "mine", tmp_path, None).deliver(stated_model(GRID), stated_card(GRID))
    report = capsys.readouterr().out
    assert "Bus 1: classical\n  Inertia H (s) 5, Damping D (pu) 20, X (pu) 0.25\n" in report
    assert re.search(r"\n  governor: .*Droop R \(pu\) 0.05,", report)
    assert "calibrated on 30 runs: 0.60% for a mild one" in report


def test_a_rollout_gives_its_error_estimate_and_saves_its_units(services, data_dir, tmp_path):
    version = services.models.add("mine", stated_model(GRID, spread=0.01), stated_card(GRID))
    scenario, out = tmp_path / "fault.json", tmp_path / "run.npz"
    scenario.write_text(json.dumps({"events": [each.model_dump() for each in CLEARED_FAULT]}))
    options = {"model": version, "scenario": scenario, "out": out, "data-dir": data_dir}
    options["plot"] = tmp_path / "run.png"
    result = CliRunner().invoke(main, ["rollout", *(f"--{k}={v}" for k, v in options.items())])
    assert result.exit_code == 0, result.output
    with np.load(out) as saved:
        assert f"estimated error: up to {saved['error_estimate'][0]:.2%}" in result.output
        assert saved["unit_rotor_angle_degree"].shape == (1, 501, 3)

"""The second paper's experiments, at an effort that only tries the code."""

from statistics import mean

import numpy as np
import pytest

from voltfold.grid_cases.errors import InputError
from voltfold.models.experiments.catalogue import load_experiment
from voltfold.models.experiments.experiment import Setup
from voltfold.models.experiments.hybrid import rlc, tables
from voltfold.models.experiments.hybrid.comparison import compare
from voltfold.models.systems.hybrid.training.runs import runs_of


def test_an_experiment_reports_each_learner_with_and_without_augmentation():
    report = load_experiment("damped-pendulum").run(Setup(effort=0.001))
    for table in report.tables:
        assert [row[0] for row in table.rows[:4]] == ["APHYNITY", "APHYNITY+", "HVAE", "HVAE+"]
        assert {len(row) for row in table.rows} == {len(table.columns)}
        assert np.isfinite([float(cell) for row in table.rows for cell in row[1:3]]).all()
    curves = [
        c for plot in report.plots for row in plot.panels for p in row for c in p.curves.values()
    ]
    assert len(curves) > 20
    assert all(x.shape == y.shape and np.isfinite(y).all() for x, y in curves)


def test_a_table_holds_the_mean_over_seeds_a_baseline_and_the_published_figure():
    study = rlc.study
    found = compare(study.plugin, study.full, Setup((0, 1), effort=0.001), ["aphynity"])
    plain, _, baseline = tables.parameter_table(found, study.published_errors).rows
    true = runs_of(study.plugin, "test", 8, None).z_e.numpy()
    errors = [100 * abs(s.z_e.numpy() / true - 1).mean() for s in found.scores["APHYNITY"]["test"]]
    assert errors[0] != errors[1]
    assert plain[2].startswith(f"{mean(errors):.2f} ± ")
    assert plain[4] == "27 ± 2"
    assert float(baseline[2]) == pytest.approx(100 * abs([2, 1] / true - 1).mean(), abs=0.01)


def test_the_double_pendulum_asks_for_its_data_before_it_trains():
    with pytest.raises(InputError, match="--measurements"):
        load_experiment("double-pendulum").run(Setup())

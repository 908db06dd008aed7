"""The first paper's experiments at a sliver of their budget, which shows only that they run."""

import pytest
import torch

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.network import Network
from voltfold.models.experiments.catalogue import EXPERIMENTS, load_experiment
from voltfold.models.experiments.experiment import Setup
from voltfold.models.experiments.pnde import pendulum
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork, DenseSystem
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.training.fitting import inverter_search
from voltfold.models.projection import Projection


def column(report, title):
    (table,) = report.tables
    labels, place = table.columns.index("Model"), table.columns.index(title)
    return {row[labels]: row[place] for row in table.rows}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_listed_experiment_exists(name):
    assert load_experiment(name).title


def test_the_grid_table_ranks_the_methods_by_their_power_error(monkeypatch):
    monkeypatch.setattr(
        inverter_search, "_add_neurons", lambda *_: None
    )  # the linear law alone, which is quick
    report = load_experiment("ieee14").run(Setup(effort=0.05))
    power, voltage = column(report, "Power MSE"), column(report, "Voltage MSE")
    assert power["PNDE, solved back"] < power["PNDE"] < power["SNDE 100"] < power["NDE"]
    assert voltage["bus-local PNDE"] < voltage["PNDE"] < voltage["nothing changes"]


def test_only_the_projected_pendulums_keep_their_rods(monkeypatch):
    monkeypatch.setattr(pendulum, "ARMS", (2,))
    errors = column(pendulum.run(Setup(effort=0.02)), "Largest constraint error")
    assert max(errors["PNDE"], errors["PNDE, local"]) < 1e-9 < errors["SNDE 200"] < errors["NDE"]


def test_the_dense_grid_jacobian_is_that_of_autodiff():
    grid = BUILTIN_GRIDS["ieee14"]()
    system = DenseSystem(grid, DenseNetwork(26, width=4, depth=1))
    projection = system.projection(Networks.of([Network.base_case(grid)], system.device))
    scales = torch.tensor([[1.05], [0.5]])  # above and below the loads' break
    u = system.voltage_state(system.equilibrium_voltage[None]) * scales
    torch.testing.assert_close(
        projection.jacobian_at(u), Projection(projection.residual).jacobian_at(u)
    )

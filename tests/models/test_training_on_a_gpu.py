"""What is trained on a GPU comes back to the CPU, and is as good as what is trained there."""

from dataclasses import replace

import pytest

from gpus import GPU, needs_gpu
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.progress import Progress
from voltfold.models.systems.plugin import Work
from voltfold.models.systems.registry import load_plugin

pytestmark = needs_gpu
SYSTEMS = {
    "fput": {"segments": 8},
    "n-pendulum": {"arms": 1},
    "damped-pendulum": {},
    "rlc": {"method": "hvae"},
    "reaction-diffusion": {},
}


def assert_on_the_cpu(model):
    assert {str(each.device) for each in model.weights.values()} == {"cpu"}


def test_a_dense_grid_model():
    settings = TrainingSettings(architecture="dense", runs=50, epochs=100, width=32, horizon_s=2)
    model, card = train(BUILTIN_GRIDS["ieee14"](), settings, Progress(), device=GPU)
    assert_on_the_cpu(model)
    score = card.validation.scores["perturbed starts"]
    assert score.mse < 0.9 * score.nothing_changes_mse


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_plugins_model(name):
    plugin = load_plugin(name)
    if plugin.kind == "hybrid":
        plugin = replace(plugin, budget=replace(plugin.budget, held_out_runs=4))
    settings, errors = plugin.settings(runs=4, epochs=1, **SYSTEMS[name]), []
    for work in Work(device=GPU), Work():
        model = plugin.train(settings, work)
        if plugin.kind == "hybrid":
            model = plugin.augment(model, {}, work, seed=0, epochs=1)
        assert_on_the_cpu(model)
        errors.append(plugin.held_out_error(model, model.card, Work()))
    assert errors[0] == pytest.approx(errors[1], rel=0.2)

"""Training on runs of a grid's own simulator."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import coo_array

from small_grids import load_mismatch_pu, matrix_without, ring
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop, output_weights_for
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import LoadStep
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training import learning
from voltfold.models.grid.training.simulated import mixed_scenarios
from voltfold.models.grid.training.train import held_out_error, train
from voltfold.models.progress import Progress

QUICK = TrainingSettings(runs=15, horizon_s=2)
DENSE = TrainingSettings(architecture="dense", runs=50, epochs=100, width=32, horizon_s=2)


class Memory(dict):
    """Checkpoints, and a crash after so many of them."""

    def __init__(self, crash_after):
        self.crash_after, self.saves = crash_after, 0

    def load(self, key):
        return self.get(key)

    def save(self, key, tensors):
        self[key], self.saves = dict(tensors), self.saves + 1
        if self.saves == self.crash_after:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def trained_ring():
    shares = []
    return *train(ring(), QUICK, Progress(lambda share, *_: shares.append(share))), shares


def test_the_devices_are_recovered_from_voltages(trained_ring):
    learned = trained_ring[1].source_parameters
    expected = {"k_p": 15, "tau_p_s": 0.5, "k_q": 0.05, "tau_q_s": 1, "x_pu": 0.15}
    assert learned["2"] == pytest.approx(expected, rel=1e-2, abs=1e-4)
    assert learned["3"] == pytest.approx({"inertia_s": 4, "damping_pu": 10, "x_pu": 0.25}, rel=1e-3)
    assert learned["1"]["x_pu"] == pytest.approx(0.3, rel=1e-3)


def test_the_card_scores_unseen_outages_beside_the_baselines(trained_ring):
    model, card, shares = trained_ring
    outages, starts = (card.validation.scores[k] for k in ("branch outages", "perturbed starts"))
    assert (outages.scenarios, outages.wrong_status) == (100, 0)
    assert outages.relative_error < 1e-3
    assert starts.mse < starts.linearised_mse < starts.nothing_changes_mse
    assert held_out_error(model, 2) == card.validation.typical_error
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert np.diff([0, *shares]).max() < 0.25


def test_training_runs_switch_no_branch():
    scenarios = mixed_scenarios(Sampler(ring(), 0), 50, 3, events=True)
    kinds = {event.type for scenario in scenarios for event in scenario.events}
    assert kinds == {"fault", "load_step", "setpoint_step", "trip_source"}
    assert all(scenario.admittance is None for scenario in scenarios)


def test_a_training_goes_on_from_its_checkpoints_to_the_same_model(trained_ring, monkeypatch):
    memory = Memory(crash_after=4)
    with pytest.raises(KeyboardInterrupt):
        train(ring(), QUICK, Progress(), checkpoints=memory)
    monkeypatch.delattr(learning, "first_pass")  # which all three sources have behind them
    model, _ = train(ring(), QUICK, Progress(), checkpoints=memory)
    assert memory.saves == 6
    torch.testing.assert_close(model.weights, trained_ring[0].weights)


def test_a_neural_network_cannot_mimic_the_linear_terms():
    rng, grid = np.random.default_rng(0), ring()
    slopes, hidden = -np.eye(3, 5, 2), rng.standard_normal((4, 6))

    def rates_at_rest(by_neuron):
        output = output_weights_for(slopes, hidden, by_neuron)
        droop = NeuralDroop(
            x_pu=0.2, hidden_weights=hidden.tolist(), output_weights=output.tolist()
        )
        units = grid.assemble([Unit(s.bus, s.rating_pu, droop) for s in grid.sources])
        return units.jacobians(units.groups[0])[0]

    with_network = rates_at_rest(5 * rng.standard_normal((3, 4)))
    assert with_network == pytest.approx(rates_at_rest(np.zeros((3, 4))), abs=1e-9)


def test_an_unstable_grid_is_refused_by_source():
    first, second, third = ring().sources
    grid = replace(
        ring(), sources=(first, second, replace(third, device=ClassicalMachine(damping_pu=-30)))
    )
    assert linearise_devices(grid).instability()
    with pytest.raises(InputError, match=r"unstable.*bus 3"):
        train(grid, QUICK, Progress())


@pytest.fixture(scope="module")
def dense():
    return train(BUILTIN_GRIDS["ieee14"](), DENSE, Progress())


def test_the_dense_model_learns_and_meets_the_constraints(dense):
    model, card = dense
    grid, score = model.grid, card.validation.scores["perturbed starts"]
    assert score.mse < 0.9 * score.nothing_changes_mse
    voltages = model.roll_out(
        [Scenario(Sampler(grid, 1).starts(1)[0])], sample_times(2, 0.1)
    ).voltages
    assert load_mismatch_pu(grid, grid.admittance.toarray(), voltages) < 1e-10
    assert (voltages[..., grid.slack_rows] == 1).all()


def test_the_dense_model_refuses_what_it_cannot_see(dense):
    model, time_s = dense[0], sample_times(1, 0.5)
    own, changed = (coo_array(matrix_without(model.grid, *ids)) for ids in ((), ("7",)))
    assert model.roll_out([Scenario(admittance=own)], time_s).outcomes[0].status == "ok"
    with pytest.raises(InputError, match=r"scenarios\[0\].admittance"):
        model.roll_out([Scenario(admittance=changed)], time_s)
    with pytest.raises(InputError, match=r"scenarios\[0\].events"):
        model.roll_out([Scenario(events=(LoadStep(at_s=0, bus="4", dp_mw=1),))], time_s)


def test_a_resumed_dense_training_ends_with_the_same_weights(dense):
    grid, memory = dense[0].grid, Memory(crash_after=7)
    with pytest.raises(KeyboardInterrupt):
        train(grid, DENSE, Progress(), checkpoints=memory)
    resumed, _ = train(grid, DENSE, Progress(), checkpoints=memory)
    assert memory.saves == DENSE.epochs
    torch.testing.assert_close(resumed.weights, dense[0].weights)

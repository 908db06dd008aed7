"""Both learners, and augmentation, on a spring whose friction the expert leaves out."""

import copy
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from voltfold.models.descent import Schedule
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.hybrid.augmentation import Synthetic, augment
from voltfold.models.hybrid.encoder import Encoder, Gaussian, Prior
from voltfold.models.hybrid.hvae import Hvae, Regularisers
from voltfold.models.hybrid.system import OBSERVED, Box, HybridSystem, joined, pick
from voltfold.models.hybrid.training import train_hybrid
from voltfold.models.ode.solver import runge_kutta
from voltfold.models.progress import Progress

SAMPLE_S, SAMPLES, FRICTION = 0.3, 6, 0.4
TRAINING, SHIFTED, WIDE = Box([2.0], [3.0]), Box([0.6], [1.2]), Box([0.5], [3.2])
LEARNERS = ["aphynity", "hvae"]


class Spring(HybridSystem):
    """z_e is the natural frequency. F_a is a friction that z_a can shift."""

    def __init__(self):
        super().__init__()
        self.steps_per_sample = 1
        self.friction = nn.Linear(1, 1)
        nn.init.zeros_(self.friction.weight)
        nn.init.zeros_(self.friction.bias)

    def learned(self, y, z_a):
        return -self.friction(z_a) * y * torch.tensor([0.0, 1.0])

    def summary(self, windows):
        return windows[OBSERVED].flatten(1)

    def predict(self, windows, z_e, z_a):
        def rate(time_s, y):
            known = torch.stack([y[:, 1], -(z_e[:, 0] ** 2) * y[:, 0]], dim=1)
            return known if z_a is None else known + self.learned(y, z_a)

        start = windows[OBSERVED][:, 0]
        return runge_kutta(rate, start, torch.zeros(()), SAMPLE_S, SAMPLES, self.steps_per_sample)

    def correction(self, windows, z_e, z_a):
        return self.learned(windows[OBSERVED], z_a[:, None])


def exact_windows(box, count, seed, friction=FRICTION):
    """By the matrix exponential, which shares nothing with the decoder."""
    rng = torch.Generator().manual_seed(seed)
    omega = box.draw(count, rng)
    matrix = torch.tensor([[0.0, 1.0], [0.0, -friction]]).repeat(count, 1, 1)
    matrix[:, 1, 0] = -(omega[:, 0] ** 2)
    times = SAMPLE_S * torch.arange(SAMPLES)[:, None, None]
    start = 0.7 + 0.6 * torch.rand(count, 1, 1, generator=rng)
    return {OBSERVED: torch.matrix_exp(matrix[:, None] * times)[..., 0] * start}, omega


def new_learner(kind, **options):
    torch.manual_seed(0)
    prior = Prior(torch.tensor([2.5]), torch.tensor([0.3]))
    encoder = Encoder.of_perceptrons(prior, 2 * SAMPLES, codes=1, width=24)
    if kind == "aphynity":
        return Aphynity(Spring(), encoder, **{"multiplier": 100.0, "ascent_rate": 100.0} | options)
    return Hvae(Spring(), encoder, TRAINING, torch.full((2,), 0.1), **options)


REAL, _ = exact_windows(TRAINING, 200, seed=0)


@cache
def trained(kind):
    learner = new_learner(kind)
    train_hybrid(learner, REAL, Schedule(50, 50, 2e-2), Progress())
    return learner


@cache
def augmented(kind):
    learner = copy.deepcopy(trained(kind))
    windows, z_e = joined([REAL, REAL]), WIDE.draw(400, torch.Generator().manual_seed(0))
    with torch.no_grad():
        observed = learner.system.predict(windows, z_e, learner.encode(windows).z_a)
    synthetic = Synthetic({OBSERVED: observed}, z_e)
    augment(learner, REAL, synthetic, Schedule(25, 50, 1e-2), Progress())
    return learner


def error_on(learner, box):
    windows, omega = exact_windows(box, 100, seed=1)
    return (learner.encode(windows).z_e / omega - 1).abs().mean().item()


def test_the_integrator_is_of_fourth_order():
    windows, omega = exact_windows(TRAINING, 5, seed=0, friction=0.0)
    errors = []
    for steps in (1, 2):
        spring = Spring()
        spring.steps_per_sample = steps
        errors.append((spring.predict(windows, omega, None) - windows[OBSERVED]).norm())
    assert torch.log2(errors[0] / errors[1]).item() == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("kind", LEARNERS)
def test_without_labels_a_learner_finds_the_parameter_and_the_missing_term(kind):
    learner = trained(kind)
    assert error_on(learner, TRAINING) < 0.02  # the middle of the range is off by 0.1
    friction = learner.system.friction(learner.encode(REAL).z_a).mean().item()
    assert friction == pytest.approx(FRICTION, rel=0.1)


@pytest.mark.parametrize("kind", LEARNERS)
def test_augmentation_mends_the_encoder_out_of_range_and_keeps_it_in_range(kind):
    before, after = (error_on(learner, SHIFTED) for learner in (trained(kind), augmented(kind)))
    assert after < min(0.08, before / 3)
    assert error_on(augmented(kind), TRAINING) < 0.03


@pytest.mark.parametrize("kind", LEARNERS)
def test_augmentation_leaves_the_decoders_weights_unchanged(kind):
    before, after = trained(kind).state_dict(), augmented(kind).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert any(name.startswith("system.") for name in before)
    assert {name.split(".")[0] for name in changed} - {"multiplier"} == {"encoder"}


def test_the_multiplier_rises_by_the_misfit_and_reaches_the_loss():
    learner, misfits = new_learner("aphynity", multiplier=0.05, ascent_rate=3.0), []
    listener = Progress(lambda share, stage, loss: misfits.append(loss))
    train_hybrid(learner, REAL, Schedule(15, 50, 3e-2), listener)
    assert learner.multiplier.item() == pytest.approx(0.05 + 3 * sum(misfits), rel=1e-4)
    # Held at its first value, the multiplier makes the correction dearer than the misfit.
    stuck = new_learner("aphynity", multiplier=0.05, ascent_rate=0.0)
    train_hybrid(stuck, REAL, Schedule(15, 50, 3e-2), Progress())
    free, held = (a.system.friction(a.encode(REAL).z_a).mean() for a in (learner, stuck))
    assert abs(held) < 0.05 < 0.1 < free


@pytest.mark.parametrize(
    ("regulariser", "reached", "spared"),
    [
        ("ppc", "system.friction.bias", None),
        ("da1", "encoder.cleaner.4.bias", "encoder.estimator.4.bias"),
        ("da2", "encoder.estimator.4.bias", "system.friction.bias"),
    ],
)
def test_each_regulariser_trains_its_own_part(regulariser, reached, spared):
    def gradients(**weights):
        learner = copy.deepcopy(trained("hvae")).double()
        learner.weights = Regularisers(**{"ppc": 0.0, "da1": 0.0, "da2": 0.0} | weights)
        learner.zero_grad()
        windows = {OBSERVED: REAL[OBSERVED].double()}
        learner.loss(windows, torch.Generator().manual_seed(0)).total.backward()
        return {name: parameter.grad for name, parameter in learner.named_parameters()}

    without, with_it = gradients(), gradients(**{regulariser: 1.0})
    assert (with_it[reached] - without[reached]).abs().max() > 1e-6
    assert spared is None or torch.allclose(with_it[spared], without[spared], rtol=0, atol=1e-9)


def test_the_estimator_reads_the_experts_own_windows_each_in_its_order():
    """Windows mixed up across the batch would leave it no better than the prior, at about 0.15."""
    errors = trained("hvae").expert_reading_error(REAL, torch.Generator().manual_seed(1))
    assert errors.mean() < 0.03


class Interrupted(Exception):
    pass


class Memory(dict):
    def load(self, key):
        return self.get(key)

    def save(self, key, tensors):
        self[key] = dict(tensors)


@pytest.mark.parametrize("kind", LEARNERS)
def test_training_that_resumes_ends_with_the_same_weights(kind):
    def crash(share, stage, loss):
        if share >= 0.5:
            raise Interrupted

    few, schedule, memory = pick(REAL, slice(40)), Schedule(4, 20), Memory()
    whole, resumed, shares = new_learner(kind), new_learner(kind), []
    train_hybrid(whole, few, schedule, Progress())
    with pytest.raises(Interrupted):
        train_hybrid(new_learner(kind), few, schedule, Progress(crash), memory)
    train_hybrid(resumed, few, schedule, Progress(lambda s, *_: shares.append(s)), memory)
    assert shares == [0.75, 1.0]
    for name, weights in whole.state_dict().items():
        assert torch.equal(weights, resumed.state_dict()[name]), name


def test_data_that_gives_no_finite_gradient_is_an_error_and_not_a_model():
    windows = {OBSERVED: torch.full((10, SAMPLES, 2), torch.nan)}
    with pytest.raises(ArithmeticError, match="finite"):
        train_hybrid(new_learner("aphynity"), windows, Schedule(1), Progress())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(mean=st.floats(-3, 3), log_deviation=st.floats(-3, 1), positive=st.booleans())
def test_gaussians_agree_with_torchs_and_priors_invert(mean, log_deviation, positive):
    ours = Gaussian(torch.tensor([[mean]]), torch.tensor([[log_deviation]]))
    theirs = torch.distributions.Normal(ours.mean, ours.log_deviation.exp())
    divergence = torch.distributions.kl_divergence(theirs, torch.distributions.Normal(0, 1))
    assert ours.divergence().item() == pytest.approx(divergence.item(), abs=1e-4)
    nll = -theirs.log_prob(torch.ones(1, 1)).item() - 0.918939
    assert ours.negative_log_likelihood(torch.ones(1, 1)).item() == pytest.approx(
        nll, rel=1e-4, abs=1e-4
    )
    prior = Prior(torch.tensor([2.0]), torch.tensor([0.5]), positive=positive)
    assert prior.to_latent(prior.to_physical(ours.mean)).item() == pytest.approx(mean, abs=1e-5)

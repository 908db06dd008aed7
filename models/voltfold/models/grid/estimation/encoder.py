"""The encoder that all of a model's sources share, and the decoder that it learns against.

Its first layer is fixed, and is `first_fit`. The networks learn what that gets wrong. z_e holds
multiples of the source's own values.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.estimation.first_fit import FirstFit
from voltfold.models.grid.surrogate.weights import Weights
from voltfold.models.hybrid.encoder import Encoder, Prior
from voltfold.models.hybrid.system import OBSERVED, HybridSystem, Windows

WIDTH = 48
NETWORK_NOISE = 0.01  # where the fit is surer than this, the networks cannot improve on it
LARGEST_CORRECTION = 3.0  # in standard deviations
_AT, _WHITENING, _COLOURING, _FIGURES = "at", "whitening", "colouring", "figures"
_SHARED_FIGURES = 4


def as_windows(fits: Sequence[FirstFit]) -> Windows:
    """A row for each. A parameter that a source lacks stays at 1, as unknown."""
    count = len(fits[0].fit.model.has)
    at, steps = np.zeros((2, len(fits), count))
    covariance, shared = np.tile(np.eye(count), (len(fits), 1, 1)), []
    for row, each in enumerate(fits):
        has, terminal, posterior = each.fit.model.has, each.fit.terminal, each.linear.posterior
        at[row, has], steps[row, has] = each.at, each.mean - each.at
        covariance[row][np.ix_(has, has)] = each.covariance
        sizes = posterior.error_pu, posterior.left_pu, each.fit.noise_pu, terminal.unrest_pu
        shared.append(np.divide(sizes, terminal.movement_pu + each.fit.noise_pu))
    colouring = np.linalg.cholesky(covariance + 1e-10 * np.eye(count))
    whitening = np.linalg.inv(colouring)
    deviations = np.linalg.norm(colouring, axis=2)
    arrays = {
        OBSERVED: (whitening @ steps[..., None])[..., 0],
        _AT: at,
        _WHITENING: whitening,
        _COLOURING: colouring,
        _FIGURES: np.log(np.c_[deviations, np.clip(shared, 1e-4, 10)]),
    }
    return {name: torch.tensor(array) for name, array in arrays.items()}


class LinearisedPlayback(HybridSystem):
    """The frozen model's playback, to first order where the first layer ended.

    What is observed is the part of the residuals that the parameters can explain, in units of its
    noise. F_a is whatever the linearisation leaves out, and z_a is F_a in those units.
    """

    def summary(self, windows: Windows) -> Tensor:
        step = (windows[_COLOURING] @ windows[OBSERVED][..., None])[..., 0]
        return torch.cat([windows[_AT] + step, step, windows[_FIGURES]], dim=1)

    def predict(self, windows: Windows, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        expert = (windows[_WHITENING] @ (z_e.log() - windows[_AT])[..., None])[..., 0]
        return expert if z_a is None else expert + z_a

    def correction(self, windows: Windows, z_e: Tensor, z_a: Tensor) -> Tensor:
        return z_a


def new_encoder(spreads: Reals) -> Encoder:
    """`spreads` (name,) are the prior's, in the logarithm."""
    count = len(spreads)
    prior = Prior(torch.ones(count), torch.tensor(spreads, dtype=torch.float32))
    return Encoder.of_perceptrons(prior, 3 * count + _SHARED_FIGURES, count, WIDTH, anchored=True)


def with_weights(network: Encoder, weights: Weights) -> Encoder:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network


def encoded(network: Encoder, fits: Sequence[FirstFit]) -> list[Reals]:
    """The logarithms of each source's multiples."""
    answers = network.encode(LinearisedPlayback().summary(as_windows(fits))).z_e.log().numpy()
    found = []
    for each, answer in zip(fits, answers, strict=True):
        largest = LARGEST_CORRECTION * each.covariance.diagonal() ** 0.5
        blurred = each.covariance + NETWORK_NOISE**2 * np.eye(len(largest))
        change = each.covariance @ np.linalg.solve(blurred, answer[each.fit.model.has] - each.mean)
        found.append(each.mean + change / np.abs(change / largest).max(initial=1))
    return found

"""How well a learner estimates and forecasts held-out runs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from voltfold.models.hybrid.learner import Learner
from voltfold.models.systems.hybrid.decoder import Decoder, summarise
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.sources import Runs

BLOWN_UP = 1e12  # the squared error of a state that is not finite


@dataclass(frozen=True, eq=False)
class Score:
    """Each run is replayed from its first sample, with what the encoder read off its history."""

    system: HybridDefinition
    runs: Runs
    z_e: Tensor
    predicted: Tensor

    @property
    def errors(self) -> Tensor:
        return squared_errors(self.system, self.predicted, self.runs.observed)

    @property
    def nothing_changes_errors(self) -> Tensor:
        """Of "nothing changes"."""
        return squared_errors(self.system, self.runs.observed[:, :1], self.runs.observed)

    @property
    def log_mse(self) -> float:
        return self._log_mean(self.errors)

    @property
    def nothing_changes_log_mse(self) -> float:
        return self._log_mean(self.nothing_changes_errors)

    @property
    def typical_error(self) -> float:
        return math.exp((self.log_mse - self.nothing_changes_log_mse) / 2)

    @property
    def parameter_error(self) -> float:
        return self._relative_error(self.z_e)

    @property
    def mean_guess_error(self) -> float:
        """Of always answering with the middle of the training range."""
        return self._relative_error(torch.tensor(self.system.typical_parameters))

    def _relative_error(self, z_e: Tensor) -> float:
        """Parameters that may be zero are scaled by their mean size, and not by their own."""
        sizes = self.runs.z_e.abs()
        positive = torch.tensor([parameter.positive for parameter in self.system.parameters])
        scales = torch.where(positive, sizes, sizes.mean(dim=0))
        return ((z_e - self.runs.z_e).abs() / scales).mean().item()

    def _log_mean(self, errors: Tensor) -> float:
        """From the history's end on; over all of a run whose start had to be estimated."""
        first = 0 if self.system.estimates_start else self.system.history_samples - 1
        return errors[:, first:].mean().clamp(min=1e-30).log().item()


@torch.no_grad()
def score(learner: Learner, runs: Runs) -> Score:
    decoder, observed = learner.system, runs.observed
    assert isinstance(decoder, Decoder)
    system = decoder.definition
    encoding = learner.encoder.encode(summarise(system, observed))
    predicted = decoder.replay(observed[:, 0], observed.shape[1], encoding.z_e, encoding.z_a)
    return Score(system, runs, encoding.z_e, predicted)


def squared_errors(system: HybridDefinition, predicted: Tensor, observed: Tensor) -> Tensor:
    """(run, time): summed over the state, or for angles the mean squared chord."""
    errors = predicted - observed
    if system.angles:
        angles = list(system.angles)
        errors[:, :, angles] = 2 * (errors[:, :, angles] / 2).sin() / len(angles) ** 0.5
    return errors.square().flatten(2).sum(dim=2).nan_to_num(BLOWN_UP).clamp(max=BLOWN_UP).double()


def misfits(system: HybridDefinition, predicted: Tensor, observed: Tensor) -> Tensor:
    """(run, time): the RMS error up to each time, as a share of that of "nothing changes"."""
    still = squared_errors(system, observed[:, :1], observed).cumsum(dim=1)
    errors = squared_errors(system, predicted, observed).cumsum(dim=1)
    return torch.where(still > 0, errors / still, 1.0).sqrt()

"""What the encoder reads by default: second moments of states, their rates and the expert's."""

import math

import torch
from torch import Tensor

from voltfold.models.systems.hybrid.definition import HybridDefinition

SLOW_MODES = 12  # differences amplify noise, most of which lies in the faster ones
SMALLEST_SIZE = 1e-6


def summarise(system: HybridDefinition, observed: Tensor, start_s: float = 0.0) -> Tensor:
    """(run, feature), of the first `history_samples`."""
    histories = observed[:, : system.history_samples]
    if system.summary is not None:
        return system.summary(histories)
    lots = system.lots(len(histories))
    return torch.cat([_moments(system, histories[rows], start_s) for rows in lots])


def _moments(system: HybridDefinition, histories: Tensor, start_s: float) -> Tensor:
    """The logarithms of the signals' sizes, then their correlations."""
    runs, intervals = len(histories), histories.shape[1] - 1
    middles = (histories[:, 1:] + histories[:, :-1]) / 2
    places = torch.arange(intervals).to(histories) + 0.5
    typical = histories.new_tensor(system.typical_parameters)
    expert = system.expert(
        (start_s + places * system.sample_s).repeat(runs),
        middles.flatten(0, 1),
        typical.expand(runs * intervals, -1),
    )
    rates, ones = histories.diff(dim=1) / system.sample_s, torch.ones_like(middles[:, :, :1])
    signals = torch.cat([middles, rates, expert.reshape(middles.shape), ones], dim=2).movedim(1, -1)
    if intervals > SLOW_MODES:
        orders = torch.arange(SLOW_MODES).to(histories)
        signals = signals @ torch.cos(places[:, None] * orders * math.pi / intervals)
    # In single precision, the correlation of two signals that are equal would be 1 plus noise,
    # which the encoder's standardisation would blow up.
    signals = signals.flatten(2).double()
    moments = signals @ signals.mT / signals.shape[2]
    sizes = moments.diagonal(dim1=1, dim2=2).sqrt().clamp(min=SMALLEST_SIZE)
    rows, columns = torch.triu_indices(sizes.shape[1], sizes.shape[1], 1)
    correlations = moments[:, rows, columns] / (sizes[:, rows] * sizes[:, columns])
    return torch.cat([sizes[:, :-1].log(), correlations], dim=1).to(histories)

"""A plugin's equations as the decoder that the learners train, and what the encoder reads."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from voltfold.models.descent import root_mean_square
from voltfold.models.hybrid.encoder import perceptron
from voltfold.models.hybrid.system import OBSERVED, HybridSystem, Windows
from voltfold.models.ode.solver import runge_kutta
from voltfold.models.systems.hybrid.definition import HybridDefinition

# Keys of the windows. What is observed is (window, segment, time, state...), without the starts.
SUMMARY, STARTS, STARTS_S = "summary", "starts", "starts_s"
SLOW_MODES = 12  # differences amplify noise, most of which lies in the faster ones
SMALLEST_SIZE = 1e-6


class CodedNetwork(nn.Module):
    """A perceptron beside a linear map, with an output that is affine in z_a.

    The linear map extrapolates where the perceptron does not, and a missing term is usually
    proportional to its unknown coefficient.
    """

    def __init__(self, inputs: int, outputs: int, codes: int, width: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.bent = perceptron(inputs, width, width, outputs * (1 + codes))
        self.straight = nn.Linear(inputs, outputs * (1 + codes), bias=False)
        # Not zero, or z_a and its effect would each wait for the other to move first.
        nn.init.normal_(self.straight.weight, std=0.01)

    def forward(self, z_a: Tensor, inputs: Tensor) -> Tensor:
        terms = (self.bent(inputs) + self.straight(inputs)).split(self.outputs, dim=-1)
        output: Tensor = terms[0]
        for term, code in zip(terms[1:], z_a.unbind(dim=1), strict=False):
            output = output.addcmul(term, code.view(-1, *[1] * (term.ndim - 1)))
        return output


class Decoder(HybridSystem):
    """Without a `width` it is the expert alone."""

    def __init__(self, system: HybridDefinition, width: int | None) -> None:
        super().__init__()
        self.definition, shape = system, system.correction
        self.network = (
            None if width is None else CodedNetwork(shape.inputs, shape.outputs, shape.codes, width)
        )

    def learned(self, y: Tensor, z_e: Tensor, z_a: Tensor) -> Tensor:
        if self.network is None:
            return torch.zeros_like(y)
        return self.definition.correction.rates(partial(self.network, z_a), y, z_e)

    def rate(self, z_e: Tensor, z_a: Tensor | None) -> Callable[[Tensor, Tensor], Tensor]:
        """From times and states to rates."""
        expert = self.definition.expert
        if z_a is None or self.network is None:
            return lambda time_s, y: expert(time_s, y, z_e)
        return lambda time_s, y: expert(time_s, y, z_e) + self.learned(y, z_e, z_a)

    def starting_state(self, first: Tensor, z_e: Tensor) -> Tensor:
        return torch.cat([first, z_e], dim=1) if self.definition.estimates_start else first

    def integrate(
        self, first: Tensor, start_s: Tensor, samples: int, z_e: Tensor, z_a: Tensor | None
    ) -> Tensor:
        """(row, time, state...), from a first observation."""
        system, start = self.definition, self.starting_state(first, z_e)
        return runge_kutta(
            self.rate(z_e, z_a), start, start_s, system.sample_s, samples, system.steps_per_sample
        )

    def measured(self, states: Tensor) -> Tensor:
        return states[:, :, : self.definition.observed_shape[0]]

    @torch.no_grad()
    def replay(self, first: Tensor, samples: int, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        """What would be observed from t = 0."""
        parts = []
        for rows in self.definition.batches(len(first)):
            start_s, codes = first.new_zeros(len(first[rows])), None if z_a is None else z_a[rows]
            parts.append(self.integrate(first[rows], start_s, samples, z_e[rows], codes))
        return self.measured(torch.cat(parts))

    def summary(self, windows: Windows) -> Tensor:
        return windows[SUMMARY]

    def expert_summary(self, windows: Windows, z_e: Tensor) -> Tensor:
        system = self.definition
        return summarise(
            system, self.replay(windows[STARTS][:, 0], system.history_samples, z_e, None)
        )

    def predict(self, windows: Windows, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        observed = windows[OBSERVED]
        _, count, intervals, *_ = observed.shape
        states = self.integrate(
            windows[STARTS].flatten(0, 1),
            windows[STARTS_S].flatten(),
            intervals + 1,
            z_e.repeat_interleave(count, dim=0),
            None if z_a is None else z_a.repeat_interleave(count, dim=0),
        )
        return self.measured(states)[:, 1:].reshape(observed.shape)

    def correction(self, windows: Windows, z_e: Tensor, z_a: Tensor) -> Tensor:
        """As a share of the expert's rates, so that one multiplier suits systems in any units."""
        count = windows[STARTS].shape[1]
        z_e, z_a = (values.repeat_interleave(count, dim=0) for values in (z_e, z_a))
        starts = self.starting_state(windows[STARTS].flatten(0, 1), z_e)
        expert = self.definition.expert(windows[STARTS_S].flatten(), starts, z_e).detach()
        shares = self.learned(starts, z_e, z_a) / root_mean_square(expert[None])
        return shares.reshape(len(windows[STARTS]), -1)


def cut_windows(system: HybridDefinition, observed: Tensor, rng: torch.Generator) -> Windows:
    """A window from each run: its first segment, and one from each equal part of the rest."""
    shape, runs = system.segments, len(observed)
    places = observed.shape[1] - shape.intervals
    shares = torch.arange(shape.count - 1) + torch.rand(runs, shape.count - 1, generator=rng)
    later = (shares * places / max(1, shape.count - 1)).long().clamp(max=places - 1)
    firsts = torch.cat([torch.zeros(runs, 1, dtype=torch.long), later], dim=1)
    samples = firsts[..., None] + torch.arange(shape.intervals + 1)
    segments = observed[torch.arange(runs)[:, None, None], samples]
    return {
        OBSERVED: segments[:, :, 1:],
        STARTS: segments[:, :, 0],
        STARTS_S: (firsts * system.sample_s).to(observed),
        SUMMARY: summarise(system, observed),
    }


def summarise(system: HybridDefinition, observed: Tensor, start_s: float = 0.0) -> Tensor:
    """(run, feature) of the first `history_samples`: by default, second moments of the states,
    their rates and the expert's."""
    histories = observed[:, : system.history_samples]
    if system.summary is not None:
        return system.summary(histories)
    batches = system.batches(len(histories))
    return torch.cat([_moments(system, histories[rows], start_s) for rows in batches])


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

"""From a window to each source's parameters, and how sure they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Window, sample_times
from voltfold.models.grid.estimation.first_fit import FirstFit, first_fit
from voltfold.models.grid.estimation.fit import SourceFit, SourceModel
from voltfold.models.grid.estimation.regression import Posterior
from voltfold.models.grid.estimation.settings import EncoderCard, Margin, TrainedEncoder
from voltfold.models.grid.estimation.terminals import terminals_of
from voltfold.models.grid.estimation.window import Reading, read_window
from voltfold.models.grid.surrogate.tuning import Tuning

UNKNOWN = 0.3  # above this relative standard deviation, a window does not show a parameter
DEVIATIONS = 1.96  # of a 95% interval
REFINING_PASSES, SETTLED = 8, 0.001
REMAINDER_SHARE = 0.3  # of what one step explains: how much of it the linearisation may miss
MISFIT_NOISES = 3.0
# `plain` is the fit alone, from the model's own values.
Method = Literal["encoder", "refined", "plain"]


class SourceEstimate(NamedTuple):
    fit: SourceFit
    vector: Reals
    posterior: Posterior
    deviations: Reals  # of the logarithms, before any margin
    misfit: float  # what noise does not account for, as a share of the source's movement


@dataclass(frozen=True, eq=False)
class Estimate:
    """Tables are (source, name), as in `Tuning`."""

    reading: Reading
    sources: Mapping[int, SourceEstimate]  # those that run in the window
    multiples: Reals  # of the model's own values; NaN where the window does not show one
    window_deviation: Reals  # relative, of the multiples
    parameters: Reals
    relative_deviation: Reals  # with the doubt in the model's own values
    factors: Reals  # (name,) of the margins

    @property
    def uncertainty(self) -> Reals:
        """Such that the interval about a value holds that about its logarithm."""
        return np.asarray(
            self.parameters * np.expm1(DEVIATIONS * self.relative_deviation) / DEVIATIONS
        )


def log_deviation(uncertainty: Reals, parameters: Reals) -> Reals:
    """The inverse of `Estimate.uncertainty`."""
    return np.asarray(np.log1p(DEVIATIONS * uncertainty / parameters) / DEVIATIONS)


def bounds_of(tuning: Tuning, card: EncoderCard) -> Reals:
    """(source, name, 2) the validated multiples of the model's present values."""
    stored = np.nan_to_num(tuning.table_of(card.stored, "stored"), nan=1.0)
    bounds = np.ones((*stored.shape, 2))
    for k, name in enumerate(tuning.names):
        if ends := card.ranges.given.get(name):
            bounds[:, k] = np.nan_to_num(ends / tuning.values[:, k, None], nan=1.0)
        else:
            bounds[:, k] = card.scale.given[name] / stored[:, k, None]
    return bounds


class Estimator:
    def __init__(self, tuning: Tuning, trained: TrainedEncoder) -> None:
        """Without weights, its answer is that of the encoder's first layer.

        Raises ValueError, KeyError or torch's RuntimeError if they do not fit the model.
        """
        self.tuning, self.card = tuning, trained.card
        self.bounds = bounds_of(tuning, self.card)
        self.doubts = np.nan_to_num(tuning.table_of(self.card.doubts, "doubts"))
        self.network, self.earlier = None, None
        if trained.weights:  # only now is torch imported, which takes seconds
            from voltfold.models.grid.estimation.encoder import new_encoder, with_weights
            from voltfold.models.grid.surrogate.format_1_fleet import FleetEncoder

            self.earlier = FleetEncoder.of(trained.weights)
            if not self.earlier:
                network = new_encoder(np.ones(len(tuning.names))).double().requires_grad_(False)
                self.network = with_weights(network, trained.weights)

    @cached_property
    def models(self) -> list[SourceModel]:
        return [SourceModel(self.tuning, k, np.log(own)) for k, own in enumerate(self.bounds)]

    def fits(self, reading: Reading) -> list[SourceFit]:
        return [SourceFit(self.models[each.source], each) for each in terminals_of(reading)]

    def estimate(
        self, grid: Grid, window: Window, method: Method, *, checked: bool = True
    ) -> Estimate:
        """`grid` is the model's, or the snapshot at which the window was measured."""
        reading = read_window(grid, window, checked=checked)
        fits = [fit for fit in self.fits(reading) if fit.model.names and not fit.terminal.is_quiet]
        if method == "plain":
            found = [_refined(fit, np.zeros(fit.size)) for fit in fits]
        else:
            firsts = list(map(first_fit, fits))
            answers = self._encoded(reading, firsts)
            found = list(map(_as_encoded, firsts, answers))
            if method == "refined":
                found = [_refined(each.fit, each.vector) for each in found]
        return self._joined(reading, found, refined=method != "encoder")

    def warm_up(self) -> None:
        """Compiles each source's playback, from rest and from a swing."""
        grid, time_s = self.tuning.grid, sample_times(2, 0.04)
        still = Window(time_s, np.tile(grid.operating_point, (len(time_s), 1)))
        for fit in self.fits(read_window(grid, still, checked=False)):
            for at_rest in (True, False):
                data = fit.terminal.data._replace(starts_in_equilibrium=np.array([at_rest]))
                own = SourceFit(fit.model, fit.terminal._replace(data=data))
                own.played(np.zeros((1, own.size)))

    def _encoded(self, reading: Reading, firsts: list[FirstFit]) -> list[Reals]:
        if self.network is not None and firsts:
            from voltfold.models.grid.estimation.encoder import encoded

            return encoded(self.network, firsts)
        if self.earlier and (values := self.earlier.parameters(reading)) is not None:
            logs = np.log(values / self.tuning.values)
            return [logs[each.fit.terminal.source] for each in firsts]
        return [each.mean for each in firsts]

    def _joined(self, reading: Reading, found: list[SourceEstimate], *, refined: bool) -> Estimate:
        tuning, sources = self.tuning, {each.fit.terminal.source: each for each in found}
        logs, deviations = np.full((2, *tuning.values.shape), np.nan)
        for source, each in sources.items():
            logs[source, tuning.has[source]] = each.fit.logs(each.vector)
            deviations[source, tuning.has[source]] = each.deviations
        margins = [self.card.margins.get(name, (Margin(),) * 2)[refined] for name in tuning.names]
        factors, floors = np.array([(each.factor, each.floor) for each in margins]).T
        deviations = np.hypot(factors * deviations, floors)
        shown: Flags = deviations < UNKNOWN
        # One that may as well lie within the validated range is taken to.
        within = logs.clip(*np.log(self.bounds).transpose(2, 0, 1))
        moves = (within - logs) * (np.abs(within - logs) < DEVIATIONS * deviations)
        logs, deviations = logs + moves, np.hypot(deviations, moves / DEVIATIONS)
        multiples, deviations = (
            np.where(shown, each, np.nan) for each in (np.exp(logs), deviations)
        )
        values, total = multiples * tuning.values, np.hypot(deviations, self.doubts)
        return Estimate(reading, sources, multiples, deviations, values, total, factors)


def _as_encoded(first: FirstFit, logs: Reals) -> SourceEstimate:
    fit, posterior = first.fit, first.linear.posterior
    # An answer that lies far from the least-squares one has an error of about that size.
    deviations = np.sqrt(first.covariance.diagonal() + ((logs - first.mean) / DEVIATIONS) ** 2)
    left_pu = posterior.left_pu
    if np.isfinite(left_pu):
        left_pu -= REMAINDER_SHARE * (posterior.error_pu - left_pu)
    vector = fit.given(posterior, logs)
    return SourceEstimate(fit, vector, posterior, deviations, _misfit(fit, left_pu))


def _refined(fit: SourceFit, start: Reals) -> SourceEstimate:
    """A rollout has the model's values for all other parameters, and so has this fit. Its
    deviations are those of one in which they are a little open."""
    posterior = fit.improved(start, REFINING_PASSES, np.array(SETTLED)).posterior
    variances = fit.log_covariance(posterior).diagonal()
    if len(fit.model.others):
        wider = SourceFit(fit.model, fit.terminal, fit.model.others)
        other = wider.linearised(np.r_[posterior.mean, np.zeros(wider.size - fit.size)]).posterior
        apart = (wider.logs(other.mean) - fit.logs(posterior.mean)) / DEVIATIONS
        variances = np.maximum(variances, wider.log_covariance(other).diagonal()) + apart**2
    misfit = _misfit(fit, posterior.left_pu)
    return SourceEstimate(fit, posterior.mean, posterior, np.abs(variances) ** 0.5, misfit)


def _misfit(fit: SourceFit, left_pu: float) -> float:
    beyond = max(left_pu, 0) ** 2 - (MISFIT_NOISES * fit.noise_pu) ** 2
    return float(max(beyond, 0) ** 0.5 / fit.terminal.movement_pu)


def power_curves(estimate: Estimate) -> dict[int, tuple[Reals, Reals]]:
    """By source, the times from the window's start; and (3, time) the active power in MW that was
    measured, and that the model plays back with its own and with the estimated parameters."""
    curves = {}
    for source, (fit, vector, *_) in estimate.sources.items():
        vectors = np.tile(vector, (2, 1))
        vectors[0, : len(fit.model.names)] = 0
        curves[source] = fit.terminal.time_s, fit.power_pu(vectors) * estimate.reading.grid.base_mva
    return curves

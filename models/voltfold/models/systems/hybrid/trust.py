"""What a hybrid model's held-out runs vouch for, and why an answer lies outside of that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from voltfold.models.hybrid.learner import Learner
from voltfold.models.systems.card import SystemValidation
from voltfold.models.systems.hybrid.decoder import summarise
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.training.scoring import Score, misfits
from voltfold.models.systems.plugin import Ranges

MARGIN = 0.1  # of a variable's span, on either side
USUAL_SHARE, MISFIT_ALLOWANCE = 0.9, 2.0  # twice the misfit that 9 in 10 held-out runs stay under
MISFIT_LIMITS = 0.02, 0.3  # below the first nobody would mind; above the second nobody would trust
_PREFIX = "envelope."
SLACK = 0.03  # of a range's end: an estimate of a value at the end may fall just beyond it
LARGEST_TYPICAL_ERROR = 0.3


@dataclass(frozen=True, eq=False)
class Envelope:
    limits: Tensor  # (2, variable): the lowest and the highest value
    misfit_limits: Tensor  # (time,) for a history that ends at that sample
    typical_code: Tensor  # z_a, where no history gives it
    example: Tensor  # a held-out starting state

    def as_weights(self) -> dict[str, Tensor]:
        return {_PREFIX + part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def taken_from(cls, weights: dict[str, Tensor], system: HybridDefinition) -> Self:
        """Removes its own entries from `weights`."""
        parts = [weights.pop(_PREFIX + part.name).double() for part in fields(cls)]
        shapes = [(2, system.state_shape[0]), (system.run_samples,), (system.codes,)]
        if [part.shape for part in parts] != [*shapes, system.state_shape]:
            raise ValueError("its envelope does not fit the system")
        return cls(*parts)


@torch.no_grad()
def envelope_of(learner: Learner, score: Score) -> Envelope:
    system, (observed, z_e) = score.system, score.runs
    limits = torch.stack(observed.movedim(2, 0).flatten(1).aminmax(dim=1))
    starts = observed[:, 0]
    if system.estimates_start:
        limits = torch.cat([limits, torch.stack(z_e.aminmax(dim=0))], dim=1)
        starts = torch.cat([starts, z_e], dim=1)
    limits += MARGIN * (limits - limits.flip(0))
    usual = misfits(system, score.predicted, observed).quantile(USUAL_SHARE, dim=0)
    codes = learner.encoder.encode(summarise(system, observed)).z_a
    # A mild start, so that it stays inside with typical parameters too.
    sizes = starts.flatten(1).norm(dim=1)
    return Envelope(
        limits.double(),
        (MISFIT_ALLOWANCE * usual).clamp(*MISFIT_LIMITS),
        codes.median(dim=0).values.double(),
        starts[sizes.argsort()[len(sizes) // 4]].double(),
    )


def validation_of(score: Score) -> SystemValidation:
    return SystemValidation(
        typical_error=score.typical_error,
        horizon_s=score.system.horizon_s,
        figures={
            "log_mse": score.log_mse,
            "nothing_changes_log_mse": score.nothing_changes_log_mse,
            "parameter_error": score.parameter_error,
            "mean_guess_parameter_error": score.mean_guess_error,
            "runs": len(score.z_e),
        },
    )


def about_model(typical_error: float) -> Iterator[str]:
    if typical_error > LARGEST_TYPICAL_ERROR:
        yield (
            f"On held-out runs this model's error was {typical_error:.2g} times that of \"nothing"
            ' changes"; train it for longer, or augment it.'
        )


def about_parameters(parameters: Mapping[str, float], ranges: Ranges) -> Iterator[str]:
    for name, value in parameters.items():
        low, high = ranges[name]
        if not low - SLACK * abs(low) <= value <= high + SLACK * abs(high):
            yield (
                f"{name} is {value:.4g}, and the model was validated from {low:.4g} to"
                f" {high:.4g}; an augment job can widen that."
            )


def about_misfit(misfit: float, limit: float) -> Iterator[str]:
    if misfit > limit:
        yield (
            f"The model does not reproduce the history: its misfit is {misfit:.2g}, and held-out"
            f" runs vouch for up to {limit:.2g}. The history may move too little, or come from a"
            " system outside the validated ranges."
        )


def about_states(system: HybridDefinition, states: Tensor, limits: Tensor) -> Iterator[str]:
    """`states` is (time, state...), and finite."""
    lowest, highest = states.movedim(1, 0).flatten(1).aminmax(dim=1)
    for variable, (low, high) in enumerate(limits.T.tolist()):
        extreme = lowest[variable] if lowest[variable] < low else highest[variable]
        if variable not in system.angles and not low <= extreme <= high:
            yield (
                f"Variable {variable} of the state reaches {extreme:.3g}; held-out runs vouch for"
                f" {low:.3g} to {high:.3g}."
            )

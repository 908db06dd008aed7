"""Why an estimate or a rollout is outside of what a hybrid model was validated on."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.plugin import Ranges

SLACK = 0.03  # of a range's end: an estimate of a value at the end may fall just beyond it
LARGEST_TYPICAL_ERROR = 0.3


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

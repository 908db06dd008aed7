"""How long a rollout of a plugin system may be, and at which times it is solved and judged."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError

MOST_HORIZONS = 50
ROUNDING = 1 + 1e-9  # output times are rounded, so the last may lie just past a horizon


class Times(NamedTuple):
    """Trust is judged at times of its own, so that it does not depend on `dt_s`."""

    all_s: Tensor
    asked: Tensor  # indices into `all_s`
    monitored: Tensor

    @classmethod
    def of(cls, asked_s: Reals, monitored_s: Tensor) -> Self:
        all_s, places = torch.cat([torch.tensor(asked_s), monitored_s]).unique(return_inverse=True)
        return cls(all_s, places[: len(asked_s)], places[len(asked_s) :])


def check_length(length_s: float, horizon_s: float) -> None:
    longest_s = MOST_HORIZONS * horizon_s
    if length_s > longest_s * ROUNDING:
        raise InputError(
            "t_end_s",
            f"can be {longest_s:g} s at most, {MOST_HORIZONS} times as long as this model was"
            " validated for.",
        )


def length_reasons(length_s: float, horizon_s: float) -> Iterator[str]:
    if length_s > horizon_s * ROUNDING:
        yield f"The model runs for {length_s:g} s, but it was validated only up to {horizon_s:g} s."

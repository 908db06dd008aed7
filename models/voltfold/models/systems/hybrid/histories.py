"""Brings a user's history to the spacing that a hybrid model reads."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.model import History

JITTER = 0.01  # of a sample's spacing
LARGEST_VALUE = 1e12  # the encoder squares them


class Stretch(NamedTuple):
    observed: Tensor  # (1, time, measured state...)
    start_s: float


def stretch_of(system: HybridDefinition, history: History, *, last: int | None = None) -> Stretch:
    """From the first sample, and no longer than a run; or else the `last` so many samples."""
    time_s, sample_s = history.time_s, system.sample_s
    if np.abs(history.states).max() > LARGEST_VALUE:
        raise InputError("states", f"must stay within {LARGEST_VALUE:g}; check their units.")
    shortest_s = (system.history_samples - 1) * sample_s
    gaps = np.diff(time_s, prepend=time_s[0]) / sample_s
    if gaps.max() > 1 + JITTER or gaps.sum() + JITTER < system.history_samples - 1:
        raise InputError(
            "time_s", f"must cover at least {shortest_s:g} s, in steps of {sample_s:g} s at most."
        )
    if last is not None:
        start_s, samples = time_s[-1] - (last - 1) * sample_s, last
    else:
        start_s, samples = time_s[0], min(system.run_samples, 1 + int(gaps.sum() + JITTER))
    states = history.states[:, : np.prod(system.observed_shape)].astype(float)
    states = states.reshape(len(time_s), *system.observed_shape)
    states[:, list(system.angles)] = np.unwrap(states[:, list(system.angles)], axis=0)
    wanted_s = start_s + sample_s * np.arange(samples)
    near = (wanted_s[0] - 4 * sample_s < time_s) & (time_s < wanted_s[-1] + 4 * sample_s)
    observed = CubicSpline(time_s[near], states[near])(wanted_s)
    return Stretch(torch.tensor(observed)[None], float(start_s))

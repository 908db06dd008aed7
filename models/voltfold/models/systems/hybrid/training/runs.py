"""The runs that a hybrid model is trained and scored on."""

from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.models.hybrid.system import Box, normal_like
from voltfold.models.ode.solver import runge_kutta
from voltfold.models.seeds import generator
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.parts import box_of
from voltfold.models.systems.hybrid.sources import Measurements, Runs, Simulator, Split


def runs_of(
    system: HybridDefinition,
    split: Split,
    count: int,
    folder: Path | None,
    *,
    seed: int = 0,
    box: Box | None = None,
) -> Runs:
    """At most `count`. A simulator draws z_e from `box`, or else from the split's own ranges."""
    rng, source = generator(get_args(Split).index(split), seed), system.source
    if isinstance(source, Measurements):
        whole = _measured(system, source, split, folder)
        members = torch.randperm(len(whole.z_e), generator=rng)[:count]
        return Runs(whole.observed[members].float(), whole.z_e[members].float())
    own = source.shifted if split == "test" else [p.training for p in system.parameters]
    z_e, hidden = (box or box_of(own)).draw(count, rng), source.hidden.draw(count, rng)
    starts = source.starts(count, rng).float()
    states = torch.cat(
        [simulate(system, starts[rows], z_e[rows], hidden[rows]) for rows in system.batches(count)]
    )
    if not states.isfinite().all():
        raise InputError(
            "ranges",
            f"make the simulator of {system.name!r} blow up. Narrow them, or give the plugin's"
            " simulator more steps per sample.",
        )
    observed = states[:, :, : system.observed_shape[0]]
    return Runs(with_noise(system, observed, rng), z_e)


def with_noise(system: HybridDefinition, observed: Tensor, rng: torch.Generator) -> Tensor:
    return observed + system.noise * normal_like(observed, rng) if system.noise else observed


def simulate(system: HybridDefinition, starts: Tensor, z_e: Tensor, hidden: Tensor) -> Tensor:
    """(run, time, state...): the true states."""
    source = system.source
    assert isinstance(source, Simulator)

    def rate(time_s: Tensor, y: Tensor) -> Tensor:
        return system.expert(time_s, y, z_e) + source.missing(y, z_e, hidden)

    if system.estimates_start:
        starts = torch.cat([starts[:, : system.observed_shape[0]], z_e], dim=1)
    start_s = starts.new_zeros(len(starts))
    return runge_kutta(
        rate, starts, start_s, system.sample_s, system.run_samples, source.steps_per_sample
    )


def _measured(
    system: HybridDefinition, source: Measurements, split: Split, folder: Path | None
) -> Runs:
    if folder is None or not folder.is_dir():
        raise InputError(
            "measurements",
            f"{system.name} learns from measured data. Name a folder that holds {source.about},"
            " with --measurements or VOLTFOLD_MEASUREMENTS.",
        )
    runs, shape = source.read(folder, split), (system.run_samples, *system.observed_shape)
    if runs.observed.shape[1:] != shape or len(runs.z_e) < 2 or not runs.observed.isfinite().all():
        raise InputError(
            "measurements",
            f"must give at least 2 finite {split} runs, each of shape {shape}. Check that the"
            f" folder holds {source.about}.",
        )
    return runs

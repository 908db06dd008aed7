"""Powers that were measured at the units' terminals. Training on those needs no load model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import norm

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.checks.alignment import Aligned, unrest_of
from voltfold.grid_cases.recordings.checks.balance import DEVIATIONS, Allowance, roughness_pu
from voltfold.grid_cases.recordings.checks.event_edges import BESIDE_EVENT_S, like_the_other_side
from voltfold.grid_cases.recordings.checks.frames import Frames, listed_rows
from voltfold.grid_cases.recordings.checks.start import NAME_ITS_SNAPSHOT, pre_event_count
from voltfold.grid_cases.recordings.completion import completed
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.wording import some_of

# How far a terminal may start from the operating point: shares of its power, and of its rating.
MAX_RATIO_ERROR, MAX_OFFSET = 0.03, 0.005
SMALL_POWER = 0.1  # of a rating; below it, an error says little of a ratio
AGREEING_DEVIATIONS = 4.5
BLEND_SHARE = 0.03  # of the other side of an event, in a frame that is dropped
SPIKE_OVER_CALM, SMALLEST_SPIKE = 5.0, 0.01  # of the steps around it, and of a rating
UNEXPLAINED_SHARE = 0.05  # of the powers' movement


class StartErrors(NamedTuple):
    """What was taken out at a run's start, and how surely: of each source's power, and then of the
    logarithm of each bus's voltage."""

    offsets: Complexes
    deviations: Reals


def without_spikes(frames: Frames, notes: list[str]) -> Frames:
    """No equation checks a measured power, so a single bad value is told by its neighbours."""
    spikes = np.zeros(len(frames.time_s), dtype=bool)
    least_pu = DEVIATIONS * _noise_pu(frames) + SMALLEST_SPIKE * frames.grid.ratings_pu
    for segment in frames.segments:
        if len(power := or_zero(frames.powers_pu[segment])) >= 5:
            first, before, own, after, last = (power[k : len(power) - 4 + k] for k in range(5))
            calm_pu = np.abs([before - first, after - before, last - after]).max(axis=0)
            beyond = np.abs(own - (before + after) / 2) > SPIKE_OVER_CALM * calm_pu + least_pu
            spikes[segment][2:-2] = beyond.any(axis=1)
    if spikes.any():
        notes.append(
            f"Rows with a spike in a power are dropped: {listed_rows(frames.rows[spikes])}."
        )
    return frames.keeping(~spikes)


def with_usable_terminals(
    frames: Frames, allowance: Allowance, start: str, notes: list[str]
) -> Frames:
    """Powers that do not start at the operating point are dropped if the voltages are enough."""
    grid, count = frames.grid, max(pre_event_count(frames), 1)
    expected, found = _at_rest_pu(frames), frames.powers_pu[:count].mean(axis=0)
    allowed = MAX_RATIO_ERROR * np.abs(expected) + MAX_OFFSET * grid.ratings_pu
    allowed += DEVIATIONS * _noise_pu(frames) / np.sqrt(count) + allowance.bias_pu
    if not len(wrong := np.flatnonzero(np.abs(found - expected) > allowed)):
        return frames
    ours, theirs = (each[wrong[0]] * grid.base_mva for each in (expected, found))
    problem = (
        f"the source at bus {grid.sources[wrong[0]].bus} starts at {theirs.real:.4g} MW and"
        f" {theirs.imag:.4g} Mvar, and has {ours.real:.4g} MW and {ours.imag:.4g} Mvar in {start}"
    )
    if not frames.has_all_sources:
        raise InputError(
            frames.name,
            f"{problem}. Power is positive out of the unit, and is that of all units on the bus."
            f" {NAME_ITS_SNAPSHOT}",
        )
    buses = some_of(grid.sources[k].bus for k in wrong)
    notes.append(f"The powers at bus {buses} are not used: {problem}.")
    powers_pu = frames.powers_pu.copy()
    powers_pu[:, wrong] = np.nan
    return replace(frames, powers_pu=powers_pu)


def calibrated(alignment: Aligned) -> tuple[Frames, StartErrors]:
    """With powers that start at the operating point: in a playback, an error there adds up."""
    frames, allowance, at_start, logarithms = alignment
    count, noise_pu = max(pre_event_count(frames), 1), _noise_pu(frames)
    pre_event = frames.powers_pu[:count]
    mean = pre_event.mean(axis=0)
    offset_pu, small = mean - _at_rest_pu(frames), (SMALL_POWER * frames.grid.ratings_pu) ** 2
    # It is a ratio error, and so grows with the power, unless the unit starts near 0.
    with np.errstate(invalid="ignore"):
        growth = (frames.powers_pu * mean.conj() + small) / (np.abs(mean) ** 2 + small)
    still = Allowance(float(noise_pu.max()), 1e-9)
    unrest_pu = unrest_of(frames.time_s[:count], or_zero(pre_event), still)
    deviations = np.r_[noise_pu, np.full(len(logarithms), allowance.noise_pu)] / np.sqrt(count)
    swings = np.r_[unrest_pu, np.full(len(logarithms), at_start.bias_pu - allowance.bias_pu)]
    # Voltages that were completed from these must not be scaled again.
    offsets = np.r_[offset_pu, logarithms * (np.nan if frames.rests_on_network else 1)]
    errors = StartErrors(offsets, deviations + swings / AGREEING_DEVIATIONS)
    return replace(frames, powers_pu=frames.powers_pu - offset_pu * growth), errors


def pooled(runs: Sequence[Run], errors: Sequence[StartErrors | None]) -> Iterator[Run]:
    """A few frames tell an instrument's error poorly. Where runs agree on it, their mean counts."""
    alike: dict[tuple[str, bytes], list[StartErrors]] = defaultdict(list)
    keys = [
        own and (run.start_key, run.known_buses.tobytes() + np.isnan(own.offsets).tobytes())
        for run, own in zip(runs, errors, strict=True)
    ]
    for key, own in zip(keys, errors, strict=True):
        if key and own:
            alike[key].append(own)
    means = {}
    for key, group in alike.items():
        offsets, deviations = (np.array(each) for each in zip(*group, strict=True))
        mean = offsets.mean(axis=0)
        allowed = AGREEING_DEVIATIONS * np.maximum(deviations, deviations.mean(axis=0))
        means[key] = np.where((np.abs(offsets - mean) <= allowed).all(axis=0), mean, np.nan)
    for run, key, own in zip(runs, keys, errors, strict=True):
        if key and own and run.powers_pu is not None:
            power_pu, logarithms = np.split(
                or_zero(own.offsets - means[key]), [len(run.powers_pu.T)]
            )
            voltages = run.voltages * np.exp(logarithms)
            run = replace(run, voltages=voltages, powers_pu=run.powers_pu + power_pu)
        yield run


def on_wrong_side(frames: Frames, allowance: Allowance) -> Flags:
    """Frames beside an event that fit their network far worse than the next ones do.

    Only the comparison counts, so the load model may be wrong.
    """
    wrong, every = like_the_other_side(frames), np.arange(len(frames.time_s))
    noise_pu = DEVIATIONS * _mismatch_noise_pu(frames, allowance)
    for index, change_s in enumerate(frames.changes_s):
        before, after = (every[segment] for segment in frames.segments[index : index + 2])
        old, new = (each.network for each in frames.equations[index : index + 2])
        for inward, own, other in (before[::-1], old, new), (after, new, old):
            count = int(np.sum(np.abs(frames.time_s[inward] - change_s) <= BESIDE_EVENT_S))
            chosen = inward[: count + 1]
            ours, theirs = (_mismatch_pu(frames, each, chosen) for each in (own, other))
            usual_pu = 3 * ours[count] if count < len(chosen) else theirs[:count] / 3
            limit_pu = np.fmax(usual_pu + noise_pu, BLEND_SHARE * theirs[:count])
            wrong[chosen[:count]] |= ours[:count] > limit_pu
    wrong[0] = False  # the start has its own check
    return wrong


def fit_the_network(frames: Frames, allowance: Allowance) -> bool:
    """Whether the powers are about those that the voltages make flow, by the loads and events."""
    every = np.arange(len(frames.time_s))
    each = zip(frames.equations, frames.segments, strict=True)
    gaps_pu = np.concatenate([_mismatch_pu(frames, eq.network, every[part]) for eq, part in each])
    moved_pu = np.linalg.norm((frames.powers_pu - _at_rest_pu(frames))[:, frames.terminals], axis=1)
    allowed_pu = UNEXPLAINED_SHARE * moved_pu.mean() + 3 * _mismatch_noise_pu(frames, allowance)
    return bool(np.mean(gaps_pu) <= allowed_pu)


def _at_rest_pu(frames: Frames) -> Complexes:
    return np.asarray(frames.grid.source_power_pu * frames.equations[0].network.online)


def _noise_pu(frames: Frames) -> Reals:
    """(source,) of each part of its power."""
    return roughness_pu(or_zero(frames.powers_pu), 4)


def _mismatch_noise_pu(frames: Frames, allowance: Allowance) -> float:
    links_pu = norm(frames.grid.admittance, axis=1)[frames.grid.source_rows]
    each_pu = np.hypot(_noise_pu(frames), allowance.noise_pu * links_pu)
    return float(np.linalg.norm(each_pu[frames.terminals]))


def _mismatch_pu(frames: Frames, network: Network, chosen: Indices) -> Reals:
    """(chosen,) between the measured powers and those that the running sources' voltages imply."""
    grid, running = frames.grid, frames.grid.source_rows[network.online]
    v = np.full((len(chosen), grid.size), np.nan, dtype=complex)
    v[:, running] = np.where(network.at_zero_volts, 0, frames.voltages[chosen])[:, running]
    power = generation_pu(network.admittance, network.loads, completed(grid, network, v))
    gaps = (frames.powers_pu[chosen] - power[:, grid.source_rows])[:, frames.terminals]
    return np.asarray(np.linalg.norm(gaps, axis=1))

"""Tells angles against a moving reference, such as the centre of inertia, from true ones.

Both meet the load equations. But where most sources supply more than their set points, the
frequency falls and all angles drift together. The voltages give those powers in any frame, and so a
least drift: that of very sluggish sources. A moving reference takes the drift out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import norm

from voltfold.grid_cases.arrays import Flags, Indices, Reals, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.checking import CheckedRun
from voltfold.grid_cases.recordings.checks.frames import (
    change_times_s,
    equations_of,
    segments_between,
)
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.wording import some_of

# The sluggish source. Machines of public test systems drift several times as far.
DROOP_PU, INERTIA_S = 0.01, 15.0
# A source may be slower still, and then hardly swings against the others either. Below this share
# of the sluggish source's swings, less drift is expected of it.
USUAL_SWING = 0.25
SWING_STEP_S, SWING_S = 0.2, 3.0
SHORTEST_S, LONGEST_S, MAX_GAP_S = 1.0, 5.0, 0.11  # of the segment that is judged
LOAD_ANGLE_RAD = 0.5  # by which a bus falls behind its source, per unit of power
SMALLEST_RAD = 0.002
# The least drift over the most that the angles allow. A suspect run may be outvoted by others.
SUSPECT, CERTAIN = 0.5, 3.0


@dataclass(frozen=True, eq=False)
class _Response:
    """A run up to the end of its first long segment between events."""

    network: Network  # of that segment
    start_s: float
    end_s: float
    time_s: Reals  # (frame,)
    span_s: Reals  # (frame,) the time nearest to it on its side of the events; 0 before the first
    accelerating_pu: Reals  # (frame, source) power above the set point, per unit of the rating

    def sluggish_rad(self, grid: Grid, at_s: Reals) -> Reals:
        """(time, frame) its angle by the swing equation, per pu of accelerating power."""
        since_s = np.maximum(at_s[:, None] - self.time_s, 0)
        settled = -np.expm1(-since_s / (2 * INERTIA_S * DROOP_PU))
        return np.asarray(-2 * np.pi * grid.frequency_hz * DROOP_PU * settled * self.span_s)


@dataclass(frozen=True, eq=False)
class _Drift:
    """Of one island's sources, over the second half of that segment."""

    run: str
    until_s: float
    sources: Indices
    sluggish_rad: Reals  # by source
    swings_rad: Reals  # (2, source) against the others: its own, and the sluggish source's
    seen_rad: float
    uncertainty_rad: float  # how far a rotor or a reference may be from the sources' median angle

    def shortfall(self, swing: Reals) -> float:
        """`swing` is each source's, as a multiple of the sluggish one's."""
        least_rad = float(_majority(self.sluggish_rad * np.clip(swing / USUAL_SWING, 0, 1) ** 2))
        # A stiff droop makes the same share of the drift as of the swings.
        share = 0.8 * max(np.median(swing), USUAL_SWING)
        follows = self.seen_rad * least_rad > share * least_rad**2
        if follows or abs(self.seen_rad) > 2 * self.uncertainty_rad:
            return 0.0
        return abs(least_rad) / (abs(self.seen_rad) + self.uncertainty_rad)


def check_drift(grid: Grid, runs: Sequence[CheckedRun]) -> None:
    drifts = [drift for run in runs for drift in _drifts(run.run.snapshot or grid, run)]
    if not drifts:
        return
    swings_rad = np.zeros((2, len(grid.sources)))
    for each in drifts:
        swings_rad[:, each.sources] += each.swings_rad
    noise_pu = [run.noise_pu for run in runs]
    noise_rad = sum(noise_pu) + 5 * np.linalg.norm(noise_pu)  # it is in the powers too
    swing = (swings_rad[0] - noise_rad) / (swings_rad[1] + 1e-10)
    shortfall = np.array([each.shortfall(swing[each.sources]) for each in drifts])
    still = [each.run for each, short in zip(drifts, shortfall, strict=True) if short > SUSPECT]
    drifting = sum(abs(each.seen_rad) > 3 * each.uncertainty_rad for each in drifts)
    if len(still) > drifting or shortfall.max() > CERTAIN:
        worst = drifts[shortfall.argmax()]
        others = [name for name in dict.fromkeys(still) if name != worst.run]
        raise InputError(
            worst.run,
            f"by {worst.until_s:g} s the sources' power has been off their set points for long"
            " enough to change the frequency and turn all angles together, but they have turned by"
            f" only {abs(np.degrees(worst.seen_rad)):.2g} degrees. So the angles are relative to a"
            " reference that moves: the centre of inertia, a reference machine, a bus or the mean"
            " angle. A model would learn a wrong frequency from them. Export them in the frame that"
            " turns at the nominal frequency, or add the reference's own angle to every bus."
            + f" These runs show it too: {some_of(others)}."
            * bool(others),
        )


def _response(grid: Grid, run: Run) -> _Response | None:
    """None if no segment is long enough, or the run does not show all that led to it."""
    changes_s = change_times_s(run.events)
    edges_s = np.minimum(np.r_[0, changes_s, np.inf], run.time_s[-1])
    networks = [each.network for each in equations_of(run.name, grid, run.events)]
    lasting = np.diff(edges_s) >= SHORTEST_S
    judged = [k for k in range(1, len(networks)) if lasting[k] and not networks[k].state.faulted]
    if not judged:
        return None
    last = judged[0]
    edges_s[last + 1] = min(edges_s[last + 1], edges_s[last] + LONGEST_S)
    time_s = run.time_s[run.time_s <= edges_s[last + 1]]
    spans_s, accelerating_pu = [], []
    for k, segment in enumerate(segments_between(time_s, changes_s)[: last + 1]):
        at_s, network, (from_s, to_s) = time_s[segment], networks[k], edges_s[k : k + 2]
        if k and (not len(at_s) or np.diff(np.r_[from_s, at_s, to_s]).max() > MAX_GAP_S):
            return None
        if len(at_s):
            spans_s.append(np.diff(np.r_[from_s, (at_s[1:] + at_s[:-1]) / 2, to_s]) * bool(k))
            power_pu = run.source_powers_pu(grid, network, segment).real
            if np.isnan(power_pu[:, network.online]).any():
                return None
            set_pu = grid.source_power_pu.real + network.setpoint_shift_pu
            accelerating_pu.append(or_zero(power_pu - set_pu) / grid.ratings_pu)
    span_s, (start_s, end_s) = np.concatenate(spans_s), edges_s[last : last + 2].tolist()
    return _Response(
        networks[last],
        start_s,
        end_s,
        time_s[: len(span_s)],
        span_s,
        np.concatenate(accelerating_pu),
    )


def _drifts(grid: Grid, checked: CheckedRun) -> Iterator[_Drift]:
    if (response := _response(grid, checked.run)) is None:
        return
    rows, accelerating_pu = grid.source_rows, response.accelerating_pu
    own = np.flatnonzero(response.time_s >= response.start_s)
    time_s, v = response.time_s[own], or_zero(checked.run.voltages[own][:, rows])
    angles_rad = np.unwrap(np.angle(v / grid.live_voltages[rows]), axis=0)

    late_s = np.linspace((response.start_s + response.end_s) / 2, response.end_s, 16)
    gains, late = response.sluggish_rad(grid, late_s).mean(axis=0), time_s >= late_s[0]
    # Beyond noise, what seems to be off its set point before any event is a calibration error.
    noise_pu = checked.noise_pu * norm(grid.admittance, axis=1)[rows] / grid.ratings_pu
    pre_event_pu = accelerating_pu[response.span_s == 0]
    count = max(len(pre_event_pu), 1)
    bias_pu = np.maximum(np.abs(pre_event_pu.sum(axis=0)) / count - 2 * noise_pu / count**0.5, 0)
    error_rad = abs(gains.sum()) * bias_pu + 3 * np.linalg.norm(gains) * noise_pu
    sluggish_rad = gains @ accelerating_pu
    sluggish_rad -= np.clip(sluggish_rad, -error_rad, error_rad)
    mean_rad, mean_pu = angles_rad[late].mean(axis=0), accelerating_pu[own[late]].mean(axis=0)

    steps_s = np.arange(time_s[0], min(response.end_s, time_s[0] + SWING_S), SWING_STEP_S)
    seen_steps = np.transpose([np.interp(steps_s, time_s, each) for each in angles_rad.T])
    sluggish_steps = response.sluggish_rad(grid, steps_s) @ accelerating_pu
    for island in _free_islands(grid, response.network):
        seen_rad = np.median(mean_rad[island])
        spread_rad = np.quantile(np.abs(mean_rad[island] - seen_rad), 0.75)
        lag_rad = LOAD_ANGLE_RAD * np.median(np.abs(mean_pu[island]))
        yield _Drift(
            checked.run.name,
            response.end_s,
            np.flatnonzero(island),
            sluggish_rad[island],
            _swings_rad(seen_steps[:, island], sluggish_steps[:, island]),
            float(seen_rad),
            float(spread_rad + lag_rad + max(SMALLEST_RAD, checked.noise_pu)),
        )


def _free_islands(grid: Grid, network: Network) -> list[Flags]:
    """The running sources of each island with no infinite bus, which has a check of its own."""
    islands = network.islands
    of_source = islands[grid.source_rows]
    free = np.setdiff1d(of_source[network.online], islands[grid.slack_rows])
    return [network.online & (of_source == island) for island in free]


def _swings_rad(seen_rad: Reals, sluggish_rad: Reals) -> Reals:
    """The size of each one's second differences; of those seen, the part that is in step."""
    bends = (np.diff(each, 2, axis=0) for each in (seen_rad, sluggish_rad))
    seen, sluggish = (each - _majority(each)[:, None] for each in bends)
    size = np.linalg.norm(sluggish, axis=0) + 1e-10
    return np.array([(seen * sluggish).sum(axis=0) / size, size])


def _majority(values: Reals) -> Reals:
    """What more than half of (..., source) reach: some may be equivalents of whole systems."""
    ranked, count = np.sort(values), values.shape[-1]
    return np.asarray(np.clip(0, ranked[..., (count - 1) // 2], ranked[..., count // 2]))

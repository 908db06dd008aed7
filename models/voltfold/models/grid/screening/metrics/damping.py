"""The damping ratio after the last event, by the logarithmic decrement of the swing's energy.

A mode's energy falls as exp(-2 sigma t), and differentiating scales it by omega_n^2. So the
sources' accelerations, squared and summed under sliding windows, give sigma / omega_n with no
fitting. Of several modes this finds the one that lasts, which is the one that matters.
"""

from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.screening.metrics.curves import Curves
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest

WINDOWS, WINDOW_SHARE = 4, 0.4  # of the time after the last event
SHORTEST_S = 3.0
# A swing has died out once it is below this share of the largest frequency deviation.
FAINT_SHARE, AT_REST_HZ = 0.03, 1e-5
LATE_ERROR_SHARE = 1 / 3  # a window's RMS error, as a share of the error at the worst moment
# The samples' spacing alone shifts a blend of modes: by this much, and by this share of it.
LEAST_MARGIN_PERCENT, BLEND_SHARE = 0.3, 0.2


def damping(curves: Curves, buses: Sequence[str], error_hz: Reals) -> Metric:
    piece, count = curves.samples.pieces[-1], len(curves.offset_hz)
    time_s, offset_hz = curves.samples.time_s[piece], curves.offset_hz[..., piece]
    if time_s[-1] - time_s[0] < SHORTEST_S:
        unknown, endless = np.full(count, np.nan), np.full(count, np.inf)
        return Metric(unknown, -endless, endless, [""] * count, unknown)

    step_s = time_s[1] - time_s[0]
    weights, middles_s = _windows(time_s[1:-1])
    changes = np.diff(np.where(np.isnan(offset_hz[..., -1:]), 0, offset_hz), axis=2)
    # einsum, unlike BLAS, rounds a scenario the same whatever its company.
    by_source = np.einsum("set,wt->sew", changes[..., 1:] ** 2 + changes[..., :-1] ** 2, weights)
    first = by_source.sum(axis=1) / 2 + 1e-300
    second = np.einsum("st,wt->sw", (np.diff(changes, axis=2) ** 2).sum(axis=1), weights)
    # By pair of windows. Of a sine, a difference is 2 sin(omega h / 2) times the sine's size.
    gain = np.sqrt((second[:, :-1] + second[:, 1:]) / (first[:, :-1] + first[:, 1:])).clip(1e-6, 2)
    omega = 2 * np.arcsin(gain / 2) / step_s
    # Both differences together do not depend on the phase, so a window need not hold a full cycle.
    earlier_hz, later_hz = (
        np.sqrt(first[:, part] + second[:, part] / gain**2) / gain
        for part in (slice(None, -1), slice(1, None))
    )

    shift_s = middles_s[1] - middles_s[0]
    per_decay = 100 / (shift_s * omega)  # from the log of two sizes' ratio to percent
    ratios = per_decay * np.log(earlier_hz / later_hz)
    unsure_share = LATE_ERROR_SHARE * error_hz[:, None] * (1 / earlier_hz + 1 / later_hz)
    margin = per_decay * unsure_share + LEAST_MARGIN_PERCENT + BLEND_SHARE * np.abs(ratios)
    faint_hz = np.fmax(FAINT_SHARE * largest(np.abs(curves.offset_hz), axis=(1, 2)), AT_REST_HZ)

    def counted(values: Reals, leeway_hz: Reals) -> Reals:
        """Only while there is a swing to speak of."""
        lively = np.maximum(earlier_hz, later_hz) > (faint_hz + leeway_hz)[:, None]
        return np.where(lively, values.clip(-100, 100), np.nan)

    found = counted(ratios, 0 * error_hz)
    pair = place_of_largest(-found, axis=1)
    value, low = -largest(-found, axis=1), -largest(-counted(ratios - margin, -error_hz), axis=1)
    high = np.fmin(-largest(-counted(ratios + margin, error_hz), axis=1), 100 + 0 * low)
    source = place_of_largest(by_source[np.arange(count), :, pair + 1], axis=1)
    return Metric(value, low, high, named(buses, source), middles_s[pair] + shift_s / 2 + 0 * value)


def _windows(time_s: Reals) -> tuple[Reals, Reals]:
    """Hann windows (window, time) that each sum to 1, and their middles."""
    width_s = WINDOW_SHARE * (time_s[-1] - time_s[0])
    middles_s = np.linspace(time_s[0] + width_s / 2, time_s[-1] - width_s / 2, WINDOWS)
    weights = np.cos(np.pi * ((time_s - middles_s[:, None]) / width_s).clip(-0.5, 0.5)) ** 2
    return weights / weights.sum(axis=1, keepdims=True), middles_s

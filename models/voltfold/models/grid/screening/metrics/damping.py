"""The damping ratio after the last event, by the logarithmic decrement of the swing's energy.

A mode's energy falls as exp(-2 sigma t), and differentiating scales it by omega_n^2. So the
sources' accelerations, squared and summed under sliding windows, give sigma / omega_n with no
fitting. Of several modes this finds the one that lasts, which is the one that matters.
"""

from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.screening.metrics.kernels.records import Figures
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest

WINDOWS, WINDOW_SHARE = 4, 0.4  # of the time after the last event
SHORTEST_S = 3.0
# A swing has died out once it is below this share of the largest frequency deviation.
FAINT_SHARE, AT_REST_HZ = 0.03, 1e-5
LATE_ERROR_SHARE = 1 / 3  # a window's RMS error, as a share of the error at the worst moment
# The samples' spacing alone shifts a blend of modes: by this much, and by this share of it.
LEAST_MARGIN_PERCENT, BLEND_SHARE = 0.3, 0.2


def damping(figures: Figures, time_s: Reals, buses: Sequence[str], error_hz: Reals) -> Metric:
    """`time_s` are the evenly spaced times of the ringing."""
    count, middles_s = len(error_hz), _middles_s(time_s)
    if not len(middles_s):
        unknown, endless = np.full(count, np.nan), np.full(count, np.inf)
        return Metric(unknown, -endless, endless, [""] * count, unknown)

    step_s = time_s[1] - time_s[0]
    first, second = figures.first_squares + 1e-300, figures.second_squares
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
    faint_hz = np.fmax(FAINT_SHARE * figures.moved_hz, AT_REST_HZ)

    def counted(values: Reals, leeway_hz: Reals) -> Reals:
        """Only while there is a swing to speak of."""
        lively = np.maximum(earlier_hz, later_hz) > (faint_hz + leeway_hz)[:, None]
        return np.where(lively, values.clip(-100, 100), np.nan)

    found = counted(ratios, 0 * error_hz)
    pair = place_of_largest(-found, axis=1)
    value, low = -largest(-found, axis=1), -largest(-counted(ratios - margin, -error_hz), axis=1)
    high = np.fmin(-largest(-counted(ratios + margin, error_hz), axis=1), 100 + 0 * low)
    source = figures.liveliest.element[np.arange(count), pair + 1]
    return Metric(value, low, high, named(buses, source), middles_s[pair] + shift_s / 2 + 0 * value)


def ringing_windows(time_s: Reals) -> Reals:
    """Hann windows (window, time but the ends) that each sum to 1. None if it is too short."""
    width_s = WINDOW_SHARE * (time_s[-2] - time_s[1])
    places = (time_s[1:-1] - _middles_s(time_s)[:, None]) / width_s
    weights = np.cos(np.pi * places) ** 2 * (np.abs(places) < 0.5)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _middles_s(time_s: Reals) -> Reals:
    half_s = WINDOW_SHARE * (time_s[-2] - time_s[1]) / 2
    count = WINDOWS if time_s[-1] - time_s[0] >= SHORTEST_S else 0
    return np.linspace(time_s[1] + half_s, time_s[-2] - half_s, count)

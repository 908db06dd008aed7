"""How far recorded voltages are from meeting the load equations, and how far noise explains it.

A bus's power mismatch is a poor yardstick: behind a short line, a little noise makes megawatts.
So the mismatch is taken back through the admittances, to the distance between each load voltage and
the one that the sources' voltages imply. That is of the size of the noise on any grid.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import SuperLU

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals, or_zero
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.completion import (
    LEAK_PU,
    are_impedances,
    can_complete,
    completed,
    load_admittance_pu,
)
from voltfold.grid_cases.sparse_lu import lu_factors

# Noise passes this many standard deviations less than once in 1e7 values, even if it is all in one
# part of the voltage.
DEVIATIONS = 8.0
NOISE_PROBES = 128
PROBE_PU = 1e-7
MAX_NOISE_GAIN = 10.0  # constant power at 0 pu would otherwise excuse anything

_LINEAR_GAINS: "WeakKeyDictionary[Network, Reals]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Allowance:
    noise_pu: float  # of each part of the noisiest voltage; it averages out
    bias_pu: float  # rounding and the source's accuracy; it does not

    def limit_pu(self, frames: int = 1) -> float:
        """For the error of a voltage, averaged over this many frames."""
        return float(DEVIATIONS * self.noise_pu / np.sqrt(frames) + self.bias_pu)

    def violation(self, errors_pu: Complexes) -> slice | None:
        """The frames of (frame, bus) from the first to the last that are beyond the limit.

        Means over ever longer windows find a lasting error that is below the noise of one frame.
        """
        count = len(errors_pu)
        if np.abs(errors_pu).max(initial=0) <= self.bias_pu:  # then so is every mean
            return None
        sums = np.cumsum(np.r_[np.zeros((1, errors_pu.shape[1])), errors_pu], axis=0)
        for width in sorted({min(4**power, count) for power in range(12)} - {0}):
            means = np.abs(sums[width:] - sums[:-width]).max(axis=1, initial=0) / width
            if len(beyond := np.flatnonzero(means > self.limit_pu(width))):
                return slice(int(beyond[0]), int(beyond[-1]) + width)
        return None


@dataclass(frozen=True, eq=False)
class Equations:
    """Those of one network. Voltages are (frame, bus), with NaN at buses that were not recorded."""

    grid: Grid
    network: Network

    @cached_property
    def rows(self) -> Indices:
        """Live buses with no running source."""
        is_left_out = self.network.at_zero_volts.copy()
        is_left_out[self.grid.slack_rows] = True
        is_left_out[self.grid.source_rows[self.network.online]] = True
        return np.flatnonzero(~is_left_out)

    def can_check(self, v: Complexes) -> bool:
        """Whether these frames have more voltages than it takes to tell all others."""
        spare = np.isfinite(v[:, self.rows]).any() or (np.abs(v[:, self._at_zero]) > 0).any()
        return bool(spare) and can_complete(self.grid, self.network, v)

    def errors_pu(self, v: Complexes) -> Complexes:
        """(frame, bus), scaled so that noise on the voltages shows at its own size."""
        if not self.can_check(v):
            return np.zeros_like(v)
        distance_pu = self._distance_pu(v)
        return np.asarray(
            distance_pu
            * (1 / self._noise_gain(v, distance_pu))
            * common_turn(self.grid, v).conj()[:, None]
        )

    def hold(self, v: Complexes, allowance: Allowance) -> bool:
        return allowance.violation(self.errors_pu(v)) is None

    def unexplained_load_pu(self, v: Complexes) -> Complexes:
        """(frame, bus) consumption that the voltages show and the network lacks."""
        power, v = np.zeros_like(v), self._completed(v)
        balance = generation_pu(self.network.admittance, self.network.loads, v)
        power[:, self.rows] = -balance[:, self.rows]
        return power

    def _noise_gain(self, v: Complexes, distance_pu: Complexes) -> Reals:
        """(bus,) Noise reaches a bus from the sources and through the loads too; a trial measures
        that. Where the equations are linear, the frames make no difference to it."""
        probes, network = _probes(self.grid.size), self.network
        if not are_impedances(network.loads) or np.isnan(v).any():
            frames = np.linspace(0, len(v) - 1, NOISE_PROBES).astype(int)
            return _gain(self._distance_pu(v[frames] + probes) - distance_pu[frames])
        if network not in _LINEAR_GAINS:  # all runs share the network before their first event
            _LINEAR_GAINS[network] = _gain(self._distance_pu(probes))
        return _LINEAR_GAINS[network]

    def _distance_pu(self, v: Complexes) -> Complexes:
        v = self._completed(v)
        distance = np.where(self._at_zero, v, 0)
        if len(self.rows):
            live = v - distance if self._at_zero.any() else v
            current = self.network.admittance @ live.T
            current += (load_admittance_pu(self.network.loads, v) * v).T
            distance[:, self.rows] = self._factors.solve(current[self.rows]).T
        return distance

    def _completed(self, v: Complexes) -> Complexes:
        return or_zero(completed(self.grid, self.network, v)) if np.isnan(v).any() else v

    @cached_property
    def _at_zero(self) -> Flags:
        return self.network.at_zero_volts

    @cached_property
    def _factors(self) -> SuperLU:
        # SciPy's own slicing would take three times as long as the factorisation.
        pattern, count = self.network.pattern, len(self.rows)
        places = np.full(pattern.size, -1)
        places[self.rows] = np.arange(count)
        rows, cols = places[pattern.rows], places[pattern.cols]
        kept = np.flatnonzero((rows >= 0) & (cols >= 0))
        kept = kept[cols[kept].argsort(kind="stable")]
        values = (self.network.admittance_values + LEAK_PU * (rows == cols))[kept]
        starts = cols[kept].searchsorted(np.arange(count + 1))
        return lu_factors(csc_array((values, rows[kept], starts), shape=(count, count)))


@lru_cache(maxsize=1)
def _probes(buses: int) -> Complexes:
    turns = np.random.default_rng(0).random((NOISE_PROBES, buses))
    return np.asarray(PROBE_PU * np.exp(2j * np.pi * turns))


def _gain(response_pu: Complexes) -> Reals:
    rms_pu = np.sqrt(np.mean(response_pu.real**2 + response_pu.imag**2, axis=0))
    return np.asarray(np.clip(rms_pu / PROBE_PU, 1, MAX_NOISE_GAIN))


def common_turn(grid: Grid, v: Complexes) -> Complexes:
    """(frame,) the unit number by which all voltages together have turned from the grid's own."""
    return np.asarray(np.exp(1j * np.angle(or_zero(v) @ np.conj(grid.operating_point))))


def from_equilibrium_pu(grid: Grid, v: Complexes) -> Complexes:
    """(..., bus) once that turn is taken out; 0 at a bus that was not recorded."""
    return or_zero(v / common_turn(grid, v)[..., None] - grid.operating_point)


def roughness_pu(series: Complexes, order: int) -> Reals:
    """(bus,) the standard deviation of the white noise in each part of (frame, bus).

    Differences remove whatever is smooth, such as the error that a wrong grid leaves, and the few
    large ones at events are left out. So neither passes as noise.
    """
    spread = np.sum(np.diff(np.eye(order + 1), order) ** 2)
    squares = np.abs(np.diff(series, order, axis=0)) ** 2 / (2 * spread)
    usual = squares <= 10 * np.quantile(squares, 0.75, axis=0)
    return np.asarray(np.sqrt((squares * usual).sum(axis=0) / usual.sum(axis=0)))

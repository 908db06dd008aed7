"""The grid linearised at its operating point: a baseline for models, and their stability check."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    DV,
    MAGNITUDE_RATE,
    MEASURED_SIGNALS,
    VOLTAGE_RATES,
)
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.power_balance import generation_jacobian
from voltfold.grid_cases.wording import some_of

# Without an infinite bus, turning all angles alike is a mode at exactly 0, give or take rounding.
NEUTRAL_PER_S = 1e-5


@dataclass(frozen=True, eq=False)
class Linearisation:
    """d(state)/dt = `rates` state. The state is every de, every angle, then each hidden state."""

    grid: Grid
    rates: Reals  # (state, state)
    voltages: Complexes  # (bus, 2 source) the bus voltages' change by de and angle
    signals: Reals  # (source, measured signal, 2 source) likewise

    def rollout(self, starts: Complexes, time_s: Reals) -> Complexes:
        """(scenario, bus) to (scenario, time, bus), at evenly spaced times."""
        rows, rest = self.grid.source_rows, self.grid.operating_point
        at_sources, change = self.voltages[rows], (starts - rest)[:, rows].T
        state = np.zeros((len(self.rates), len(starts)))
        state[: 2 * len(rows)] = np.linalg.solve(
            np.r_[at_sources.real, at_sources.imag], np.r_[change.real, change.imag]
        )
        advance = linalg.expm(self.rates * (time_s[1] - time_s[0]))
        result = np.empty((len(starts), len(time_s), self.grid.size), dtype=complex)
        for sample in range(len(time_s)):
            result[:, sample] = rest + (self.voltages @ state[: 2 * len(rows)]).T
            state = advance @ state
        return result

    def instability(self, neutral_per_s: float = NEUTRAL_PER_S) -> str | None:
        """The fastest-growing mode and the sources behind it, in words; None if none grows."""
        if not len(self.rates) or linalg.eigvals(self.rates).real.max() < neutral_per_s:
            return None
        values, left, right = linalg.eig(self.rates, left=True)
        worst = values.real.argmax()
        participation = np.abs(left[:, worst] * right[:, worst])
        share = participation.reshape(-1, len(self.grid.sources)).sum(axis=0)
        leading = [i for i in np.argsort(-share) if share[i] >= 0.2 * share.max()]
        buses = some_of([self.grid.sources[i].bus for i in leading])
        frequency_hz = abs(values[worst].imag) / (2 * np.pi)
        return (
            f"a mode at {frequency_hz:.2f} Hz grows at {values[worst].real:.3g} per second,"
            f" mainly in the sources at bus {buses}"
        )


def linearise(grid: Grid, impedance_pu: Complexes, slopes: Reals) -> Linearisation:
    """For sources behind `impedance_pu` whose rates have these `slopes` (source, rate, signal)."""
    count, states = len(grid.sources), slopes.shape[1]
    voltages, power = _network_response(grid, impedance_pu)
    terminal = grid.operating_point[grid.source_rows, None]
    signals = np.zeros((count, MEASURED_SIGNALS, 2 * count))
    signals[:, DP] = power.real / grid.ratings_pu[:, None]
    signals[:, DQ] = power.imag / grid.ratings_pu[:, None]
    signals[:, DV] = (voltages[grid.source_rows] * terminal.conj()).real / np.abs(terminal)
    signals[:, DE, :count] = np.eye(count)
    rates = np.zeros((states, count, states, count))
    by_emf = np.einsum("drs,dsk->rdk", slopes[:, :, :MEASURED_SIGNALS], signals)
    rates[:, :, [MAGNITUDE_RATE, ANGLE_RATE]] = by_emf.reshape(states, count, 2, count)
    own = np.arange(count)
    rates[:, own, VOLTAGE_RATES:, own] = slopes[:, :, MEASURED_SIGNALS:]
    return Linearisation(grid, rates.reshape(states * count, states * count), voltages, signals)


def linearise_devices(grid: Grid) -> Linearisation:
    """With the grid's own physical device models."""
    return linearise(grid, grid.device_impedance_pu, grid.device_slopes)


def _network_response(grid: Grid, impedance_pu: Complexes) -> tuple[Complexes, Complexes]:
    """How the bus voltages and the sources' powers change with each de and each angle."""
    count, size, v = len(grid.sources), grid.size, grid.operating_point
    rows, everywhere = grid.source_rows, np.arange(size)
    if not count:
        return np.zeros((size, 0), dtype=complex), np.zeros((0, 0), dtype=complex)
    jacobian = generation_jacobian(grid.admittance, grid.loads, v, everywhere, everywhere)
    by_v = jacobian[:size] + 1j * jacobian[size:]
    unit = sparse.hstack([sparse.eye_array(size), 1j * sparse.eye_array(size)], format="csr")
    # A source's equation is v + z conj(S / v) = e, which also holds for z = 0.
    z, terminal = impedance_pu[:, None], v[rows, None]
    current_change = by_v[rows] / terminal - unit[rows] * (
        grid.source_power_pu[:, None] / terminal**2
    )
    equations = sparse.vstack(
        [unit[rows] + current_change.conj() * z, by_v[grid.load_rows], unit[grid.slack_rows]]
    )
    emf = grid.emf_pu(impedance_pu)
    wanted = np.zeros((size, 2 * count), dtype=complex)
    wanted[:count] = np.c_[np.diag(emf / np.abs(emf)), np.diag(1j * emf)]
    factors = splu(sparse.vstack([equations.real, equations.imag], format="csc"))
    change = factors.solve(np.r_[wanted.real, wanted.imag])
    return change[:size] + 1j * change[size:], by_v[rows] @ change

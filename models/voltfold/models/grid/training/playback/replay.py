"""Plays a source's runs back to a unit, for many sets of parameters at once."""

from copy import copy
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.equations import OPERATING_POINT_ROWS, TERMINAL_ROWS, Equations
from voltfold.grid_cases.devices.unit_set import operating_point_rows
from voltfold.models.grid.simulation.cpu.codegen import address_of, vectorised
from voltfold.models.grid.simulation.cpu.kernels.elimination import slots
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.kernels.records import EMF, RATES, UnitTable
from voltfold.models.grid.simulation.cpu.workspace import aligned_zeros
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.grid.training.playback.kernel import CHANNELS, Drive, Lanes, play

TIE_PU = 0.2  # the virtual reactance, on the unit's own base: about what a grid presents
# In the grid, a slow error of power adds up to one of angle. The virtual tie would hide it, so its
# integral is a residual too, and below this frequency it outweighs the current's.
ENERGY_RAD_S = 2.0


class Variants(NamedTuple):
    """Of one unit."""

    equations: Equations
    parameters: Reals  # (parameter, variant)
    impedance_pu: Complexes  # (variant,) on the unit's rating


class Playback:
    """Of some of a source's runs. Errors are currents, on the grid's base."""

    def __init__(
        self, data: SourceData, rating_pu: float, base_pu: float, frequency_hz: float
    ) -> None:
        """`base_pu` is how large the unit really is, which its rating may not say."""
        self._data, self._rating_pu, self._frequency_hz = data, rating_pu, frequency_hz
        tie_pu = data.readable * (TIE_PU / base_pu)
        # A unit with no impedance of its own is only ever unreadable once it has tripped.
        tie_pu = np.maximum(tie_pu, 1e-6 / base_pu)
        weight_s, voltage = data.weight_s * data.readable, data.voltage[:, 0]
        self._drive = Drive(
            data.step_s,
            np.sqrt(weight_s),
            data.voltage - 1j * tie_pu[:, None] * data.current,
            tie_pu,
            data.current[:, 0].copy(),
            ENERGY_RAD_S * weight_s * voltage.conj(),
            data.setpoint_step_pu,
        )
        self._checked = np.flatnonzero(weight_s)
        self._select(np.arange(len(data.starts_in_equilibrium)), np.inf)

    def __len__(self) -> int:
        return len(self.runs)

    def of_runs(self, runs: Indices | None = None, until_s: float = np.inf) -> Self:
        """Only these, each up to so long after its first disturbance."""
        some = copy(self)
        some._select(self.runs if runs is None else runs, until_s)
        return some

    def _select(self, runs: Indices, until_s: float) -> None:
        """A run ends with its last residual. One that has none is left out."""
        data = self._data
        checked = self._checked[data.elapsed_s[self._checked] <= until_s]
        firsts, ends = (checked.searchsorted(data.run_steps[runs + k]) for k in (0, 1))
        self.runs, firsts, ends = (each[ends > firsts] for each in (runs, firsts, ends))
        self.first_rows: Indices = CHANNELS * np.cumsum([0, *(ends - firsts)])
        self._spans = np.c_[data.run_steps[self.runs], checked[ends - 1] + 1, self.first_rows[:-1]]
        turn = np.exp(1j * np.angle(data.voltage[checked, 0] / data.equilibrium_voltage))
        moved = np.abs(data.current[checked, 0] - data.equilibrium_current * turn) ** 2
        total = np.cumsum(np.r_[0, moved * data.weight_s[checked]])
        # (run,) the integral of the squared change of the current, in the frame of the voltage
        self.movement: Reals = total[ends] - total[firsts]

    def squares(self, variants: Variants) -> Reals:
        """(run, variant) the sum of the squared residuals; huge where a run blew up."""
        return self._play(variants, rows=0)[0]

    def residuals(self, variants: Variants) -> tuple[Reals, Reals]:
        """`squares`, and the (row, variant) residuals, which may be NaN."""
        return self._play(variants, rows=int(self.first_rows[-1]))

    def _play(self, variants: Variants, rows: int) -> tuple[Reals, Reals]:
        equations, count = variants.equations, len(variants.impedance_pu)
        vectors = -(-count // WIDTH)
        lanes = np.minimum(np.arange(vectors * WIDTH), count - 1)
        impedance_pu = variants.impedance_pu[lanes] / self._rating_pu
        constants, starts = self._initial_values(
            equations, variants.parameters[:, lanes], impedance_pu
        )
        states = vectors * len(equations.states)
        work = Lanes(
            constants=constants,
            impedance=_by_vector(np.stack([impedance_pu.real, impedance_pu.imag])),
            starts=starts,
            state=aligned_zeros(states),
            trial=aligned_zeros(states),
            slopes=aligned_zeros(4 * states),
            emf=aligned_zeros(2 * vectors),
            terminals=aligned_zeros(TERMINAL_ROWS * vectors),
            signals=aligned_zeros(equations.signals * vectors),
            admittance=aligned_zeros(2 * vectors).reshape(vectors, 2, WIDTH),
            energy=aligned_zeros(vectors),
        )
        squares, residuals = (
            np.zeros((len(self.runs), vectors, WIDTH)),
            np.empty((rows * vectors, WIDTH)),
        )
        play(_unit_table(equations, vectors), self._drive, work, self._spans, squares, residuals)
        squares = np.nan_to_num(squares.reshape(-1, len(lanes))[:, :count], nan=1e50, posinf=1e50)
        return squares, residuals.reshape(rows, len(lanes))[:, :count]

    def _initial_values(
        self, equations: Equations, parameters: Reals, impedance_pu: Complexes
    ) -> tuple[Reals, Reals]:
        """The constants, and the states for each run or for all, as in `Lanes`."""
        data, rows = self._data, (len(parameters), OPERATING_POINT_ROWS)
        voltage, current = np.array(data.equilibrium_voltage), np.array(data.equilibrium_current)
        emf, rating_pu = voltage + impedance_pu * current, np.array(self._rating_pu)
        point = operating_point_rows(voltage, current, emf, rating_pu, self._frequency_hz)
        inputs = _by_vector(np.vstack([parameters, *np.broadcast_arrays(*point)]))
        constants = vectorised(equations.constants, rows)(inputs).reshape(-1, WIDTH)
        in_equilibrium, first = data.starts_in_equilibrium[self.runs, None], self._spans[:, :1]
        if in_equilibrium.all():
            return constants, vectorised(equations.equilibrium, rows)(inputs).reshape(1, -1, WIDTH)
        emf = np.where(
            in_equilibrium, emf, data.voltage[first, 0] + impedance_pu * data.current[first, 0]
        )
        given = _by_vector(np.stack([emf.real, emf.imag], axis=1))
        inputs = np.concatenate([np.broadcast_to(inputs, (len(emf), *inputs.shape)), given], axis=2)
        states = vectorised(equations.displaced, (*rows, 2))(inputs)
        return constants, states.reshape(len(emf), -1, WIDTH)


def _by_vector(values: Reals) -> Reals:
    """(..., number, variant) to (..., vector, number, lane)."""
    return np.ascontiguousarray(values.reshape(*values.shape[:-1], -1, WIDTH).swapaxes(-2, -3))


@lru_cache(maxsize=256)
def _unit_table(equations: Equations, vectors: int) -> UnitTable:
    """Each vector of lanes counts as one unit."""
    each, states = np.arange(vectors)[:, None], len(equations.states)
    firsts = each * [1, len(equations.constants.results), equations.signals]
    return UnitTable(
        code=np.array(
            [[address_of(equations, which, own_constants=True) for which in (EMF, RATES)]]
        ),
        counts=np.array([vectors]),
        first_slot=np.zeros(1, dtype=np.int64),
        slots=slots(np.c_[firsts, each * states + np.arange(states)].ravel()),
        constants=np.zeros(0),
    )

"""Plays a source's runs back to a unit, for many sets of parameters at once."""

import statistics
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.equations import (
    ALIGNING_PASSES,
    OPERATING_POINT_ROWS,
    TERMINAL_ROWS,
    Equations,
    equations_of,
)
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.devices.unit_set import operating_point_rows
from voltfold.models.grid.simulation.cpu.codegen import address_of, vectorised
from voltfold.models.grid.simulation.cpu.kernels.elimination import slots
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.simulation.cpu.kernels.records import (
    ALIGNING,
    EMF,
    PROGRAMS,
    RATES,
    UnitTable,
)
from voltfold.models.grid.simulation.cpu.workspace import aligned_zeros
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.grid.training.playback.kernel import CHANNELS, Drive, Lanes, play
from voltfold.models.grid.training.playback.segments import STEP_S

TIE_PU = 0.2  # the virtual reactance, on the unit's own base: about what a grid presents
# In the grid, a slow error of power adds up to one of angle. The virtual tie would hide it, so its
# integral is a residual too, and below this frequency it outweighs the current's.
ENERGY_RAD_S = 2.0


class Variants(NamedTuple):
    """Of one unit."""

    equations: Equations
    parameters: Reals  # (parameter, variant)
    impedance_pu: Complexes  # (variant,) on the unit's rating
    state_offsets: Reals | None = None  # (state, variant) added to each run's start
    # (2, variant) added to the set points of active power, on the grid's base, and of voltage
    setpoint_offsets: Reals | None = None

    @classmethod
    def of(cls, unit: Unit) -> Self:
        impedance_pu = np.array([unit.generator.impedance_pu])
        return cls(equations_of(unit.structure), unit.parameters[:, None], impedance_pu)

    def in_lanes(self, count: int) -> Self:
        """The last one fills up the rest."""
        if count == len(self.impedance_pu):
            return self
        lanes = np.minimum(np.arange(count), len(self.impedance_pu) - 1)
        arrays: list[Any] = [None if each is None else each[..., lanes] for each in self[1:]]
        return type(self)(self.equations, *arrays)


class Playback:
    """Of some of a source's runs. Errors are currents, on the grid's base."""

    def __init__(
        self,
        data: SourceData,
        rating_pu: float,
        base_pu: float,
        frequency_hz: float,
        others: Sequence[Unit] = (),
        substeps: int = 1,
    ) -> None:
        """The variants are of a unit with this rating, which supplies what the source's `others`
        leave. `base_pu` is how large the source really is, which its rating may not say."""
        self._data, self._frequency_hz = data, frequency_hz
        self._others = [Variants.of(unit) for unit in others]
        self._ratings_pu = np.array([rating_pu, *(unit.rating_pu for unit in others)])
        currents = [[data.current_of(unit, start) for unit in others] for start in data.starts]
        each = zip(data.starts, currents, strict=True)
        self._currents = np.array([[start.current - sum(own), *own] for start, own in each])
        self._at_rest = data.at_rest()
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
            data.follows_event,
            0,
            np.ceil(substeps * data.step_s / STEP_S).astype(np.int64),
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
        starts = data.run_starts[self.runs]
        self._by_start = {k: np.flatnonzero(starts == k) for k in np.unique(starts).tolist() or [0]}
        voltage, current = self._at_rest[:, checked]
        turn = np.exp(1j * np.angle(data.voltage[checked, 0] / voltage))
        moved = np.abs(data.current[checked, 0] - current * turn) ** 2
        total = np.cumsum(np.r_[0, moved * data.weight_s[checked]])
        # (run,) the integral of the squared change of the current, in the frame of the voltage
        self.movement: Reals = total[ends] - total[firsts]
        self.usual_movement = float(statistics.median(self.movement.tolist() or [0]))
        total = np.cumsum(np.r_[0, data.weight_s[checked]])
        self.duration_s: Reals = total[ends] - total[firsts]

    def squares(self, variants: Variants) -> Reals:
        """(run, variant) the sum of the squared residuals; huge where a run blew up."""
        return self._play([variants, *self._others], rows=0)[0]

    def residuals(self, variants: Variants) -> tuple[Reals, Reals]:
        """`squares`, and the (row, variant) residuals, which may be NaN."""
        return self._play([variants, *self._others], rows=int(self.first_rows[-1]))[:2]

    def traced(self, variants: Sequence[Variants]) -> tuple[Reals, Reals]:
        """With variants of the other units too: the residuals, and all units' states at the end of
        the last run, as (state, variant)."""
        _, residuals, state = self._play(variants, rows=int(self.first_rows[-1]))
        vectors = -(-residuals.shape[1] // WIDTH)
        ends = vectors * np.cumsum([len(each.equations.states) for each in variants])
        by_unit = (own.reshape(vectors, -1, WIDTH) for own in np.split(state, ends[:-1]))
        return residuals, np.vstack([np.hstack(list(own)) for own in by_unit])[
            :, : residuals.shape[1]
        ]

    def _play(self, variants: Sequence[Variants], rows: int) -> tuple[Reals, Reals, Reals]:
        count = len(variants[0].impedance_pu)
        vectors = -(-count // WIDTH)
        units = [each.in_lanes(vectors * WIDTH) for each in variants]
        equations = tuple(each.equations for each in units)
        impedance_pu = np.array([each.impedance_pu for each in units]) / self._ratings_pu[:, None]
        total_pu, shares, circulating_pu = _in_parallel(impedance_pu)
        initial = [
            self._initial_values(start, units, impedance_pu, total_pu, shares)
            for start in self._by_start
        ]
        constants, starts = initial[0]
        states = starts.shape[1]
        work = Lanes(
            constants=constants,
            shares=_complex_lanes(shares),
            circulating=_complex_lanes(circulating_pu),
            rating_shares=(self._ratings_pu / self._ratings_pu.sum()).repeat(vectors),
            starts=starts,
            state=aligned_zeros(states),
            trial=aligned_zeros(states),
            slopes=aligned_zeros(4 * states),
            emf=aligned_zeros(2 * vectors * len(units)),
            terminals=aligned_zeros(TERMINAL_ROWS * vectors * len(units)),
            impedance=_complex_lanes(total_pu),
            admittance=aligned_zeros(2 * vectors).reshape(vectors, 2, WIDTH),
            current=aligned_zeros(2 * vectors).reshape(vectors, 2, WIDTH),
            energy=aligned_zeros(vectors),
        )
        squares, residuals = (
            np.zeros((len(self.runs), vectors, WIDTH)),
            np.empty((rows * vectors, WIDTH)),
        )
        follows_grid = any(each.aligning.results for each in equations)
        drive = self._drive._replace(aligning_passes=ALIGNING_PASSES * follows_grid)
        table = _unit_table(equations, vectors, follows_grid)
        for runs, (constants, starts) in zip(self._by_start.values(), initial, strict=True):
            own, lanes = squares[runs], work._replace(constants=constants, starts=starts)
            play(table, drive, lanes, self._spans[runs], own, residuals)
            squares[runs] = own
        squares = squares.reshape(-1, vectors * WIDTH)[:, :count]
        residuals = residuals.reshape(rows, vectors * WIDTH)[:, :count]
        return np.fmin(squares, 1e50), residuals, work.state

    def _initial_values(
        self,
        start: int,
        units: list[Variants],
        impedance_pu: Complexes,
        total_pu: Complexes,
        shares: Complexes,
    ) -> tuple[Reals, Reals]:
        """At one operating point: the constants, and the states for each of its runs or for all,
        as in `Lanes`."""
        data, runs, currents = self._data, self._by_start[start], self._currents[start]
        voltage, in_equilibrium = np.array(data.starts[start].voltage), data.starts_in_equilibrium
        emfs, first = voltage + impedance_pu * currents[:, None], self._spans[runs, :1]
        given = None
        if not (in_equilibrium := in_equilibrium[self.runs[runs], None]).all():
            # The units of a source all turn and scale alike.
            emf = data.voltage[first, 0] + total_pu * data.current[first, 0]
            ratio = np.where(in_equilibrium, 1, emf / (shares * emfs).sum(axis=0))
            terminal = np.where(in_equilibrium, voltage, data.voltage[first, 0])
            given = ratio, np.broadcast_to(terminal, ratio.shape)
        constants, starts = [], []
        for k, (equations, parameters, _, state_offsets, setpoint_offsets) in enumerate(units):
            rows = len(parameters), OPERATING_POINT_ROWS
            figures = np.array(currents[k]), emfs[k], np.array(self._ratings_pu[k])
            point = operating_point_rows(voltage, *figures, self._frequency_hz)
            inputs = _inputs(parameters, point)
            held = inputs
            if setpoint_offsets is not None:
                point = self._moved_point(start, k, impedance_pu[k], *setpoint_offsets)
                held = _inputs(parameters, point)
            constants.append(vectorised(equations.constants, rows)(held).reshape(-1, WIDTH))
            offsets = 0.0 if state_offsets is None else _by_vector(state_offsets).reshape(-1, WIDTH)
            if given is None:
                states = vectorised(equations.equilibrium, rows)(inputs)
                starts.append(states.reshape(1, -1, WIDTH) + offsets)
                continue
            emf, terminal = emfs[k] * given[0], given[1]
            more = _by_vector(np.stack([emf.real, emf.imag, terminal.real, terminal.imag], axis=1))
            inputs = np.concatenate([np.broadcast_to(inputs, (len(emf), *inputs.shape)), more], 2)
            states = vectorised(equations.displaced, (*rows, 4))(inputs)
            starts.append(states.reshape(len(emf), -1, WIDTH) + offsets)
        aligned = aligned_zeros(sum(map(len, constants)))
        return np.concatenate(constants, out=aligned), np.concatenate(starts, axis=1)

    def _moved_point(
        self, start: int, unit: int, impedance_pu: Complexes, power_pu: Reals, voltage_pu: Reals
    ) -> list[Reals]:
        own = self._data.starts[start].voltage
        voltage = np.asarray(own * (1 + voltage_pu / abs(own)))
        current = np.conj((own * np.conj(self._currents[start, unit]) + power_pu) / voltage)
        emf, rating_pu = voltage + impedance_pu * current, np.array(self._ratings_pu[unit])
        return operating_point_rows(voltage, current, emf, rating_pu, self._frequency_hz)


def bounded(residuals: Reals) -> Reals:
    """With a large number where a run blew up."""
    return np.asarray(np.fmax(np.fmin(residuals, 1e6), -1e6))


def _in_parallel(impedance_pu: Complexes) -> tuple[Complexes, Complexes, Complexes]:
    """From (unit, lane): their joint impedance, and `Lanes.shares` and `Lanes.circulating`."""
    if len(impedance_pu) == 1:  # it may be 0
        return impedance_pu[0], np.ones_like(impedance_pu), np.zeros_like(impedance_pu)
    admittance_pu = 1 / impedance_pu
    total_pu = 1 / admittance_pu.sum(axis=0)
    return total_pu, admittance_pu * total_pu, admittance_pu


def _inputs(parameters: Reals, point: list[Reals]) -> Reals:
    """Of a unit's programs, by vector. A row of `point` may be one number for all variants."""
    inputs = np.empty((len(parameters) + len(point), parameters.shape[1]))
    inputs[: len(parameters)] = parameters
    for row, values in enumerate(point, len(parameters)):
        inputs[row] = values
    return _by_vector(inputs)


def _complex_lanes(values: Complexes) -> Reals:
    return _by_vector(np.array([values.real.ravel(), values.imag.ravel()]))


def _by_vector(values: Reals) -> Reals:
    """(..., number, variant) to (..., vector, number, lane)."""
    return np.ascontiguousarray(values.reshape(*values.shape[:-1], -1, WIDTH).swapaxes(-2, -3))


@lru_cache(maxsize=256)
def _unit_table(units: tuple[Equations, ...], vectors: int, aligns: bool) -> UnitTable:
    """Each unit is a group, in which each vector of lanes counts as a member."""
    each, taken, rows = np.arange(vectors)[:, None], np.zeros(4, dtype=np.int64), []
    for equations in units:
        states = len(equations.states)
        sizes = np.array([1, len(equations.constants.results), equations.signals, states])
        firsts = taken + each * sizes
        rows.append(np.c_[firsts[:, :3], firsts[:, 3:] + np.arange(states)].ravel())
        taken = taken + vectors * sizes
    code = np.zeros((len(units), len(PROGRAMS)), dtype=np.int64)
    for which in (EMF, RATES, ALIGNING) if aligns else (EMF, RATES):
        code[:, which] = [address_of(equations, which, own_constants=True) for equations in units]
    return UnitTable(
        code=code,
        counts=np.full(len(units), vectors),
        first_slot=np.cumsum([0, *map(len, rows)]),
        slots=slots(np.concatenate(rows)),
        constants=np.zeros(0),
    )

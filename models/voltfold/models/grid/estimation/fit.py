"""Fits one source's parameters to the playback of its window, by Gauss-Newton steps.

A *vector* holds the logarithms of the parameters' multiples, and then what else may be off: the set
points, the starting states and the units' other parameters. Each is in standard deviations of its
prior.
"""

import math
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.models.grid.estimation.regression import Posterior, regress
from voltfold.models.grid.estimation.settings import OF_THE_SWING
from voltfold.models.grid.estimation.terminals import SPEED_PER_CURRENT, Terminal
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.surrogate.tuning import Tuning
from voltfold.models.grid.training.fitting.kind import size_of
from voltfold.models.grid.training.fitting.selection import FOLLOWING_SUBSTEPS, MOST_SUBSTEPS
from voltfold.models.grid.training.playback.data import SourceData
from voltfold.models.grid.training.playback.kernel import CHANNELS
from voltfold.models.grid.training.playback.replay import TIE_PU, Playback, Variants, bounded
from voltfold.models.grid.training.playback.segments import STEP_S
from voltfold.models.threads import stop_if_abandoned

DIFFERENCE = 1e-6
USUAL_TRANSIENT_PU = 0.3
STABLE_STEP = 2.6  # of the Runge-Kutta method, times the fastest rate
LEAST_SPREAD = 0.7  # of the prior of a parameter's logarithm
OTHERS_SHARE = 0.03  # how far a machine's other parameters may be from the model's
DAMPING_PU = 0.5  # and its damping
SCAN_RATIO = 1.3
MACHINES_SCAN, INVERTERS_SCAN = (0.3, 1.6), (0.1, 8.0)  # beside the validated multiples
VOLTAGE_PER_CURRENT = 0.3  # about a transient reactance
SHAKEN_MODES = 50.0
FEW_STATES = 3
HIDDEN_START_SHARE = 0.03  # what fitting many states to a model that is a little wrong costs
LARGEST_STEP = 0.7  # in a parameter's logarithm
RUNAWAY = 100.0  # an error of the current, as a multiple of the unit's size
STATOR = "r_pu", "x_pu", "x_subtransient_pu"  # these are in the network's equations


class SourceModel:
    """What the fits of one source share, whatever the window."""

    def __init__(self, tuning: Tuning, source: int, log_bounds: Reals) -> None:
        """`log_bounds` is (name, 2), of the multiples."""
        units = tuning.units
        self.members = range(*units.first_unit[source : source + 2])
        self.units = [units.units[k] for k in self.members]
        self.variants = [Variants.of(unit) for unit in self.units]
        self.frequency_hz, self.rating_pu = units.frequency_hz, tuning.grid.ratings_pu[source]
        self.base_pu = sum(unit.rating_pu * _size(unit) for unit in self.units)
        self.has = tuning.has[source]
        self.names = [name for name, has in zip(tuning.names, self.has, strict=True) if has]
        places = slice(
            units.first_parameter[self.members[0]], units.first_parameter[self.members.stop]
        )
        self.parameters, self.exponents = (
            units.parameters[places],
            tuning.exponents[self.has, places],
        )
        self.log_bounds = log_bounds[self.has]
        self.spreads = np.abs(self.log_bounds).max(axis=1, initial=LEAST_SPREAD)
        self.states = [name for each in self.variants for name in each.equations.states]
        self.of_the_swing = [self.names.index(name) for name in OF_THE_SWING if name in self.names]
        self.substeps = int(_substeps(units)[self.members].max())
        is_held = units.holds_bus[self.members].any()
        self.impedance_pu = 0j if is_held else 1 / units.admittance_pu[self.members].sum()
        self.state_rows = np.concatenate(
            [
                g.states[:, g.members == k][:, 0]
                for k in self.members
                for g in units.groups
                if k in g.members
            ]
        )

    @cached_property
    def others(self) -> Reals:
        """(direction, parameter): one standard deviation of each number that is not estimated,
        but for a network's weights."""
        names = [
            name * (place.stop - place.start == 1)
            for each in self.variants
            for name, place in each.equations.parameters.items()
            for _ in range(place.start, place.stop)
        ]
        sizes = OTHERS_SHARE * np.abs(self.parameters) * ~self.exponents.any(axis=0)
        sizes = sizes * ~np.isin(names, ["", *STATOR]) + DAMPING_PU * np.equal(names, "damping_pu")
        return np.asarray(np.diag(sizes)[sizes > 1e-9])

    @cached_property
    def scan(self) -> Reals:
        """Logarithms of multiples of the first parameter of the swing."""
        usual = MACHINES_SCAN if "inertia_s" in self.names else INVERTERS_SCAN
        ends = np.r_[self.log_bounds[self.of_the_swing[0]], np.log(usual)]
        count = WIDTH * round(np.ptp(ends) / math.log(SCAN_RATIO) / WIDTH + 0.3)
        return np.linspace(ends.min(), ends.max(), count)


@lru_cache(maxsize=4)
def _substeps(units: UnitSet) -> Indices:
    """(unit,) enough for its fastest lag."""
    needed = np.where(units.follows_grid, FOLLOWING_SUBSTEPS, 1)
    for group in units.groups:
        rates = units.jacobians(group)[0][..., : len(group.states)]
        steps = np.abs(np.linalg.eigvals(rates)).max(axis=1) * STEP_S / STABLE_STEP
        needed[group.members] = np.ceil(steps).clip(needed[group.members], MOST_SUBSTEPS)
    return needed


def _size(unit: Unit) -> float:
    """A learned machine's subtransient reactance may be next to nothing."""
    transient_pu = getattr(unit.generator, "xd_transient_pu", None)
    return USUAL_TRANSIENT_PU / transient_pu if transient_pu else size_of(unit)


class Linearised(NamedTuple):
    at: Reals  # the vector
    posterior: Posterior


class SourceFit:
    def __init__(self, model: SourceModel, terminal: Terminal, others: Reals | None = None) -> None:
        """`others` (direction, parameter) are the further parameters that may be off."""
        self.model, self.terminal, data = model, terminal, terminal.data
        self._playback = self._playback_of(data)
        checked = np.flatnonzero(data.weight_s * data.readable)
        self._voltage, self._current = data.voltage[checked, 0], data.current[checked, 0]
        self._turn: Complexes = np.exp(-1j * np.angle(self._voltage))
        loop_pu = abs(model.impedance_pu + 1j * TIE_PU / model.base_pu)
        self.noise_pu = math.hypot(terminal.noise_pu, terminal.voltage_noise_pu / loop_pu)
        is_speed, unrest = np.equal(model.states, "speed_rad_s"), terminal.unrest_pu / model.base_pu
        self._start = np.zeros(len(is_speed))
        # In a swing, the first samples tell an inverter's states, but not a machine's.
        self._start_is_hidden = not data.starts_in_equilibrium[0] and len(is_speed) > FEW_STATES
        if not data.starts_in_equilibrium[0]:
            emf = data.voltage[:3] + model.impedance_pu * data.current[:3]
            turned_rad = np.angle(emf[:, 2] * emf[:, 0].conj()).sum()
            self._start[is_speed] = turned_rad / data.step_s[:3].sum()
        # The set point of power always has its coordinate, which also gives the answer to a step.
        self._doubt_pu = max(terminal.setpoint_doubt_pu, DIFFERENCE * model.rating_pu)
        setpoints = np.diag([self._doubt_pu, VOLTAGE_PER_CURRENT * self._doubt_pu / model.base_pu])
        states = np.diag(unrest * np.where(is_speed, SPEED_PER_CURRENT, 1))
        if not unrest:
            setpoints, states = setpoints[:1], states[:0]
        others = np.zeros((0, len(model.parameters))) if others is None else others
        self._directions = block_diag(np.diag(model.spreads), setpoints, states, others)
        ends = [0, *accumulate([len(model.names), 2, len(is_speed)]), None]
        self._parts = list(map(slice, ends, ends[1:]))
        self.size = len(self._directions)

    def _playback_of(self, data: SourceData) -> Playback:
        model = self.model
        first, *others = model.units
        return Playback(
            data, first.rating_pu, model.base_pu, model.frequency_hz, others, model.substeps
        )

    def played(self, vectors: Reals, playback: Playback | None = None) -> tuple[Complexes, Reals]:
        """The error of the current in the frame of the voltage, (row, vector), and the final
        states, (state, vector)."""
        model = self.model
        moves = (vectors @ self._directions).T
        logs, setpoints, states, others = (moves[part] for part in self._parts)
        parameters = (model.parameters[:, None] + others) * np.exp(model.exponents.T @ logs)
        states, variants = states + self._start[:, None], []
        for unit, (equations, own, impedance_pu, *_) in zip(
            model.units, model.variants, strict=True
        ):
            count, share = len(equations.states), [[unit.rating_pu / model.rating_pu], [1]]
            lanes = parameters[: len(own)], impedance_pu.repeat(len(vectors)), states[:count]
            variants.append(Variants(equations, *lanes, setpoints * share))
            parameters, states = parameters[len(own) :], states[count:]
        residuals, final = (playback or self._playback).traced(variants)
        residuals = bounded(residuals).reshape(-1, CHANNELS, len(vectors))
        return (residuals[:, 0] + 1j * residuals[:, 1]) * self._turn[:, None], final

    def power_pu(self, vectors: Reals) -> Reals:
        """(1 + vector, row) the active power that was measured, and that of each playback."""
        errors = np.c_[np.zeros(len(self._turn)), self.played(vectors)[0].real]
        return np.asarray(((self._current * self._turn).real + errors.T) * np.abs(self._voltage))

    def logs(self, vectors: Reals) -> Reals:
        return np.asarray(vectors[..., : len(self.model.names)] * self.model.spreads)

    def setpoint_offset_pu(self, vector: Reals) -> float:
        return float(vector[len(self.model.names)] * self._doubt_pu)

    def log_covariance(self, posterior: Posterior) -> Reals:
        count, spreads = len(self.model.names), self.model.spreads
        covariance = posterior.covariance[:count, :count] * np.outer(spreads, spreads)
        added = np.full(count, self._start_is_hidden * HIDDEN_START_SHARE)
        if self.noise_pu > 2 * self.terminal.noise_pu:
            # The voltage's noise shakes the playback, and a heavier unit less. That draws a fit of
            # a faint swing towards more inertia, by a multiple of its variance.
            places = self.model.of_the_swing[:1]
            added[places] += SHAKEN_MODES * covariance[places, places]
        return np.asarray(covariance + np.diag(added**2))

    def given(self, posterior: Posterior, logs: Reals) -> Reals:
        """The likeliest vector that has these logarithms."""
        own, (mean, covariance, *_) = slice(len(logs)), posterior
        away = np.linalg.solve(covariance[own, own], logs / self.model.spreads - mean[own])
        return np.asarray(mean + covariance[:, own] @ away)

    def scanned(self) -> Reals:
        """A unit with the wrong inertia rings at the wrong frequency, and no derivative leads from
        there to the right one. So its whole range is tried."""
        model = self.model
        if not model.of_the_swing:
            return np.zeros(self.size)
        vectors, place = np.zeros((len(model.scan), self.size)), model.of_the_swing[0]
        vectors[:, place] = model.scan / model.spreads[place]
        if self._start_is_hidden:
            tries = map(self.linearised, vectors[1::2])
            return min(tries, key=lambda each: each.posterior.cost).at
        errors = self.played(vectors)[0][: self.terminal.lively].real
        sizes = np.log(errors.var(axis=0) + 1e-300)
        best = int(np.clip(sizes.argmin(), 1, len(sizes) - 2))
        before, middle, after = np.exp(sizes[best - 1 : best + 2] - sizes.min())
        offset = np.clip((before - after) / max(2 * (before + after - 2 * middle), 1e-9), -1, 1)
        return np.asarray(vectors[best] + offset * (vectors[1] - vectors[0]))

    def linearised(self, vector: Reals) -> Linearised:
        stop_if_abandoned()
        terminal, count = self.terminal, len(self.model.names)
        steps = DIFFERENCE / np.abs(self._directions).max(axis=1).clip(max=1)
        errors = self.played(vector + np.eye(self.size + 1, self.size, -1) * steps)[0]
        if not np.abs(errors).max() < RUNAWAY * self.model.base_pu:
            return Linearised(
                vector, Posterior(0 * vector, np.eye(self.size), math.inf, math.inf, 0, math.inf)
            )
        slopes = (errors[:, 1:] - errors[:, :1]) / steps
        timings = [
            self.played(vector[None], self._playback_of(data))[0] - errors[:, :1]
            for data in terminal.retimed
        ]
        rows = slice(terminal.lively)
        posterior = regress(
            np.hstack([slopes, *timings])[rows],
            errors[rows, 0],
            np.r_[vector, np.zeros(len(timings))],
            slopes[rows, count] * (self.model.rating_pu / self._doubt_pu),
            terminal.movement_pu,
            self.noise_pu,
        )
        own = slice(self.size)
        return Linearised(
            vector,
            posterior._replace(mean=posterior.mean[own], covariance=posterior.covariance[own, own]),
        )

    def improved(self, vector: Reals, passes: int, settled: Reals) -> Linearised:
        """Until no logarithm steps by more than `settled` (name,), or than a share of its own
        standard deviation."""
        best = linear = self.linearised(vector)
        for _ in range(passes - 1):
            if linear is best:
                step = best.posterior.mean - best.at
                moves = np.abs(self.logs(step))
                deviations = self.logs(np.abs(best.posterior.covariance.diagonal()) ** 0.5)
                is_near = best.posterior.error_pu < 2 * best.posterior.left_pu
                has_started = is_near or self.terminal.data.starts_in_equilibrium[0]
                if has_started and (moves < np.maximum(settled, 0.3 * deviations)).all():
                    break
                step = step * min(1, LARGEST_STEP / max(moves.max(), 1e-9))
            else:
                step = step / 2
            linear = self.linearised(best.at + step)
            # The weights change from step to step, so the plain error may rise a little.
            best = linear if linear.posterior.error_pu < 1.5 * best.posterior.error_pu else best
        return best

"""All units of a grid, in groups that share their equations, and where their numbers stand."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.equations import (
    ONLINE,
    OUTPUTS,
    TERMINAL_ROWS,
    Equations,
    equations_of,
)
from voltfold.grid_cases.devices.unit import Structure, Unit

COMPLEX_STEP = 1e-30
IDLE_POWER_PU = 0.5  # a unit that is out of service is initialised at this, to keep it finite
AT_A_LIMIT_PU = 1e-4  # a dispatch at a limit misses it by a file's rounding
_OF_THE_POINT = "point", "source_impedance_pu", "equilibrium_outputs", "_own_inputs", "_equilibrium"
_Inputs = tuple[Reals, list[Reals]]  # a group's parameters and operating point, for its programs


class Terminals(NamedTuple):
    """Each (..., source), on the grid's base."""

    voltage: Complexes
    current: Complexes


class Sharing(NamedTuple):
    """How each source's power at an operating point divides. Each is (unit,)."""

    share: Reals
    offset_pu: Complexes
    in_service: Flags


class OperatingPoints(NamedTuple):
    """Each has a first axis over scenarios, or of length 1 if they all share it."""

    voltage: Complexes  # (scenario, unit)
    current: Complexes  # (scenario, unit)
    thevenin_emf: Complexes  # (scenario, source)

    def part(self, members: slice | Indices | list[int]) -> "OperatingPoints":
        return OperatingPoints(*[each[members] for each in self])


class Group(NamedTuple):
    equations: Equations
    members: Indices
    # Places in the set's flat vectors, each (number, member).
    parameters: Indices
    constants: Indices
    states: Indices
    signals: Indices


class LimitedSignal(NamedTuple):
    """At the operating point."""

    unit: Unit
    role: str
    signal: str
    value: float
    low: float
    high: float

    @property
    def limit(self) -> float:
        """The nearer one."""
        return self.low if self.value - self.low < self.high - self.value else self.high


class InitialValues(NamedTuple):
    """Each (scenario, number), or (1, number) where all scenarios share it."""

    constants: Reals
    equilibrium: Reals
    states: Reals

    def part(self, members: slice | Indices | list[int]) -> "InitialValues":
        return InitialValues(*[each if len(each) == 1 else each[members] for each in self])


class UnitSet:
    """The state vector has the angles first, then the other states that set an emf, then the rest.

    The kernels take angles two at a time and states four at a time, so both are padded.
    """

    def __init__(
        self,
        units: Sequence[Unit],
        source: Indices,
        operating_point: Terminals,
        frequency_hz: float,
        base_mva: float = 100.0,
        sharing: Sharing | None = None,
    ) -> None:
        """`source` is each unit's, in rising order."""
        self.units, self.source, self.operating_point = tuple(units), source, operating_point
        self.frequency_hz, self.base_mva = frequency_hz, base_mva
        self.sharing = sharing or Sharing(
            np.array([unit.power_share for unit in units], dtype=float),
            np.array([unit.power_offset_mva / base_mva for unit in units], dtype=complex),
            np.ones(len(units), dtype=bool),
        )
        self.ratings_pu: Reals = np.array([unit.rating_pu for unit in units], dtype=float)
        self.impedance_pu: Complexes = np.array([unit.impedance_pu for unit in units], complex)
        self.holds_bus: Flags = self.impedance_pu == 0
        self.follows_grid: Flags = np.array([u.generator.follows_grid for u in units], dtype=bool)
        self.admittance_pu = ~self.holds_bus / np.where(self.holds_bus, 1, self.impedance_pu)
        self.first_unit = np.searchsorted(source, np.arange(len(operating_point.voltage) + 1))
        self.is_alone: Flags = (np.diff(self.first_unit) == 1)[source]
        self.parameters: Reals = np.concatenate([np.zeros(0), *(u.parameters for u in units)])
        self.equations = [equations_of(unit.structure) for unit in units]
        self.first_parameter = _starts([len(unit.parameters) for unit in units])
        self.first_signal = _starts([each.signals for each in self.equations])
        self.first_constant = _starts([len(each.constants.results) for each in self.equations])
        self._place_states()

    def moved(self, operating_point: Terminals, sharing: Sharing) -> "UnitSet":
        """The same units with the set points of another operating point."""
        moved = copy(self)
        for name in _OF_THE_POINT:
            vars(moved).pop(name, None)
        moved.operating_point, moved.sharing, moved.groups = operating_point, sharing, self.groups
        return moved

    def _place_states(self) -> None:
        kinds = np.array(
            [
                0 if is_angle else 1 if sets_emf else 2
                for each in self.equations
                for is_angle, sets_emf in zip(each.angles, each.sets_emf, strict=True)
            ],
            dtype=np.int64,
        )
        angles, emf_states, others = np.bincount(kinds, minlength=3).tolist()
        self.angle_count = _padded(angles, 2)
        self.emf_state_count = _padded(self.angle_count + emf_states, 4)
        self.state_count = _padded(self.angle_count + emf_states + others, 4)
        self._state_rows = kinds.argsort(kind="stable").argsort() + (kinds > 0) * (angles % 2)
        self._first_state = _starts([len(each.states) for each in self.equations])

    @cached_property
    def groups(self) -> list[Group]:
        members: dict[Structure, list[int]] = defaultdict(list)
        for index, unit in enumerate(self.units):
            members[unit.structure].append(index)

        def group(own: Indices) -> Group:
            firsts = self.first_parameter, self.first_constant, self._first_state, self.first_signal
            parameters, constants, states, signals = (
                np.arange(first[own[0] + 1] - first[own[0]])[:, None] + first[own]
                for first in firsts
            )
            equations = self.equations[own[0]]
            return Group(equations, own, parameters, constants, self._state_rows[states], signals)

        return [group(np.array(own)) for own in members.values()]

    @cached_property
    def signal_count(self) -> int:
        return int(self.first_signal[-1])

    def parameter_place(self, unit: int, name: str) -> slice:
        own, first = self.equations[unit].parameters[name], int(self.first_parameter[unit])
        return slice(first + own.start, first + own.stop)

    def by_source(self, values: np.ndarray) -> np.ndarray:
        """(..., unit) summed to (..., source)."""
        return values if self.is_alone.all() else np.add.reduceat(values, self.first_unit[:-1], -1)

    @cached_property
    def rating_shares(self) -> Reals:
        """(unit,) of its source."""
        return np.asarray(self.ratings_pu / self.by_source(self.ratings_pu)[self.source])

    @cached_property
    def source_impedance_pu(self) -> Complexes:
        """(source,) its units' in parallel: those in service, unless none is."""
        alone, own = (each[self.first_unit[:-1]] for each in (self.is_alone, self.impedance_pu))
        on = self.sharing.in_service
        counted = self.admittance_pu * (on | (self.by_source(1 * on) == 0)[self.source])
        return np.where(alone, own, 1 / np.where(alone, 1, self.by_source(counted)))

    def thevenin_emf(self, terminals: Terminals | None = None) -> Complexes:
        """(..., source) the voltage behind `source_impedance_pu`. By default, in equilibrium."""
        return _behind(self.source_impedance_pu, terminals or self.operating_point)

    def initial_values(
        self,
        parameters: Reals | None = None,
        operating_point: OperatingPoints | None = None,
        thevenin_emf: Complexes | None = None,
        states: Mapping[str, Reals] | None = None,
        voltage: Complexes | None = None,
    ) -> InitialValues:
        """Each argument has a first axis over scenarios; without it they have the set's own.

        A scenario's set points follow from its operating point. It starts there, but for the
        sources whose `thevenin_emf` is not NaN, and the `states` (scenario, unit) given by name.
        `voltage` is the terminals' with that emf, and by default the operating point's.
        """
        if parameters is None and operating_point is None:
            point, inputs, values = self.point, self._own_inputs, self._equilibrium
        else:
            point = operating_point or self.point
            parameters = self.parameters[None] if parameters is None else parameters
            inputs = self._inputs(parameters, point)
            values = self._at_equilibrium(inputs, max(len(parameters), len(point.voltage)))
        if thevenin_emf is not None:
            terminal = point.voltage.T if voltage is None else voltage.T[self.source]
            emf = self.unit_emf(point, thevenin_emf)
            moved = self._displaced(inputs, emf, terminal, values.equilibrium)
            values = InitialValues(values.constants, values.equilibrium, moved)
        for name, given in (states or {}).items():
            rows = np.broadcast_to(values.states, (len(given), self.state_count)).copy()
            for group in (group for group in self.groups if name in group.equations.states):
                rows[:, group.states[group.equations.states.index(name)]] = given[:, group.members]
            values = values._replace(states=rows)
        return values

    @cached_property
    def point(self) -> OperatingPoints:
        """Its own."""
        voltage, current = (each[self.source] for each in self.operating_point)
        current = current * self.sharing.share
        if self.sharing.offset_pu.any():
            current = current + np.conj(self.sharing.offset_pu / voltage)
        idle = np.conj(IDLE_POWER_PU * self.ratings_pu / voltage)
        current = np.where(self.sharing.in_service, current, idle)
        return OperatingPoints(voltage[None], current[None], self.thevenin_emf()[None])

    @cached_property
    def _own_inputs(self) -> list[_Inputs]:
        return self._inputs(self.parameters[None], self.point)

    @cached_property
    def _equilibrium(self) -> InitialValues:
        return self._at_equilibrium(self._own_inputs, 1)

    def _inputs(self, parameters: Reals, point: OperatingPoints) -> list[_Inputs]:
        rows = self.point_rows(point)
        return [(parameters.T[g.parameters], [row[g.members] for row in rows]) for g in self.groups]

    def _at_equilibrium(self, inputs: list[_Inputs], count: int) -> InitialValues:
        constants = np.empty((count, self.first_constant[-1]))
        states = np.zeros((count, self.state_count))
        for group, own in zip(self.groups, inputs, strict=True):
            shape = len(group.members), count
            constants.T[group.constants] = group.equations.constants.stacked(shape, *own)
            states.T[group.states] = group.equations.equilibrium.stacked(shape, *own)
        return InitialValues(constants, states, states)

    def _displaced(
        self, inputs: list[_Inputs], emf: Complexes, voltage: Complexes, equilibrium: Reals
    ) -> Reals:
        states = np.zeros((emf.shape[1], self.state_count))
        for group, own in zip(self.groups, inputs, strict=True):
            given, terminal = emf[group.members], voltage[group.members]
            parts = given.real, given.imag, terminal.real, terminal.imag
            moved = group.equations.displaced.stacked(given.shape, *own, parts)
            if np.count_nonzero(in_equilibrium := np.isnan(given)):
                moved = np.where(in_equilibrium, equilibrium.T[group.states], moved)
            states.T[group.states] = moved
        return states

    def unit_emf(self, point: OperatingPoints, thevenin_emf: Complexes) -> Complexes:
        """(scenario, source) to (unit, scenario). The units of a bus turn and scale alike."""
        if len(self.units) == thevenin_emf.shape[1]:
            return thevenin_emf.T
        emf = thevenin_emf.T[self.source]
        in_equilibrium = _behind(self.impedance_pu, Terminals(point.voltage, point.current))
        ratio = (in_equilibrium / point.thevenin_emf[:, self.source]).T
        ratio[self.is_alone] = 1
        return np.asarray(ratio.real * emf + 1j * (ratio.imag * emf))

    def limited_signals(self) -> Iterator[LimitedSignal]:
        """Of the units in service."""
        for group, inputs in zip(self.groups, self._own_inputs, strict=True):
            count, equations = len(group.members), group.equations
            figures = equations.limits.stacked((count, 1), *inputs).reshape(-1, 3, count)
            for names, by_member in zip(equations.limited, figures, strict=True):
                for unit, own in zip(group.members, by_member.T.tolist(), strict=True):
                    if self.sharing.in_service[unit]:
                        yield LimitedSignal(self.units[unit], *names, *own)

    def beyond_limits(self) -> Iterator[LimitedSignal]:
        for each in self.limited_signals():
            if max(each.low - each.value, each.value - each.high) > AT_A_LIMIT_PU:
                yield each

    def point_rows(self, point: OperatingPoints) -> list[Reals]:
        """Each (unit, scenario or 1), as `Equations` take them."""
        terminals = Terminals(point.voltage, point.current)
        voltage, current, emf = (t.T for t in (*terminals, _behind(self.impedance_pu, terminals)))
        return operating_point_rows(
            voltage, current, emf, self.ratings_pu[:, None], self.frequency_hz
        )

    def terminal_rows(self, group: Group) -> Reals:
        """(row, member) at the operating point."""
        voltage, current = (t[0, group.members] for t in self.point[:2])
        rows = np.zeros((TERMINAL_ROWS, len(voltage)))
        rows[:4], rows[ONLINE] = (voltage.real, voltage.imag, current.real, current.imag), 1
        return rows

    @cached_property
    def equilibrium_outputs(self) -> Reals:
        """(unit, output)."""
        result = np.empty((len(self.units), OUTPUTS))
        constants, states, _ = (each[0] for each in self._equilibrium)
        for group in self.groups:
            inputs = constants[group.constants], states[group.states], self.terminal_rows(group)
            result[group.members] = group.equations.outputs.stacked(group.members.shape, *inputs).T
        return result

    def jacobians(self, group: Group) -> tuple[Reals, Reals]:
        """Of the rates and of the emf's two parts, in equilibrium, by the complex-step method.

        Each is (member, result, input). The inputs are the states, then v and i in two parts each.
        """
        constants, states, _ = (each[0] for each in self._equilibrium)
        count, equations = len(group.states), group.equations
        point = np.r_[states[group.states], self.terminal_rows(group)][..., None]
        point = point + 1j * COMPLEX_STEP * np.eye(len(point), count + 4)[:, None]
        inputs = constants[group.constants][..., None], point[:count], point[count:]
        rates, emf = (
            program.stacked(point.shape[1:], *inputs, dtype=complex).imag.swapaxes(0, 1)
            for program in (equations.rates, equations.emf)
        )
        return rates[:, :count] / COMPLEX_STEP, emf / COMPLEX_STEP


def operating_point_rows(
    voltage: Complexes, current: Complexes, emf: Complexes, rating_pu: Reals, frequency_hz: float
) -> list[Reals]:
    parts = [part for phasor in (voltage, current, emf) for part in (phasor.real, phasor.imag)]
    return [*parts, rating_pu, np.full_like(rating_pu, 2 * math.pi * frequency_hz)]


def _behind(impedance_pu: Complexes, terminals: Terminals) -> Complexes:
    # In real parts: NumPy rounds a complex product differently for other sizes of array.
    voltage, current = terminals
    return np.asarray(voltage + impedance_pu.real * current + 1j * (impedance_pu.imag * current))


def _starts(counts: list[int]) -> Indices:
    return np.cumsum([0, *counts], dtype=np.int64)


def _padded(count: int, multiple: int) -> int:
    return count + -count % multiple

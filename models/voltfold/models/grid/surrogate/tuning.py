"""A model's parameters as an engineer names them, and the units' numbers that follow from them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.unit import has_machine
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.parameters import (
    MEAN_POWERS,
    SHORT_NAMES,
    ParameterTable,
    allowed_values,
    filled,
    full_name,
    parameter_table,
    settable,
    with_parameters,
)
from voltfold.grid_cases.scenarios.scenario import Parameters, Scenario
from voltfold.models.grid.estimation.settings import NAMES
from voltfold.models.grid.surrogate.droop_loops import Scaling, loop_scalings

# How a value goes with the rating that it is per unit of.
RATING_POWERS = {"inertia_s": -1, "droop_pu": 1}
SPREADS = 2.0  # where one member of an ensemble alone is wrong, its error is twice the spread


class Tuning:
    """`names` are those of `NAMES` that some unit has. They are the last axis of every table."""

    def __init__(self, grid: Grid, units: UnitSet, signal_limits: Reals | None = None) -> None:
        self.grid, self.units = grid, units
        nameplates_pu = np.array([each.nameplate_pu or each.rating_pu for each in grid.sources])
        self._rebased = (nameplates_pu / grid.ratings_pu)[units.source]
        unlimited = np.tile([-1e6, 1e6], (units.signal_count, 1))
        self.signal_limits: Reals = unlimited if signal_limits is None else signal_limits
        self.scalings = self._scalings(units.parameters)
        self.names = tuple(name for name in NAMES if any(name in own for own in self.scalings))
        self.unit_values = self._values_in(self.scalings)  # (unit, name); NaN where it has none

    def _values_in(self, scalings: list[dict[str, Scaling]]) -> Reals:
        rows = [[own[n].value if n in own else np.nan for n in self.names] for own in scalings]
        return np.array(rows).reshape(len(rows), len(self.names))

    def _scalings(self, parameters: Reals) -> list[dict[str, Scaling]]:
        return [self._of_unit(index, parameters) for index in range(len(self.units.units))]

    def _of_unit(self, index: int, parameters: Reals) -> dict[str, Scaling]:
        units, unit = self.units, self.units.units[index]
        if isinstance(unit.generator, NeuralDroop):
            first = units.parameter_place(index, "output_weights").start
            limits = self.signal_limits[slice(*units.first_signal[index : index + 2])]
            loops = loop_scalings(unit.generator, np.abs(limits).max(axis=1)).items()
            return {name: each._replace(places=first + each.places) for name, each in loops}
        found, known = {}, settable(unit)
        for name in NAMES:
            own, power = full_name(name, known)
            if own in known and parameters[place := units.parameter_place(index, own).start]:
                found[name] = Scaling(parameters[place] ** power, np.array([place]), power)
        source = self.grid.sources[units.source[index]]
        if "droop_pu" in found and not has_machine(source.device):
            # Damping acts as a governor with no lag, and training may have shared the answer to the
            # frequency between the two in any way. Their sum is what recordings show.
            (droop, places, droop_power), damping = (
                found["droop_pu"],
                units.parameter_place(index, "damping_pu"),
            )
            if (gain := 1 / droop + parameters[damping.start]) > 0.5 / droop:
                found["droop_pu"] = Scaling(
                    1 / gain, np.r_[places, damping.start], np.r_[droop_power, -1]
                )
        return {
            name: each._replace(
                value=float(each.value * self._rebased[index] ** RATING_POWERS.get(name, 0))
            )
            for name, each in found.items()
        }

    @cached_property
    def values(self) -> Reals:
        """(source, name) the model's own."""
        return self.by_source(self.unit_values)

    @cached_property
    def has(self) -> Flags:
        return np.asarray(np.isfinite(self.values))

    @cached_property
    def ratings_mva(self) -> Reals:
        """(source,) of its units that have any parameter: a solar plant adds no inertia."""
        counted = np.isfinite(self.unit_values).any(axis=1) * self._rebased
        return np.asarray(
            self.units.by_source(counted * self.units.ratings_pu) * self.grid.base_mva
        )

    def by_source(self, values: Reals) -> Reals:
        """(unit, name) to (source, name): what all units of a bus would have alike."""
        powers = np.array([MEAN_POWERS[name] for name in self.names])
        weights = np.isfinite(values).T * self.units.ratings_pu
        total = self.units.by_source(np.nan_to_num(values**powers).T * weights)
        with np.errstate(invalid="ignore"):  # 0 / 0 where no unit has it
            return np.asarray((total / self.units.by_source(weights)).T ** powers)

    def by_bus(self, table: Reals) -> dict[str, dict[str, float]]:
        """(source, name) in the form of a scenario's `parameters`, without what is NaN."""
        named = (zip(self.names, row, strict=True) for row in table.tolist())
        rows = ({name: value for name, value in row if not np.isnan(value)} for row in named)
        return {each.bus: own for each, own in zip(self.grid.sources, rows, strict=True) if own}

    @cached_property
    def exponents(self) -> Reals:
        """(name, parameter of the units)."""
        table = np.zeros((len(self.names), len(self.units.parameters)))
        for own in self.scalings:
            for row, name in zip(table, self.names, strict=True):
                if name in own:
                    row[own[name].places] = own[name].power
        return table

    def factors(self, multiples: Reals) -> Reals:
        """From (..., unit, name) to (..., parameter of the units). NaN counts as 1."""
        owners = np.arange(len(self.scalings)).repeat(np.diff(self.units.first_parameter))
        factors = np.ones((*multiples.shape[:-2], len(owners)))
        for k, powers in enumerate(self.exponents):
            places = powers.nonzero()[0]
            own = np.nan_to_num(multiples[..., owners[places], k], nan=1.0)
            factors[..., places] *= own ** powers[places]
        return factors

    def doubts(self, ensemble: Reals) -> Reals:
        """(source, name) the relative standard deviation of the model's own values.

        A few members may agree by chance, so no source counts as surer than the usual one.
        """
        spread = 0 * self.values
        for member in ensemble:
            values = self.by_source(self._values_in(self._scalings(member)))
            spread += np.nan_to_num(np.log(values / self.values)) ** 2 / len(ensemble)
        doubts = SPREADS * np.sqrt(np.maximum(spread, np.nanmedian(spread, axis=0)))
        for unit, own in enumerate(self.scalings):
            if "droop_pu" in own and len(places := own["droop_pu"].places) > 1:
                # The damping in it may as well be the machine's own.
                share = np.log1p(self.units.parameters[places].prod()) / SPREADS
                place = self.units.source[unit], self.names.index("droop_pu")
                doubts[place] = np.hypot(doubts[place], share)
        return np.asarray(doubts)

    def given(self, scenarios: Sequence[Scenario]) -> tuple[Reals, Reals]:
        """The multiples that they set, (scenario, unit, name) and NaN for the rest; and the units'
        parameters with all else that they set, (scenario, parameter)."""
        bounds = [
            {name: allowed_values()[name] for name in own} | settable(unit)
            for unit, own in zip(self.units.units, self.scalings, strict=True)
        ]
        table = parameter_table(self.grid, scenarios, bounds, self.units)
        multiples = np.full((len(scenarios), *self.unit_values.shape), np.nan)
        factors = np.ones((len(scenarios), len(self.units.parameters)))
        for unit, own in enumerate(self.scalings):
            for name, (value, places, power) in own.items():
                multiple = _taken(table, name, unit) / value
                for key in table.keys() & SHORT_NAMES.get(name, {}) if len(places) == 1 else ():
                    spelt_out = _taken(table, key, unit) / self.units.parameters[places[0]]
                    multiple = filled(spelt_out**power, multiple)
                if name in self.names:
                    multiples[:, unit, self.names.index(name)] = multiple
                else:
                    factors[:, places] *= np.nan_to_num(multiple, nan=1.0).reshape(-1, 1) ** power
        return multiples, factors * with_parameters(self.units, table, len(scenarios))

    def table_of(self, given: Parameters, field: str) -> Reals:
        """(source, name) from the form of a scenario's `parameters`; NaN for what is left out."""
        table = np.full_like(self.values, np.nan)
        for bus, own in given.items():
            source = self.grid.source_at(bus, f"{field}.{bus}")
            places = {n: k for k, n in enumerate(self.names) if self.has[source, k]}
            _require_known(own, places, f"{field}.{bus}")
            table[source, [places[name] for name in own]] = list(own.values())
        return table


def _taken(table: ParameterTable, name: str, unit: int) -> Reals:
    """(scenario,) or (1,); the table loses them."""
    if name not in table:
        return np.array([np.nan])
    values, table[name][:, unit] = table[name][:, unit].copy(), np.nan
    return values


def _require_known(given: Mapping[str, float], known: Mapping[str, int], field: str) -> None:
    for name in given.keys() - known.keys():
        choice = f"use {' or '.join(known)}" if known else "it has none that is"
        raise InputError(f"{field}.{name}", f"is not estimated on this source; {choice}.")

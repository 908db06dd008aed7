"""Which of a grid's units a model from recordings keeps, and which it learns.

A unit counts as stated if a standard model, as of a DYR file, is stated for a part of it. The
generic devices of a built-in grid or of `dynamics` are only a grid's own simulator.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from voltfold.grid_cases.devices.unit import Unit, units_of
from voltfold.grid_cases.network.elements import Source


class Division(NamedTuple):
    """Of one source. Its playback can fit only one unit at a time."""

    units: tuple[Unit, ...]  # in the model
    fitted: int  # which of those may have parts to learn
    stated_roles: frozenset[str]  # of that one

    @property
    def unit(self) -> Unit:
        return self.units[self.fitted]

    @property
    def others(self) -> tuple[Unit, ...]:
        return self.units[: self.fitted] + self.units[self.fitted + 1 :]

    @property
    def stated_units(self) -> tuple[Unit, ...]:
        return self.units if self.stated_roles else self.others


def black_box(source: Source) -> Division:
    """One unit stands for all. Its device is a placeholder."""
    first = units_of(source.bus, source.rating_pu, source.device)[0]
    return Division((Unit(source.bus, source.rating_pu, first.generator),), 0, frozenset())


def as_stated(source: Source) -> Division:
    """Of a source that no recording shows: nothing of it is fitted or checked."""
    return Division(tuple(units_of(source.bus, source.rating_pu, source.device)), 0, frozenset())


def divided(source: Source) -> Division:
    """If several units have parts to learn, those become one black box."""
    units = units_of(source.bus, source.rating_pu, source.device)
    roles = [_stated_roles(source, unit) for unit in units]
    unfinished = [k for k, unit in enumerate(units) if roles[k] != unit.models.keys()]
    if len(unfinished) == len(units) and (len(units) > 1 or not roles[0]):
        return black_box(source)
    if len(unfinished) <= 1:
        fitted = unfinished[0] if unfinished else 0
        return Division(tuple(units), fitted, roles[fitted])
    kept = [unit for k, unit in enumerate(units) if k not in unfinished]
    return Division((*kept, _lumped([units[k] for k in unfinished])), len(kept), frozenset())


def _stated_roles(source: Source, unit: Unit) -> frozenset[str]:
    roles = frozenset(unit.models.keys() - source.assumed_roles(unit))
    is_standard = any(unit.models[role].record for role in roles)
    return roles if is_standard and not source.only_rating_assumed else frozenset()


def _lumped(units: Sequence[Unit]) -> Unit:
    return replace(
        units[0],
        id=" ".join(unit.id for unit in units),
        rating_pu=sum(unit.rating_pu for unit in units),
        power_share=sum(unit.power_share for unit in units),
        power_offset_mva=sum(unit.power_offset_mva for unit in units),
    )

"""Stated changes to an operating point, as a request gives them."""

from typing import Annotated, Literal

from pydantic import Field

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.strict import Strict

Power = Annotated[float, Field(ge=-1e7, le=1e7)]


class PowerChange(Strict):
    """What is left out stays."""

    p_mw: Power | None = None
    q_mvar: Power | None = None

    def applied(self, mva: complex) -> complex:
        p_mw, q_mvar = self.p_mw, self.q_mvar
        return complex(mva.real if p_mw is None else p_mw, mva.imag if q_mvar is None else q_mvar)


class SourceChange(PowerChange):
    """A source holds its terminal voltage, unless it is given `q_mvar`."""

    vm_pu: Annotated[float, Field(ge=0.5, le=1.5)] | None = None


class Dispatch(Strict):
    """Changes to an operating point. Reactive limits are not enforced, and taps stay as given."""

    load_scale: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Of all loads' active and reactive power, before `loads`."""
    loads: dict[str, PowerChange] = Field(default_factory=dict)
    """By bus: what it then draws."""
    sources: dict[str, SourceChange] = Field(default_factory=dict)
    """By bus, whose units share the change by rating, or by `BUS:ID`."""
    shunts: dict[str, PowerChange] = Field(default_factory=dict)
    """By bus: what its shunts then draw at 1 pu. A capacitor's `q_mvar` is negative."""
    tap_scale: dict[str, Annotated[float, Field(ge=0.7, le=1.4)]] = Field(default_factory=dict)
    """By branch: a factor on its turns ratio, at its from end."""
    branches_out: tuple[str, ...] = ()
    branches_in: tuple[str, ...] = ()
    sources_out: tuple[str, ...] = ()
    """Buses, or units as `BUS:ID`."""
    balance: Literal["swing", "shared"] = "swing"
    """What makes up the difference and the losses: the swing bus, or by rating all sources whose
    `p_mw` is not given. An infinite bus always does."""


def units_named(grid: Grid, name: str, field: str) -> list[UnitKey]:
    """Those of a bus, or the one that `BUS:ID` names."""
    bus, _, id = name.rpartition(":")
    try:
        is_bus = name in grid.bus_rows or not bus
        return grid.units_at(name, None) if is_bus else grid.units_at(bus, id)
    except InputError as error:
        raise InputError(field, error.problem) from None

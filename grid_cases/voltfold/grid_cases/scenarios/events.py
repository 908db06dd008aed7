"""A scenario's disturbances. A sample at an event's time shows the state after it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.strict import Strict

# Times are rounded to this many decimals, so that an event at 0.9 s meets the sample at 3 x 0.3 s.
TIME_DECIMALS = 12
LONGEST_FAULT_S = 1.0  # by when even remote backup protection has cleared a fault

Power = Annotated[float, Field(ge=-1e9, le=1e9)]
Impedance = Annotated[float, Field(ge=0, le=1e9)]
UnitId = Annotated[
    str | None,
    Field(
        description="The id of one of the bus's units, such as `SW`. By default all of them.",
        exclude_if=lambda unit: unit is None,
    ),
]


class _Timed(Strict):
    at_s: Annotated[float, Field(ge=0)]


class TripBranch(_Timed):
    type: Literal["trip_branch"] = "trip_branch"
    branch: str


class CloseBranch(_Timed):
    type: Literal["close_branch"] = "close_branch"
    branch: str


class LoadStep(_Timed):
    """Adds a constant-power load. Positive is more consumption."""

    type: Literal["load_step"] = "load_step"
    bus: str
    dp_mw: Power = 0.0
    dq_mvar: Power = 0.0


class Fault(_Timed):
    """A three-phase short circuit to ground through r + ix. With both 0 it is bolted."""

    type: Literal["fault"] = "fault"
    bus: str
    clear_s: float
    """The time at which the fault ends, not its duration."""
    r_pu: Impedance = 0.0
    x_pu: Impedance = 0.0

    @model_validator(mode="after")
    def _clears_after_it_starts(self) -> Self:
        if round(self.clear_s, TIME_DECIMALS) <= round(self.at_s, TIME_DECIMALS):
            raise ValueError("clear_s is the time at which the fault ends: it must be after at_s")
        return self


class TripSource(_Timed):
    type: Literal["trip_source"] = "trip_source"
    bus: str
    unit: UnitId = None


class SetpointStep(_Timed):
    """Raises a source's active-power set point."""

    type: Literal["setpoint_step"] = "setpoint_step"
    bus: str
    dp_mw: Power
    unit: UnitId = None


Event = Annotated[
    TripBranch | CloseBranch | LoadStep | Fault | TripSource | SetpointStep,
    Field(discriminator="type"),
]

"""What is measured of a scenario, and what it must keep to."""

import math
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.strict import Strict

POSSIBLE_SLIP_DEGREE, POLE_SLIP_DEGREE = 180.0, 360.0

Voltage = Annotated[float, Field(gt=0, le=3)]
Positive = Annotated[float, Field(gt=0, le=1e6)]


class Kind(NamedTuple):
    """A kind of metric. A limit has the name of the metric that it bounds."""

    stem: str  # of the fields that say where and when
    words: str
    unit: str
    sign: int  # 1 if higher is worse, -1 if lower is


KINDS = {
    "vm_min_pu": Kind("vm_min", "lowest voltage", "pu", -1),
    "vm_max_pu": Kind("vm_max", "highest voltage", "pu", 1),
    "recovery_s": Kind("recovery", "time to recover", "s", 1),
    "frequency_min_hz": Kind("frequency_min", "frequency nadir", "Hz", -1),
    "frequency_max_hz": Kind("frequency_max", "frequency peak", "Hz", 1),
    "rocof_hz_per_s": Kind("rocof", "RoCoF", "Hz/s", 1),
    "angle_spread_degree": Kind("angle_spread", "angle spread", "degrees", 1),
    "damping_percent": Kind("damping", "damping", "%", -1),
    "settling_s": Kind("settling", "settling time", "s", 1),
}


class Limits(Strict):
    """Islanding, lost load and a pole slip are insecure whatever the limits."""

    vm_min_pu: Voltage | None = None
    """At every live bus, but for a fault's own dip; like `vm_max_pu`."""
    vm_max_pu: Voltage | None = None
    recovery_s: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """At most this long until all voltages are back in `recovery_band_pu`."""
    frequency_min_hz: Positive | None = None
    frequency_max_hz: Positive | None = None
    rocof_hz_per_s: Positive | None = None
    angle_spread_degree: Positive | None = None
    damping_percent: Annotated[float, Field(ge=-100, le=100)] | None = None
    """At least this much."""
    settling_s: Positive | None = None

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        for low, high in self._closed_bands:
            raise ValueError(f"{low} must be below {high}")
        return self

    @property
    def _closed_bands(self) -> list[tuple[str, str]]:
        bands = ("vm_min_pu", "vm_max_pu"), ("frequency_min_hz", "frequency_max_hz")
        given = self.given
        return [
            (low, high) for low, high in bands if given.get(low, 0) >= given.get(high, math.inf)
        ]

    def replaced_by(self, chosen: Self) -> Self:
        """Those that `chosen` does not name stay."""
        merged = self.model_copy(update=chosen.model_dump(exclude_unset=True))
        for band in merged._closed_bands:
            own, default = band if band[0] in chosen.given else band[::-1]
            raise InputError(
                f"limits.{own}",
                f"leaves no room beside the default {default} of {self.given[default]:g}. Check it"
                f" against the grid, or give {default} too.",
            )
        return merged

    @classmethod
    def usual(cls, grid: Grid) -> Self:
        """Damping, settling and angles differ too much between sound grids to have a default."""
        return cls(
            vm_min_pu=0.8,
            vm_max_pu=1.2,
            recovery_s=2.0,
            frequency_min_hz=grid.frequency_hz - 1,
            frequency_max_hz=grid.frequency_hz + 1,
            rocof_hz_per_s=2.0,
        )

    @property
    def given(self) -> dict[str, float]:
        return {name: value for name, value in self if value is not None}


class Measures(Strict):
    """The windows and bands in the metrics' definitions."""

    rocof_window_s: Annotated[float, Field(ge=0.01, le=2)] = 0.5
    recovery_band_pu: tuple[Voltage, Voltage] = (0.9, 1.1)
    """At a bus that starts outside it, or nearly, it reaches 0.01 pu past that voltage."""
    settling_band_pu: Annotated[float, Field(ge=1e-4, le=1)] = 0.01
    """Settled is this close to the last voltages, and as close to the last frequencies as:"""
    settling_band_hz: Annotated[float, Field(ge=1e-4, le=10)] = 0.02

    @model_validator(mode="after")
    def _band_rises(self) -> Self:
        if self.recovery_band_pu[0] >= self.recovery_band_pu[1]:
            raise ValueError("recovery_band_pu must be [lowest, highest]")
        return self

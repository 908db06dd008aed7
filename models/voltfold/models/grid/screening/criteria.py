"""What is measured of a scenario, and what it must keep to."""

import math
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of

POSSIBLE_SLIP_DEGREE, POLE_SLIP_DEGREE = 180.0, 360.0

Voltage = Annotated[float, Field(gt=0, le=3)]
Positive = Annotated[float, Field(gt=0, le=1e6)]


class Kind(NamedTuple):
    """A kind of metric. A limit has the name of the metric that it bounds."""

    stem: str  # of the fields that say where and when
    words: str
    unit: str
    sign: int  # 1 if higher is worse, -1 if lower is
    place: Literal["bus", "branch"] | None = "bus"
    if_unknown: str = "raise t_end_s"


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
    "envelope_margin_pu": Kind("envelope", "margin above the recovery envelope", "pu", -1),
    "loading_percent": Kind(
        "loading", "loading", "%", 1, "branch", "a changed matrix does not give branch flows"
    ),
    "mode_damping_percent": Kind(
        "mode",
        "damping of the weakest mode",
        "%",
        -1,
        None,
        "that needs a power flow after the events, with the grid's own matrix and parameters",
    ),
}
_BY_LEVEL = "vm_min_pu", "vm_max_pu"


class EnvelopePoint(Strict):
    after_s: Annotated[float, Field(ge=0, le=1e6)]
    """Since a fault's clearing, or else since the first event."""
    vm_pu: Annotated[float, Field(ge=0, le=3)]


class VoltageLevel(Strict):
    """The buses whose base voltage lies in a range. A limit that is left out is the general one."""

    min_kv: Annotated[float, Field(ge=0, le=1e4)] = 0.0
    max_kv: Annotated[float, Field(gt=0, le=1e4)] = 1e4
    vm_min_pu: Voltage | None = None
    vm_max_pu: Voltage | None = None

    def holds(self, base_kv: Reals) -> Flags:
        return (self.min_kv <= base_kv) & (base_kv <= self.max_kv)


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
    loading_percent: Positive | None = None
    """Of a branch's rating, at the end of the run."""
    mode_damping_percent: Annotated[float, Field(ge=-100, le=100)] | None = None
    """At least this much, for the least damped mode of the power flow after the events."""
    recovery_envelope: Annotated[tuple[EnvelopePoint, ...], Field(max_length=100)] | None = None
    """All voltages must stay above the lines between these points, and then above the last."""
    envelope_margin_pu: Annotated[float, Field(ge=-1, le=1)] | None = None
    """By how much they must. By default 0."""
    voltage_levels: Annotated[tuple[VoltageLevel, ...], Field(max_length=100)] | None = None
    """Other `vm_min_pu` and `vm_max_pu` for the buses of some base voltages."""

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        for low, high in self._closed_bands:
            raise ValueError(f"{low} must be below {high}")
        if any(a.after_s > b.after_s for a, b in pairwise(self.recovery_envelope or ())):
            raise ValueError("recovery_envelope must have its points in the order of after_s")
        if self.envelope_margin_pu is not None and not self.recovery_envelope:
            raise ValueError("envelope_margin_pu needs the points of a recovery_envelope")
        levels = sorted(self.voltage_levels or (), key=lambda level: level.min_kv)
        for level, above in pairwise(levels):
            if above.min_kv <= level.max_kv:
                raise ValueError(f"voltage_levels overlap at {above.min_kv:g} kV; set max_kv")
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
        merged = self.model_copy(update={k: getattr(chosen, k) for k in chosen.model_fields_set})
        for band in merged._closed_bands:
            own, default = band if band[0] in chosen.given else band[::-1]
            raise InputError(
                f"limits.{own}",
                f"leaves no room beside the default {default} of {self.given[default]:g}. Check it"
                f" against the grid, or give {default} too.",
            )
        general = {name: getattr(merged, name) for name in _BY_LEVEL}
        levels = [
            VoltageLevel(**general | level.model_dump(exclude_unset=True))
            for level in merged.voltage_levels or ()
        ]
        return merged.model_copy(update={"voltage_levels": tuple(levels) or None})

    def check_against(self, grid: Grid) -> None:
        """A limit that applies to nothing would pass for one that is kept."""
        if self.loading_percent and not any(branch.rating_mva for branch in grid.branches):
            raise InputError(
                "limits.loading_percent",
                f"grid {grid.name!r} has no branch ratings. Import it from a file that has them.",
            )
        base_kv = grid.base_kv[~grid.is_internal]
        for k, level in enumerate(self.voltage_levels or ()):
            field = f"limits.voltage_levels[{k}]"
            if not level.holds(base_kv).any():
                known = some_of((f"{kv:g}" for kv in np.unique(base_kv[base_kv > 0])), 12)
                own = f"its buses are at {known} kV" if known else "it states no base voltages"
                raise InputError(field, f"holds no bus of grid {grid.name!r}; {own}.")
            if (level.vm_min_pu or 0) >= (level.vm_max_pu or math.inf):
                raise InputError(
                    field, "vm_min_pu must be below vm_max_pu, its own or the general."
                )

    def at_buses(self, grid: Grid) -> dict[str, Reals]:
        """(bus,) for each limit that differs by voltage level; NaN where a bus has none."""
        found, levels = {}, self.voltage_levels or ()
        for name in _BY_LEVEL:
            if any(getattr(level, name) != getattr(self, name) for level in levels):
                found[name] = np.full(grid.size, getattr(self, name), dtype=float)
                for level in levels:
                    found[name][level.holds(grid.base_kv)] = getattr(level, name)
        return found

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
        """By metric. Those by voltage level are not among them."""
        numbers = {name: value for name, value in self if name in KINDS and value is not None}
        return numbers | (
            {"envelope_margin_pu": self.envelope_margin_pu or 0.0} if self.recovery_envelope else {}
        )

    @property
    def bounded(self) -> list[str]:
        """The metrics that have a limit anywhere."""
        levels = self.voltage_levels or ()
        by_level = (name for name in _BY_LEVEL if any(getattr(each, name) for each in levels))
        return list(dict.fromkeys([*self.given, *by_level]))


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

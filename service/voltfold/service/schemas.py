"""Rollout and simulation requests, as users write them, and their translation into scenarios."""

import binascii
import struct
from collections.abc import Collection
from itertools import starmap
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import orjson
from pydantic import ConfigDict, Discriminator, FailFast, Field, Tag
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes, from_parts
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import Event
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.scenario import Scenario, StartRule, Window
from voltfold.grid_cases.state import LARGEST_ENTRY_PU
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.surrogate import EngineName
from voltfold.service.at_most import AtMost

T = TypeVar("T")
# Stops at the first bad entry: a report on each of millions would fill the memory.
Many = Annotated[list[T], FailFast()]
Magnitude = Annotated[float, Field(ge=0)]
Entry = Annotated[float, Field(ge=-LARGEST_ENTRY_PU, le=LARGEST_ENTRY_PU)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Horizon = Annotated[float, Field(ge=1e-6), AtMost(lambda limits: limits.horizon_s)]


def _check_lengths(record: Strict, length: int, why: str) -> None:
    for name, values in vars(record).items():
        if isinstance(values, list) and len(values) != length:
            raise InputError(name, f"has {len(values)} entries but needs {length}, {why}.")


_PER_BUS = "one for each of the grid's bus_ids"


def _check_rows(record: Strict, grid: Grid) -> None:
    for name, rows in vars(record).items():
        for index, row in enumerate(rows):
            if len(row) != grid.size:
                raise InputError(
                    f"{name}[{index}]", f"has {len(row)} entries but needs {grid.size}, {_PER_BUS}."
                )


class Rectangular(Strict):
    """Per unit, in the order of the grid's `bus_ids`."""

    re: Many[float]
    im: Many[float]

    def on(self, grid: Grid) -> Complexes:
        _check_lengths(self, grid.size, _PER_BUS)
        return from_parts(self.re, self.im)


class Polar(Strict):
    vm_pu: Many[Magnitude]
    va_degree: Many[float]

    def on(self, grid: Grid) -> Complexes:
        _check_lengths(self, grid.size, _PER_BUS)
        return np.asarray(self.vm_pu * np.exp(1j * np.radians(self.va_degree)))


class Packed(Strict):
    """Like `re` and `im`, and several times quicker to write and to read."""

    complex128: str
    """Base64 of each bus's real and then imaginary part, as little-endian 64-bit floats."""

    def on(self, grid: Grid) -> Complexes:
        try:
            raw = binascii.a2b_base64(self.complex128, strict_mode=True)
        except ValueError:
            raise InputError("complex128", "must be base64, on one line and padded.") from None
        if len(raw) != 16 * grid.size:
            raise InputError(
                "complex128",
                f"holds {len(raw) / 16:g} voltages of 16 bytes but needs {grid.size}, {_PER_BUS}.",
            )
        return np.frombuffer(raw, "<c16")


class BusVoltage(Strict):
    """What is left out stays as at the operating point."""

    vm_pu: Magnitude | None = None
    va_degree: float | None = None


class DenseMatrix(Strict):
    """Per unit on `base_mva`, in the order of the grid's `bus_ids`. Need not be symmetric."""

    re: Many[Many[Entry]]
    im: Many[Many[Entry]]

    def on(self, grid: Grid) -> coo_array:
        _check_lengths(self, grid.size, f"a row {_PER_BUS.removeprefix('one ')}")
        _check_rows(self, grid)
        return coo_array(from_parts(self.re, self.im))


class SparseMatrix(Strict):
    """Rows and columns count from 0, as in `bus_rows`. Entries at the same place add up."""

    row: Many[Index]
    col: Many[Index]
    re: Many[Entry]
    im: Many[Entry]
    shape: tuple[Index, Index] | None = None
    """Checked against the grid. Without it, a smaller grid's matrix leaves the last buses dead."""

    def on(self, grid: Grid) -> coo_array:
        if self.shape not in (None, (grid.size, grid.size)):
            raise InputError(
                "shape",
                f"is {self.shape} but needs {grid.size} rows and columns, {_PER_BUS}.",
            )
        _check_lengths(self, len(self.row), "as many as row")
        for name, indices in (("row", self.row), ("col", self.col)):
            if max(indices, default=0) >= grid.size:
                raise InputError(
                    name, f"holds {max(indices)}, but the grid's rows go from 0 to {grid.size - 1}."
                )
        where = np.array(self.row, dtype=int), np.array(self.col, dtype=int)
        return coo_array((from_parts(self.re, self.im), where), shape=(grid.size,) * 2)


class RectangularSeries(Strict):
    """Per unit, time by bus."""

    re: Many[Many[Entry]]
    im: Many[Many[Entry]]

    def phasors(self) -> Complexes:
        return from_parts(self.re, self.im)


class PolarSeries(Strict):
    """Time by bus."""

    vm_pu: Many[Many[Magnitude]]
    va_degree: Many[Many[float]]

    def phasors(self) -> Complexes:
        return np.asarray(self.vm_pu * np.exp(1j * np.radians(self.va_degree)))


# The form is told by its keys, so that an error is about that form and not about all of them.
def _voltage_form(value: Any) -> str:
    keys = _keys(value)
    if "complex128" in keys:
        return "<packed>"
    if "vm_pu" in keys or "va_degree" in keys:
        return "<polar>"
    by_bus = "re" not in keys and "im" not in keys and isinstance(value, dict)
    return "<by bus>" if by_bus else "<rectangular>"


def _series_form(value: Any) -> str:
    return "<polar>" if {"vm_pu", "va_degree"}.intersection(_keys(value)) else "<rectangular>"


def _matrix_form(value: Any) -> str:
    return "<sparse>" if {"row", "col"}.intersection(_keys(value)) else "<dense>"


def _keys(value: Any) -> Collection[str]:
    return value if isinstance(value, dict) else getattr(value, "model_fields_set", ())


Voltages = Annotated[
    Annotated[Rectangular, Tag("<rectangular>")]
    | Annotated[Polar, Tag("<polar>")]
    | Annotated[Packed, Tag("<packed>")]
    | Annotated[dict[str, BusVoltage], Tag("<by bus>")],
    Discriminator(_voltage_form),
]
Matrix = Annotated[
    Annotated[DenseMatrix, Tag("<dense>")] | Annotated[SparseMatrix, Tag("<sparse>")],
    Discriminator(_matrix_form),
]
Series = Annotated[
    Annotated[RectangularSeries, Tag("<rectangular>")] | Annotated[PolarSeries, Tag("<polar>")],
    Discriminator(_series_form),
]

Matrices = dict[bytes, coo_array]  # those of a request so far, by their JSON


class WindowIn(Strict):
    """At least 2 s of all buses' voltages, at 25 Hz or more, with no event among them."""

    time_s: Many[float]
    """Rising, on any clock."""
    voltages: Series
    admittance: Matrix | None = None
    """In force during the window. By default the grid's own."""

    def on(self, grid: Grid, matrices: Matrices | None = None) -> Window:
        field = "voltages"
        try:
            _check_lengths(self.voltages, len(self.time_s), "a row for each of time_s")
            _check_rows(self.voltages, grid)
            field = "admittance"
            matrix = _matrix(grid, self.admittance, matrices)
        except InputError as error:
            raise error.within(field) from None
        return Window(np.array(self.time_s), self.voltages.phasors(), matrix)


class HistoryIn(WindowIn):
    refine: bool = True
    """Fit the decoder to the window, starting from the encoder's answer."""


class ScenarioIn(Strict):
    """`{}` stays at the operating point."""

    voltages: Voltages | None = None
    """At t = 0, before any event. Hidden device states start at rest."""
    admittance: Matrix | None = None
    """In force from t = 0. Set points stay those of the grid's operating point."""
    events: Annotated[tuple[Event, ...], FailFast(), AtMost(lambda limits: limits.events)] = ()
    start: StartRule | None = None
    """Overrides the request's."""
    parameters: dict[str, dict[str, float]] | None = None
    """By source bus, such as `{"3": {"tau_p_s": 0.5}}`. The rest stay nominal, or the history's."""
    history: HistoryIn | None = None
    """For a fleet model, in place of `voltages`: the rollout continues this window from its end."""

    def on(self, grid: Grid, start: StartRule, matrices: Matrices | None = None) -> Scenario:
        field = "voltages"
        try:
            given = self.voltages
            voltages = None if given is None else _voltages(grid, given)
            field = "admittance"
            matrix = _matrix(grid, self.admittance, matrices)
            field = "history"
            history = None if self.history is None else self.history.on(grid, matrices)
        except InputError as error:
            raise error.within(field) from None
        refine = self.history is None or self.history.refine
        start = self.start or start
        return Scenario(voltages, matrix, self.events, start, self.parameters, history, refine)


def _matrix(
    grid: Grid, given: DenseMatrix | SparseMatrix | None, known: Matrices | None
) -> coo_array | None:
    """Equal matrices become one object, so that their network is prepared only once."""
    if given is None:
        return None
    if known is None:
        return given.on(grid)
    key = orjson.dumps(vars(given))
    if key not in known:
        known[key] = given.on(grid)
    return known[key]


def _voltages(grid: Grid, changes: Voltages) -> Complexes:
    if not isinstance(changes, dict):
        return changes.on(grid)
    voltages, named = grid.operating_point.copy(), dict[int, str]()
    for bus, change in changes.items():
        row = grid.row_of(bus, bus)
        if changes[named.setdefault(row, bus)] != change:
            raise InputError(
                bus, f"is joined to bus {named[row]!r} by a switch; give one voltage for both."
            )
        rest = grid.operating_point[row]
        vm = abs(rest) if change.vm_pu is None else change.vm_pu
        angle = np.angle(rest) if change.va_degree is None else np.radians(change.va_degree)
        voltages[row] = vm * np.exp(1j * angle)
    return voltages


Output = Literal["polar", "sources", "branches"]


class Question(Strict):
    t_end_s: Annotated[Horizon, Field(validate_default=True)] = 10.0
    dt_s: Annotated[float, Field(ge=1e-6)] = 0.1
    """Spaces the output only; the engine picks its own steps."""
    scenarios: Annotated[
        Many[ScenarioIn], Field(min_length=1), AtMost(lambda limits: limits.scenarios)
    ]
    start: StartRule = "keep_sources"
    """For voltages off the constraints: keep the sources' and solve the loads', or move all."""
    outputs: Annotated[frozenset[Output], FailFast()] = frozenset()
    """Beside the voltages: their polar form, sources' frequency and power, branches' flows."""

    def scenarios_on(self, grid: Grid) -> list[Scenario]:
        scenarios, matrices, start = [], Matrices(), self.start
        phasors = _plain_phasors(self.scenarios, grid.size)
        for index, given in enumerate(self.scenarios):
            try:
                scenarios.append(
                    Scenario(phasors[index], None, given.events, given.start or start)
                    if index in phasors
                    else given.on(grid, start, matrices)
                )
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
        return scenarios


def _plain_phasors(scenarios: list[ScenarioIn], buses: int) -> dict[int, Complexes]:
    """Of scenarios with rectangular voltages and at most events beside. Batches are mostly such.

    One conversion for all takes a quarter of the time of one for each.
    """
    indices, lists = [], list[list[float]]()
    for index, scenario in enumerate(scenarios):
        given = scenario.voltages
        if (
            type(given) is Rectangular
            and len(given.re) == len(given.im) == buses
            and not (scenario.admittance or scenario.history or scenario.parameters)
        ):
            indices.append(index)
            lists += given.re, given.im
    packed = b"".join(starmap(struct.Struct(f"{buses}d").pack, lists))
    parts = np.frombuffer(packed).reshape(-1, 2, buses)
    return dict(zip(indices, from_parts(parts[:, 0], parts[:, 1]), strict=True))


_EXAMPLE_SCENARIOS: list[Any] = [
    {"voltages": {"3": {"vm_pu": 0.95, "va_degree": -12}}},
    {
        "events": [
            {"type": "fault", "at_s": 1.0, "clear_s": 1.1, "bus": "4"},
            {"type": "trip_branch", "at_s": 1.1, "branch": "7"},
        ]
    },
]


class RolloutRequest(Question):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "ieee14-droop", "t_end_s": 5, "scenarios": _EXAMPLE_SCENARIOS}]
        }
    )

    model: str
    """`name` (its production version), `name@3` or `name@alias`."""
    engine: EngineName | None = None
    """By default the fastest that can run the model. `torch` runs on a GPU if there is one;
    `cuda`, for bus-local models, needs one."""
    fine: bool = False
    """Take smaller steps, as studies do, so that next to all of the error is the model's own."""


class SimulationRequest(Question):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"grid": "ieee14-droop", "t_end_s": 5, "scenarios": _EXAMPLE_SCENARIOS}]
        }
    )

    grid: str

"""Scenarios with arrays in them, and their translation into the API's fields."""

import cmath
import math
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voltfold.client.errors import refusal
from voltfold.client.nets import is_net

if TYPE_CHECKING:
    from voltfold.client.grids import Grid

Complexes = NDArray[np.complex128]


class SparseMatrix(Protocol):
    """Any of SciPy's."""

    def tocoo(self) -> Any: ...


Matrix = ArrayLike | SparseMatrix


class Scenario(TypedDict, total=False):
    voltages: ArrayLike | Mapping[Any, Any]
    """Complex, one for each bus; or a few by id, each complex or `{"vm_pu":, "va_degree":}`."""
    admittance: Matrix
    """Complex and per unit, dense or sparse; or a pandapower net, whose matrix is taken."""
    events: Sequence[Mapping[str, Any]]
    """Such as `{"type": "trip_branch", "at_s": 1.0, "branch": "7"}`."""
    parameters: Mapping[Any, Mapping[str, float]]
    """By source bus."""
    uncertainty: Mapping[Any, Mapping[str, float]]
    """Of `parameters`, as an estimate gives it."""
    history: Mapping[str, Any]
    """A window to continue: `time_s`, complex `voltages` as time by bus, and any `events`."""
    start: Literal["keep_sources", "nearest", "steady"]
    snapshot: str
    """The name of a stored one, or "@latest"."""
    dispatch: Mapping[str, Any]
    """Changes to the operating point, such as `{"load_scale": 1.05}`."""


class RequestOptions(Scenario, total=False):
    t_end_s: float
    dt_s: float
    outputs: Sequence[Literal["polar", "sources", "units", "branches"]]
    buses: Sequence[str | int]
    """Those whose voltages to get, in this order. By default all."""
    precision: Literal["double", "single"]
    """With "single", the series come as complex64 and float32, in half the bytes."""
    engine: str
    fine: bool
    """For a model: smaller steps, as studies take."""
    accept_assumed: bool
    """Judge as if assumed devices had been stated. Otherwise their rollouts are `outside`."""


class EstimateOptions(TypedDict, total=False):
    terminal: Mapping[str, Any]
    """`bus`, and arrays `vm_pu` or `vm_kv`, `va_degree`, `p_mw` and `q_mvar`."""
    bus_ids: Sequence[Any]
    """Those of the columns of `voltages`, if they are not all the grid's."""
    events: Sequence[Mapping[str, Any]]
    admittance: Matrix | None
    snapshot: str
    dispatch: Mapping[str, Any]
    refine: bool
    curves: bool
    accept_assumed: bool


Scenarios = Iterable[Scenario] | Complexes  # an array holds voltages, as scenario by bus
GridOf = Callable[[], "Grid"]  # asks the server, which only a pandapower net needs
_OF_A_REQUEST = "snapshot", "dispatch"  # the server combines these with a scenario's own


def request_of(
    scenarios: Scenarios, options: Mapping[str, Any], grid: GridOf | None = None
) -> dict[str, Any]:
    """A scenario's field in `options` goes to each scenario that has none of its own."""
    fields = fields_of(options, grid)
    names = (name for name in Scenario.__annotations__ if name not in _OF_A_REQUEST)
    shared = {name: fields.pop(name) for name in names if name in fields}
    listed = (
        _packed(scenarios) if isinstance(scenarios, np.ndarray) else scenarios_of(scenarios, grid)
    )
    return fields | {"scenarios": [shared | own for own in listed] if shared else listed}


def scenarios_of(scenarios: Scenarios, grid: GridOf | None = None) -> list[dict[str, Any]]:
    if isinstance(scenarios, Mapping):
        raise refusal("scenarios", "must be a list; put a single one in brackets.")
    listed = _starts(scenarios) if isinstance(scenarios, np.ndarray) else scenarios
    return [
        fields_of(each if isinstance(each, Mapping) else {"voltages": each}, grid)
        for each in listed
    ]


def _packed(voltages: Complexes) -> list[dict[str, Any]]:
    """As text, a batch's numbers would take a tenth as long to pass as it takes to run."""
    return [
        {"voltages": {"complex128": b2a_base64(row.data, newline=False).decode()}}
        for row in np.ascontiguousarray(_starts(voltages), "<c16")
    ]


def _starts(voltages: Complexes) -> Complexes:
    if voltages.ndim != 2:
        raise refusal("scenarios", f"has shape {voltages.shape}, and must be scenario by bus.")
    return _complexes(voltages, "scenarios")


def fields_of(given: Mapping[str, Any], grid: GridOf | None = None) -> dict[str, Any]:
    """Of a scenario or a window. What is in the API's own form already stays as it is."""
    fields = {name: value for name, value in given.items() if value is not None}
    if "voltages" in fields:
        fields["voltages"] = _voltages(fields["voltages"])
    if not isinstance(fields.get("snapshot", ""), str):
        raise refusal("snapshot", "must be a name; store a net or a file with add_snapshot first.")
    if grid and is_net(fields.get("admittance")):
        fields["admittance"] = grid().admittance_of(fields["admittance"])
    if not isinstance(fields.get("admittance", {}), Mapping):
        fields["admittance"] = _matrix(fields["admittance"])
    if isinstance(fields.get("history"), Mapping):
        fields["history"] = fields_of(fields["history"], grid)
    for name in ("parameters", "uncertainty"):
        if isinstance(fields.get(name), Mapping):
            fields[name] = {str(bus): own for bus, own in fields[name].items()}
    return fields


def _matrix(given: Any) -> dict[str, Any]:
    matrix = given.tocoo() if hasattr(given, "tocoo") else _complexes(given, "admittance")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise refusal("admittance", f"has shape {matrix.shape}, and must be bus by bus.")
    if isinstance(matrix, np.ndarray):
        row, col = np.nonzero(matrix)
        values = matrix[row, col]
    else:
        row, col, values = matrix.row, matrix.col, matrix.data
    # Copies, as a generator of scenarios may go on to change the matrix.
    places = {"row": np.array(row), "col": np.array(col), "shape": matrix.shape}
    return places | _parts(values, "admittance")


def _voltages(given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return _parts(given, "voltages")
    return {str(bus): _polar_if_complex(value) for bus, value in given.items()}


def _polar_if_complex(voltage_pu: Any) -> Any:
    if not isinstance(voltage_pu, complex | np.complexfloating):
        return voltage_pu
    return {"vm_pu": abs(voltage_pu), "va_degree": math.degrees(cmath.phase(voltage_pu))}


def _parts(given: Any, field: str) -> dict[str, NDArray[np.float64]]:
    values = _complexes(given, field)
    return {"re": values.real.copy(), "im": values.imag.copy()}


def _complexes(given: Any, field: str) -> Complexes:
    """Real numbers are more likely magnitudes or susceptances than what is meant."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise refusal(field, "has rows of unequal length.") from None
    if values.dtype.kind != "c":
        raise refusal(field, "must be complex and per unit, such as vm * np.exp(1j * va_radian).")
    return values.astype(np.complex128, copy=False)

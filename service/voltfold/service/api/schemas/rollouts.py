"""Rollout and simulation requests, and for the API docs the reply that `JsonEncoder` writes."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.simulation.rollouts import Status
from voltfold.models.grid.surrogate.model import EngineName
from voltfold.service.inference.requests import InferenceRequest

Series = list[list[float | None]]  # time by element; null after a stop


_EXAMPLE_SCENARIOS: list[Any] = [
    {"voltages": {"3": {"vm_pu": 0.95, "va_degree": -12}}},
    {
        "events": [
            {"type": "fault", "at_s": 1.0, "clear_s": 1.1, "bus": "4"},
            {"type": "trip_branch", "at_s": 1.1, "branch": "7"},
        ]
    },
]


class RolloutRequest(InferenceRequest):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "ieee14-droop", "t_end_s": 5, "scenarios": _EXAMPLE_SCENARIOS}]
        }
    )

    model: str
    """`name` (its production version), `name@3` or `name@alias`."""
    engine: EngineName | None = None
    """By default the fastest for this model and so many scenarios. `torch` runs on a GPU if there
    is one; `cuda`, for bus-local models, needs one."""
    fine: bool = False
    """Take smaller steps, as studies do, so that next to all of the error is the model's own."""


class SimulationRequest(InferenceRequest):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"grid": "ieee14-droop", "t_end_s": 5, "scenarios": _EXAMPLE_SCENARIOS}]
        }
    )

    grid: str
    engine: Literal["compiled", "cuda"] | None = None
    """By default the faster for so many scenarios. `cuda` needs a GPU."""


class VoltageSeries(Strict):
    """Time by bus."""

    re: Series
    im: Series
    vm_pu: Series | None = None
    va_degree: Series | None = None


class SourceSeries(Strict):
    """Time by `source_buses`. Power is into the grid; a tripped source's frequency is null."""

    frequency_hz: Series
    p_mw: Series
    q_mvar: Series


class UnitSeries(Strict):
    """Time by `unit_ids`. Null for what a unit lacks; once tripped, it has only a power of 0."""

    rotor_angle_degree: Series
    """Of the q axis, in the frame of the bus angles. It is not wrapped."""
    speed_deviation_pu: Series
    field_voltage_pu: Series
    p_mw: Series
    q_mvar: Series


class BranchSeries(Strict):
    """Time by `branch_ids`. Power is into the branch at that end."""

    p_from_mw: Series
    q_from_mvar: Series
    p_to_mw: Series
    q_to_mvar: Series


@with_config(Strict.model_config)
class TrustReport(TypedDict):
    level: Literal["inside", "outside"]
    """Of what the model was validated on."""
    reasons: list[str]
    error_estimate: NotRequired[float | None]
    """Of a grid's rollout: an estimated bound on the RMS error, as a share of that of "nothing
    changes". It is at least ten times the integrator's tolerance. Null for a simulation, and for a
    rollout that is `outside` for any reason other than this estimate."""


def trust_report(reasons: Sequence[str]) -> TrustReport:
    return {"level": "outside" if reasons else "inside", "reasons": list(reasons)}


class RolloutOut(Strict):
    status: Status
    detail: str | None = None
    """Unless the status is `ok`, like `stopped_at_s`."""
    stopped_at_s: float | None = None
    max_residual_pu: float
    """The largest power mismatch of any load equation, in any returned sample."""
    start_correction_pu: float
    """The most that a given voltage had to move to meet the load equations."""
    start_offset_mw: float
    """The furthest that a source's power at the start is from its set point. The sources move back
    by that much, so send another dispatch as a `snapshot`, or with `"start": "steady"`."""
    trust: TrustReport
    dead_buses: list[str]
    """Cut off from every source at some time, and at 0 pu then. Of the whole grid."""
    load_break_at_s: float | None
    """When a load first fell below the grid's `load_break_pu` and acted as an impedance."""
    parameters: dict[str, dict[str, float]] | None = None
    """Of a scenario with a history: those that it ran with, by source bus."""
    voltages: VoltageSeries
    sources: SourceSeries | None = None
    units: UnitSeries | None = None
    branches: BranchSeries | None = None


class _Reply(Strict):
    engine: EngineName
    """The one that ran. Each rounds differently, so name it in a request that must match this."""
    bus_ids: list[str]
    """The request's `buses`, or else all."""
    time_s: list[float]
    source_buses: list[str] | None = None
    unit_ids: list[str] | None = None
    """Each is `BUS:ID`."""
    branch_ids: list[str] | None = None
    rollouts: list[RolloutOut]


class RolloutReply(_Reply):
    model: str
    """The version that answered."""


class SimulationReply(_Reply):
    grid: str

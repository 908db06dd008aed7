"""Runs a request's scenarios. The HTTP routes and the command line both come through here."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import Engine
from voltfold.models.grid.simulation.quantities import (
    branch_flows,
    polar_voltages,
    source_outputs,
    unit_outputs,
)
from voltfold.models.grid.simulation.recycling import recycled_empty
from voltfold.models.grid.simulation.rollouts import (
    RolloutPlan,
    Rollouts,
    ScenarioUnits,
    given_parameters,
    plan_rollouts,
)
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.grid.surrogate.trust import Trust
from voltfold.service.inference.requests import InferenceRequest
from voltfold.service.registry.store import ModelVersion

_OF_THE_GRID = {"sources": source_outputs, "units": unit_outputs, "branches": branch_flows}

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Result:
    origin: dict[str, str]  # {"model": "name@1"} or {"grid": "name"}
    engine: EngineName
    rollouts: Rollouts
    inside: Flags  # (scenario,)
    error_estimate: Reals  # (scenario,) NaN where there is none
    reasons: dict[int, list[str]]  # for those outside
    # The rest is what is sent: for the request's buses, and in its precision.
    bus_ids: Sequence[str]
    rows: Indices | None  # of those buses, unless they are the grid's
    voltages: NDArray[Any]  # (scenario, time, bus)
    extras: dict[str, dict[str, Reals]]  # by output, then by name: (scenario, time, element)

    @property
    def trust(self) -> list[str]:
        return ["inside" if inside else "outside" for inside in self.inside.tolist()]

    def part(self, first: int, end: int) -> "Result":
        reasons = {k - first: self.reasons[k] for k in range(first, end) if k in self.reasons}
        extras = {
            output: {name: values[first:end] for name, values in named.items()}
            for output, named in self.extras.items()
        }
        return replace(
            self,
            rollouts=self.rollouts.part(first, end),
            inside=self.inside[first:end],
            error_estimate=self.error_estimate[first:end],
            reasons=reasons,
            voltages=self.voltages[first:end],
            extras=extras,
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """A version of a model, or a grid's simulator, on one of its engines."""

    origin: dict[str, str]  # as in `Result`
    engine: Engine
    engine_name: EngineName
    model: Surrogate | None = None
    fallback: "Predictor | None" = None  # takes over a batch that fails on the device

    @classmethod
    def of_model(
        cls,
        version: ModelVersion,
        model: Surrogate,
        engine: EngineName | None = None,
        device: str = "cpu",
    ) -> Self:
        name = engine or model.fastest_engine
        return cls({"model": str(version)}, model.engine(name, device), name, model)

    @classmethod
    def of_grid(cls, grid: Grid, engine: EngineName = "compiled", device: str = "cpu") -> Self:
        return cls({"grid": grid.name}, _simulator(grid, engine, device), engine)

    def trying(self, name: EngineName, device: str) -> "Predictor":
        """On another engine where that works, and else as before."""
        model = self.model
        engine = model.engine(name, device) if model else _simulator(self.grid, name, device)
        return replace(self, engine=engine, engine_name=name, fallback=self)

    @property
    def grid(self) -> Grid:
        return self.engine.grid

    def plan(
        self,
        request: InferenceRequest,
        scenarios: Sequence[Scenario],
        devices: ScenarioUnits | None = None,
    ) -> RolloutPlan:
        """Only a simulator takes `devices`."""
        request.rows_on(self.grid)  # so that an unknown bus is refused before anything runs
        time_s = _times(request.t_end_s, request.dt_s)
        of_units = not request.outputs.isdisjoint(("sources", "units"))
        if self.model:
            plan = self.model.plan(scenarios, time_s, self.engine, of_units)
        else:
            plan = plan_rollouts(
                self.engine, scenarios, time_s, unit_outputs=of_units, devices=devices
            )
        if "branches" in request.outputs:
            _refuse_changed_matrices(plan)
        return plan

    def predict(self, plan: RolloutPlan, request: InferenceRequest) -> Result:
        try:
            return self._predict(plan, request)
        except RuntimeError:  # such as memory that another program has taken
            if self.fallback is None:
                raise
            log.exception("A batch failed on the %s engine, and runs on the CPU.", self.engine_name)
        return self.fallback.predict(replace(plan, engine=self.fallback.engine), request)

    def _predict(self, plan: RolloutPlan, request: InferenceRequest) -> Result:
        rollouts, outputs = plan.run(), request.outputs
        trust = self.model.trust(rollouts) if self.model else Trust.of_simulator(len(plan.outcomes))
        if (self.model or self.grid).dynamics_assumed and not request.accept_assumed:
            trust = trust.of_assumed_devices()
        rows, voltages = request.rows_on(self.grid), rollouts.voltages
        if rows is not None:
            voltages = voltages.take(rows, axis=2)
        extras = {"polar": polar_voltages(voltages)} if "polar" in outputs else {}
        extras |= {name: make(rollouts) for name, make in _OF_THE_GRID.items() if name in outputs}
        if request.precision == "single":
            voltages = _in_single_precision(voltages)
            for named in extras.values():
                named.update({name: _in_single_precision(each) for name, each in named.items()})
        bus_ids = self.grid.bus_ids if request.buses is None else request.buses
        return Result(
            self.origin, self.engine_name, rollouts, *trust, bus_ids, rows, voltages, extras
        )


def _in_single_precision(series: NDArray[Any]) -> NDArray[Any]:
    rounded = recycled_empty(series.shape, np.complex64 if np.iscomplexobj(series) else np.float32)
    with np.errstate(over="ignore"):  # of a run that diverges
        rounded[...] = series
    return rounded


def ask_model(
    request: InferenceRequest,
    scenarios: Sequence[Scenario],
    version: ModelVersion,
    model: Surrogate,
) -> Result:
    predictor = Predictor.of_model(version, model)
    return predictor.predict(predictor.plan(request, scenarios), request)


def ask_simulator(request: InferenceRequest, asked: Sequence[Scenario], like: Rollouts) -> Result:
    """It cannot read a history, but takes the state and the parameters from a model's rollouts."""
    grid = like.grid
    scenarios, devices, simulator = list(asked), None, Predictor.of_grid(grid)
    if like.devices.estimated:
        for k, parameters in like.devices.estimated.items():
            scenarios[k] = replace(scenarios[k].continuing(like.start[k]), parameters=parameters)
        devices = replace(
            given_parameters(grid, grid.units, [replace(s, history=None) for s in scenarios]),
            speed_rad_s=_speeds_rad_s(like)[:, grid.units.source],
        )
    return simulator.predict(simulator.plan(request, scenarios, devices), request)


def _speeds_rad_s(rollouts: Rollouts) -> Reals:
    """(scenario, source) at the end of each history; 0 for the other scenarios."""
    units, moved = rollouts.units, rollouts.devices.moved_states
    assert moved is not None
    speeds = np.zeros((len(moved), len(units.first_unit) - 1))
    for group in (each for each in units.groups if "speed_rad_s" in each.equations.states):
        rows = group.states[group.equations.states.index("speed_rad_s")]
        speeds[:, units.source[group.members]] = np.nan_to_num(moved[:, rows])
    return speeds


@lru_cache(maxsize=16)
def _simulator(grid: Grid, engine: EngineName, device: str) -> Engine:
    compiled = CompiledEngine.simulator(grid)
    if engine == "compiled":
        return compiled
    from voltfold.models.grid.simulation.cuda.engine import CudaEngine  # it loads torch

    return CudaEngine.on(compiled, device)


_usual_times = lru_cache(maxsize=64)(sample_times)


def _times(t_end_s: float, dt_s: float) -> Reals:
    return (_usual_times if t_end_s / dt_s < 1e4 else sample_times)(t_end_s, dt_s)


def _refuse_changed_matrices(plan: RolloutPlan) -> None:
    for index, timeline in enumerate(plan.batch.timelines):
        if timeline.matrix_changed or not timeline.grid.branches_explain_matrix:
            raise InputError(
                f"scenarios[{index}].admittance",
                "a changed matrix does not say which branch changed, so there are no branch"
                " flows for it; use trip_branch events, or leave branches out of outputs.",
            )

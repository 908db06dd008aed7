"""Scenarios and requests as users write them, and their translation into scenarios."""

import struct
from collections.abc import Hashable
from itertools import starmap
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import FailFast, Field

from voltfold.grid_cases.arrays import Complexes, Indices, from_parts
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario, StartRule
from voltfold.service.inference.array_forms import (
    Magnitude,
    Many,
    Matrices,
    Matrix,
    Rectangular,
    Voltages,
    matrix_on,
    voltages_on,
)
from voltfold.service.inference.operating_points import AtSnapshot, Snapshots
from voltfold.service.inference.windows import Events, HistoryIn
from voltfold.service.limits import AtMost
from voltfold.service.storage.snapshots import SnapshotStore

Start = Literal[StartRule, "steady"]
Horizon = Annotated[float, Field(ge=1e-6), AtMost(lambda limits: limits.horizon_s)]


class ScenarioIn(AtSnapshot):
    """`{}` stays at the operating point."""

    voltages: Voltages | None = None
    """At t = 0, before any event, and before `admittance` unless they meet its load equations.
    Speeds and controls start at rest."""
    admittance: Matrix | None = None
    """In force from t = 0. Set points stay those of the operating point."""
    events: Events = ()
    start: Start | None = None
    """Overrides the request's."""
    parameters: dict[str, dict[str, float]] | None = None
    """By source bus, such as `{"3": {"tau_p_s": 0.5}}`. The rest stay nominal, or the history's."""
    uncertainty: dict[str, dict[str, Magnitude]] | None = None
    """Of `parameters`, as an estimate gives it. It goes into the rollout's error estimate."""
    history: HistoryIn | None = None
    """For a model with an encoder, in place of `voltages`: the rollout continues this window."""

    def on(self, snapshots: Snapshots, start: Start, matrices: Matrices) -> Scenario:
        grid, field = self._operating_point(snapshots), "voltages"
        try:
            given = self.voltages
            voltages = None if given is None else voltages_on(grid, given)
            field = "admittance"
            matrix = matrix_on(grid, self.admittance, matrices)
            field = "history"
            history = None if self.history is None else self.history.on(grid, matrices)
        except InputError as error:
            raise error.within(field) from None
        refine = self.history is None or self.history.refine
        start = self.start or start
        if start == "steady":
            if isinstance(self.voltages, dict) and len(self.voltages) < grid.size:
                raise InputError(
                    "voltages",
                    'with "start": "steady", give those of all buses. To change a few set points,'
                    " send a dispatch instead.",
                )
            grid = snapshots.steady(grid, voltages, matrix)
            voltages, matrix, start = None, None, "keep_sources"
        snapshot = None if grid is snapshots.grid else grid
        return Scenario(
            voltages,
            matrix,
            self.events,
            start,
            self.parameters,
            history,
            refine,
            snapshot,
            self.uncertainty,
        )

    def _operating_point(self, snapshots: Snapshots) -> Grid:
        if self.history is None or not (self.history.snapshot or self.history.dispatch):
            return snapshots.of(self)
        if self.snapshot or self.dispatch:
            raise InputError(
                "history",
                "a rollout goes on at its history's operating point; name that only once.",
            )
        try:
            return snapshots.of(self.history)
        except InputError as error:
            raise error.within("history") from None


Output = Literal["polar", "sources", "units", "branches"]


class InferenceRequest(AtSnapshot):
    t_end_s: Annotated[Horizon, Field(validate_default=True)] = 10.0
    dt_s: Annotated[float, Field(ge=1e-6)] = 0.1
    """Spaces the output only; the engine picks its own steps."""
    scenarios: Annotated[
        Many[ScenarioIn], Field(min_length=1), AtMost(lambda limits: limits.scenarios)
    ]
    start: Start = "keep_sources"
    """Voltages are a disturbance, in which the sources' are kept and the loads' solved for, or all
    move to the `nearest` solution. Or they are a `steady` state, which gives the set points."""
    outputs: Annotated[frozenset[Output], FailFast()] = frozenset()
    """Beside the voltages: their polar form, sources' frequency and power, units' rotor angle,
    speed, field voltage and power, branches' flows."""
    buses: (
        Annotated[list[str], Field(fail_fast=True), AtMost(lambda limits: limits.buses)] | None
    ) = None
    """Those whose voltages to send, in this order. By default all. The whole grid is still run."""
    precision: Literal["double", "single"] = "double"
    """`single` rounds the series to 32 bits as they are sent, which halves the reply."""
    accept_assumed: bool = False
    """Judge as if assumed devices had been stated. Otherwise their rollouts are `outside`."""

    @property
    def batch_key(self) -> Hashable:
        """What requests must have in common to share a batch."""
        buses = None if self.buses is None else tuple(self.buses)
        return self.t_end_s, self.dt_s, self.outputs, buses, self.precision, self.accept_assumed

    @property
    def has_own_devices(self) -> bool:
        """Whether each scenario gets its own copy of the units' parameters and set points."""
        if self.snapshot or self.dispatch or self.start == "steady":
            return True
        return any(
            s.snapshot
            or s.dispatch
            or s.start == "steady"
            or s.parameters
            or s.uncertainty
            or s.history
            for s in self.scenarios
        )

    def rows_on(self, grid: Grid) -> Indices | None:
        """Of the chosen buses."""
        if self.buses is None:
            return None
        rows = [grid.row_of(bus, f"buses[{index}]") for index, bus in enumerate(self.buses)]
        return np.array(rows, dtype=np.int64)

    def scenarios_on(self, grid: Grid, store: SnapshotStore) -> list[Scenario]:
        scenarios, matrices, start = [], Matrices(), self.start
        snapshots = Snapshots(grid, store, self)
        is_plain = snapshots.of_request() is grid and start != "steady"
        phasors = _plain_phasors(self.scenarios, grid.size) if is_plain else {}
        for index, given in enumerate(self.scenarios):
            try:
                scenarios.append(
                    Scenario(
                        phasors[index], None, given.events, cast(StartRule, given.start or start)
                    )
                    if index in phasors
                    else given.on(snapshots, start, matrices)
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
            and not (
                scenario.admittance
                or scenario.history
                or scenario.parameters
                or scenario.uncertainty
            )
            and scenario.snapshot is None
            and scenario.dispatch is None
            and scenario.start != "steady"
        ):
            indices.append(index)
            lists += given.re, given.im
    packed = b"".join(starmap(struct.Struct(f"{buses}d").pack, lists))
    parts = np.frombuffer(packed).reshape(-1, 2, buses)
    return dict(zip(indices, from_parts(parts[:, 0], parts[:, 1]), strict=True))

"""Runs a request's scenarios. The HTTP routes and the command line both come through here."""

from dataclasses import dataclass, replace

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.scenario import sample_count, sample_times
from voltfold.models.grid.compiled.engine import CompiledEngine
from voltfold.models.grid.compiled.physics import physical_constants
from voltfold.models.grid.quantities import branch_flows, polar_voltages, source_outputs
from voltfold.models.grid.rollouts import OwnDevices, Rollouts, roll_out
from voltfold.models.grid.surrogate import EngineName, Surrogate
from voltfold.service.errors import TooLargeError
from voltfold.service.limits import MAX_JSON_VALUES, MAX_NPZ_VALUES, MAX_OWN_DEVICES
from voltfold.service.schemas import Question
from voltfold.service.store.models import ModelVersion


@dataclass(frozen=True, eq=False)
class Answer:
    origin: dict[str, str]  # {"model": "name@1"} or {"grid": "name"}
    rollouts: Rollouts
    inside: Flags  # (scenario,)
    reasons: dict[int, list[str]]  # for those outside
    extras: dict[str, dict[str, Reals]]  # by output, then by name: (scenario, time, element)

    @property
    def trust(self) -> list[str]:
        return ["inside" if inside else "outside" for inside in self.inside.tolist()]


def check_size(question: Question, grid: Grid, *, as_json: bool) -> None:
    widths = {
        "polar": 2 * grid.size,
        "sources": 3 * len(grid.sources),
        "branches": 4 * len(grid.branches),
    }
    width = 2 * grid.size + sum(widths[name] for name in question.outputs)
    values = len(question.scenarios) * sample_count(question.t_end_s, question.dt_s) * width
    limit = MAX_JSON_VALUES if as_json else MAX_NPZ_VALUES
    if values > limit:
        npz = ", or ask for npz (Accept: application/x-npz)" if values <= MAX_NPZ_VALUES else ""
        raise TooLargeError(
            "scenarios",
            f"the reply would hold {values:,} numbers and the limit is {limit:,}. Send fewer"
            f" scenarios at a time or raise dt_s{npz}.",
        )
    most = MAX_OWN_DEVICES // max(len(grid.sources), 1)
    if len(question.scenarios) > most and any(
        s.parameters or s.history for s in question.scenarios
    ):
        raise TooLargeError(
            "scenarios", f"with parameters or a history, send at most {most:,} at a time."
        )


def ask_model(
    question: Question,
    version: ModelVersion,
    model: Surrogate,
    engine: EngineName | None = None,
    device: str = "cpu",
) -> Answer:
    assert model.envelope is not None, "stored models are validated"
    rollouts = model.roll_out(
        question.scenarios_on(model.grid),
        sample_times(question.t_end_s, question.dt_s),
        engine=engine,
        device=device,
        source_outputs="sources" in question.outputs,
    )
    inside = model.envelope.inside(rollouts)
    reasons = {k: model.envelope.reasons(rollouts, k) for k in np.flatnonzero(~inside).tolist()}
    return Answer({"model": str(version)}, rollouts, inside, reasons, _extras(question, rollouts))


def ask_simulator(question: Question, grid: Grid, like: Rollouts | None = None) -> Answer:
    """The simulator is what models are validated against, so it is always inside.

    It cannot read a history, but can take the state and the parameters from a model's rollouts.
    """
    scenarios, devices = question.scenarios_on(grid), None
    if like is not None and like.devices.estimated:
        for k, parameters in like.devices.estimated.items():
            scenarios[k] = replace(scenarios[k].continuing(like.start[k]), parameters=parameters)
        devices = OwnDevices(physical_constants(grid, scenarios), like.devices.hidden_states)
    rollouts = roll_out(
        CompiledEngine.simulator(grid),
        scenarios,
        sample_times(question.t_end_s, question.dt_s),
        source_outputs="sources" in question.outputs,
        devices=devices,
    )
    inside = np.ones(len(question.scenarios), dtype=bool)
    return Answer({"grid": grid.name}, rollouts, inside, {}, _extras(question, rollouts))


def _extras(question: Question, rollouts: Rollouts) -> dict[str, dict[str, Reals]]:
    if "branches" in question.outputs:
        for index, timeline in enumerate(rollouts.timelines):
            if timeline.matrix_changed:
                raise InputError(
                    f"scenarios[{index}].admittance",
                    "a changed matrix does not say which branch changed, so there are no branch"
                    " flows for it; use trip_branch events, or leave branches out of outputs.",
                )
    makers = {"polar": polar_voltages, "sources": source_outputs, "branches": branch_flows}
    return {name: make(rollouts) for name, make in makers.items() if name in question.outputs}

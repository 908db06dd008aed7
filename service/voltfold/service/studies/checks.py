"""Refuses a study that cannot work, before it is queued."""

from dataclasses import replace
from functools import partial

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.screening.contingencies import FaultSettings
from voltfold.models.grid.screening.monte_carlo import BLOCK
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.service.limits import limits
from voltfold.service.studies.study import Study


def check_study(study: Study) -> None:
    _check_fields(study)
    _check_size(study)
    listed, t_end_s = bool(study.settings.scenarios), study.screener.t_end_s
    scenarios = [each for _, each in study.scenarios(range(study.size if listed else 1))]
    if (
        study.model
        and study.model.architecture == "dense"
        and any(each.events for each in scenarios)
    ):
        raise InputError(
            "model",
            f"{study.version} is a dense model, which knows no events. Use a bus-local one, or"
            " study perturbed starts with monte_carlo.",
        )
    try:
        build_timelines(study.grid, scenarios, t_end_s)
        _check_starts(study, scenarios)
    except InputError as error:
        if listed or study.settings.monte_carlo is None:
            raise
        raise InputError(
            "monte_carlo", f"{error.field.split('.', 1)[1]}: {error.problem}"
        ) from None


def _check_fields(study: Study) -> None:
    settings, given = study.settings, study.settings.model_fields_set
    faults = settings.contingencies == "faults"
    if "scenarios" in given and not settings.scenarios:
        raise InputError("scenarios", "is empty; list some, or leave it out for an n-1 study.")
    if settings.scenarios and (settings.contingencies or settings.monte_carlo):
        raise InputError(
            "scenarios",
            "cannot go with contingencies or monte_carlo; make it a study of its own.",
        )
    if study.model is None and any(each.history for each in settings.scenarios):
        raise InputError("scenarios", "only a fleet model can continue a history; name one.")
    if settings.fault != FaultSettings() and not faults:
        raise InputError("fault", 'applies only with "contingencies": "faults".')
    if settings.elements != "all" and (faults or not study.takes_contingencies):
        raise InputError("elements", "applies only to n-1 and n-2; leave it out.")
    if faults and settings.fault.duration_s >= study.screener.t_end_s:
        field = "fault.duration_s" if "fault" in given else "t_end_s"
        raise InputError(field, "the fault must clear before the run ends; raise t_end_s.")
    if settings.critical_clearing and not (faults or settings.scenarios):
        raise InputError(
            "critical_clearing",
            'needs faults: use "contingencies": "faults", or list your own.',
        )
    if settings.simulate_unsure and study.card and study.card.dataset is not None:
        raise InputError(
            "simulate_unsure",
            f"{study.version} learned from the recordings {study.card.dataset!r}, so the grid's"
            " simulator is not its truth. Leave this out, and run the unsure scenarios in the"
            " tool that made the recordings.",
        )


def _check_size(study: Study) -> None:
    if study.takes_contingencies and not study.contingencies:
        raise InputError("contingencies", "this grid has too few such elements; pick others.")
    field = "contingencies" if study.takes_contingencies else "scenarios"
    limits().study_scenarios.check(
        study.size, "monte_carlo.count" if study.settings.monte_carlo else field
    )


def _check_starts(study: Study, scenarios: list[Scenario]) -> None:
    """Only a rollout finds what is wrong with these. Histories take too long to read here."""
    own = [
        number
        for number, each in enumerate(scenarios)
        if not each.history and (each.parameters or each.voltages is not None)
    ]
    if not own:
        return
    roll_out_starts = (
        study.model.roll_out
        if study.model
        else partial(roll_out, CompiledEngine.simulator(study.grid))
    )
    for first in range(0, len(own), BLOCK):
        some = own[first : first + BLOCK]
        try:
            roll_out_starts([replace(scenarios[k], events=()) for k in some], np.zeros(1))
        except InputError as error:
            raise error.among(some) from None

"""Refuses a study that cannot work, before it is queued."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from voltfold.service.studies.omissions import check_omissions
from voltfold.service.studies.searches import check_searches
from voltfold.service.studies.study import Study
from voltfold.service.studies.study_modes import check_modes


def check_study(study: Study) -> None:
    _check_fields(study)
    _check_snapshots(study)
    study.screener.limits.check_against(study.grid)
    check_modes(study)
    _check_size(study)
    for snapshot in study.snapshot_names:
        with _naming(study, snapshot):
            _check_scenarios(study, snapshot)


@contextmanager
def _naming(study: Study, snapshot: str | None) -> Iterator[None]:
    """Errors name what the user wrote, and which of several snapshots they are about."""
    settings = study.settings
    try:
        yield
    except InputError as error:
        field, problem = error.field, error.problem
        if field.startswith("scenarios[") and not settings.scenarios:
            field = field.partition(".")[2]
            if settings.monte_carlo and field != "snapshot":
                field, problem = "monte_carlo", f"{field}: {problem}"
        if settings.snapshots:
            field = "snapshots" if field == "snapshot" else field
            if snapshot and repr(snapshot) not in problem:
                problem = f"at snapshot {snapshot[:80]!r}, {problem}"
        raise type(error)(field, problem) from None


def _check_scenarios(study: Study, snapshot: str | None) -> None:
    settings = study.settings
    named = study.scenarios_at(snapshot, range(len(settings.scenarios) or 1))
    scenarios = [each.scenario for each in named]
    is_dense = study.model and study.model.architecture == "dense"
    if is_dense and (settings.transfer or any(each.events or each.snapshot for each in scenarios)):
        raise InputError(
            "model",
            f"{study.version} is a dense model, which knows no events and no other dispatch. Use a"
            " bus-local one, or study perturbed starts with monte_carlo.",
        )
    build_timelines(study.grid, scenarios, study.screener.t_end_s)
    _check_starts(study, scenarios)
    check_searches(study, scenarios)


def _check_fields(study: Study) -> None:
    settings, given = study.settings, study.settings.model_fields_set
    faults = settings.contingencies == "faults"
    if "scenarios" in given and not settings.scenarios:
        raise InputError("scenarios", "is empty; list some, or leave it out for an n-1 study.")
    if settings.contingency_list and (
        settings.contingencies == "n-2" or settings.elements != "all"
    ):
        raise InputError("contingency_list", "cannot go with n-2 or elements; list what you want.")
    if settings.scenarios and (settings.takes_contingencies or settings.monte_carlo):
        raise InputError(
            "scenarios",
            "cannot go with contingencies or monte_carlo; make it a study of its own.",
        )
    if study.model is None and any(each.history for each in settings.scenarios):
        raise InputError(
            "scenarios", "only a model with an encoder can continue a history; name one."
        )
    if settings.fault != FaultSettings() and not faults:
        raise InputError("fault", 'applies only with "contingencies": "faults".')
    if settings.elements != "all" and (faults or not settings.takes_contingencies):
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
    if settings.simulate_unsure and study.card and study.card.holds_estimates:
        raise InputError(
            "simulate_unsure",
            f"{study.version} holds estimated parameters, which the grid's simulator does not have."
            " Leave this out.",
        )


def _check_snapshots(study: Study) -> None:
    settings = study.settings
    if "snapshots" in settings.model_fields_set and not settings.snapshots:
        raise InputError("snapshots", "is empty; name some, or leave it out.")
    if settings.snapshots and (
        settings.snapshot or any(each.snapshot for each in settings.scenarios)
    ):
        raise InputError("snapshots", "cannot go with snapshot, on the study or on a scenario.")
    if settings.start and not settings.scenarios:
        raise InputError("start", "applies only to the voltages of listed scenarios.")
    for number, each in enumerate(settings.scenarios):
        is_whole = not isinstance(each.voltages, dict) or len(each.voltages) >= study.grid.size
        if each.voltages is not None and is_whole and not (each.start or settings.start):
            raise InputError(
                f"scenarios[{number}].start",
                "is needed beside voltages for all buses, which can mean two things. If they are"
                ' another dispatch, give "start": "steady", and the set points follow from them.'
                ' If they are a disturbance, give "start": "keep_sources", and the units move back'
                " to their set points.",
            )


def _check_size(study: Study) -> None:
    settings, size = study.settings, 0
    field = "contingencies" if settings.takes_contingencies else "scenarios"
    for snapshot in study.snapshot_names:
        with _naming(study, snapshot):
            study.operating_point(snapshot)
            if settings.contingency_list:
                field = "contingency_list"
                limits().study_scenarios.check(size + len(study.contingency_list.entries), field)
            elif settings.takes_contingencies and not study.contingencies_at(snapshot):
                raise InputError(field, "this grid has too few such elements; pick others.")
        size += study.count_at(snapshot)
        limits().study_scenarios.check(size, "monte_carlo.count" if settings.monte_carlo else field)
    if settings.contingency_list:
        check_omissions(study)


def _check_starts(study: Study, scenarios: list[Scenario]) -> None:
    """Only a rollout finds what is wrong with these. Histories take too long to read here."""
    own = [
        number
        for number, each in enumerate(scenarios)
        if not each.history
        and (
            each.parameters
            or each.voltages is not None
            or (each.snapshot or study.grid).has_units_out
        )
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

"""One row of a finished study as a request of its own."""

from contextlib import suppress
from typing import Any

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.snapshots.differences import dispatch_between
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.inference.array_forms import Rectangular
from voltfold.service.limits import ACCEPTED
from voltfold.service.stores import Stores
from voltfold.service.studies.results import Results
from voltfold.service.studies.settings import NamedScenario, StudySettings
from voltfold.service.studies.study import Study
from voltfold.service.studies.summary import Summary

_OF_THE_VERDICT = "limits", "default_limits", "measures", "simulate_unsure", "accept_assumed"


def row_scenario(
    request: dict[str, Any], summary: Summary, number: int, stores: Stores
) -> NamedScenario:
    """It names its own operating point, so that it needs nothing else of the study's `request`."""
    if number not in range(summary.scenarios):
        raise NotFoundError("number", f"this study's scenarios are 0 to {summary.scenarios - 1}.")
    # Only what this row needs is read, as other snapshots may be gone and a list may be long.
    fields = {name: request[name] for name in request.keys() & StudySettings.model_fields.keys()}
    if fields.get("snapshots"):
        for each in summary.snapshots:
            fields["snapshots"] = [each.name]
            if number < (count := sum(each.verdicts.values())):
                break
            number -= count
    if fields.get("scenarios"):
        listed = fields["scenarios"][number]
        fields["scenarios"] = [listed | {"name": listed.get("name") or f"Scenario {number}"}]
        number = 0
    settings = StudySettings.model_validate(fields, context=ACCEPTED)
    given = settings.scenarios[0] if settings.scenarios else NamedScenario()
    snapshot = _snapshot(settings, given, summary, stores)
    own: dict[str, Any] = {"snapshot": snapshot, "dispatch": given.dispatch or settings.dispatch}
    start = given.start or settings.start
    if not settings.scenarios or (given.dispatch and settings.dispatch):
        study = Study.of(settings, stores, summary)
        [(name, _, scenario)] = study.scenarios(range(number, number + 1))
        own |= {"name": name, "events": scenario.events, "parameters": scenario.parameters}
        voltages = scenario.voltages
        if given.dispatch:
            stored = study.stored(snapshot)
            moved = study.snapshots.of(given.model_copy(update={"snapshot": snapshot}))
            own["dispatch"] = dispatch_between(stored, moved)
            if voltages is not None:  # the one dispatch may have another angle reference
                again = redispatched(stored, own["dispatch"])
                voltages = voltages * again.live_voltages / moved.live_voltages
        if voltages is not None:
            own["voltages"] = Rectangular(re=voltages.real.tolist(), im=voltages.imag.tolist())
    if own.get("voltages", given.voltages) is not None:
        start = start or "keep_sources"
    return given.model_copy(update=own | {"start": start})


def row_study(
    request: dict[str, Any], summary: Summary, number: int, stores: Stores
) -> dict[str, Any]:
    """The settings of a study that has only this row, and judges it alike."""
    scenario = row_scenario(request, summary, number, stores)
    return {
        **({"model": summary.model} if summary.model else {"grid": summary.grid}),
        **{name: request[name] for name in _OF_THE_VERDICT if name in request},
        "t_end_s": summary.t_end_s,
        "scenarios": [scenario.model_dump(mode="json", exclude_none=True)],
    }


def subject_of(results: Results, stores: Stores) -> Surrogate | Grid:
    """What the study ran on. A version's number is never used again, but a grid's name may be."""
    summary, fate = results.summary(), "deleted"
    with suppress(InputError):
        if summary.model is not None:
            return stores.models.load(stores.models.resolve(summary.model))
        grid, basis, fate = stores.grids.get(summary.grid), results.basis(), "replaced"
        # A built-in grid's digest differs by CPU.
        if grid.name in BUILTIN_GRIDS or not basis or basis.grid_digest == grid_digest(grid):
            return grid
    gone = summary.model or f"the grid {summary.grid!r}"
    raise ConflictError("id", f"{gone} has been {fate} since; run a new study.")


def _snapshot(
    settings: StudySettings, given: NamedScenario, summary: Summary, stores: Stores
) -> str | None:
    name = given.snapshot or settings.snapshot or next(iter(settings.snapshots), None)
    if name is None:
        return None
    then = {each.name: each.created for each in summary.snapshots}
    name = name if name in then else str(summary.latest_snapshot)
    if name not in stores.snapshots.names(summary.grid):
        fate = "has been deleted"
    elif stores.snapshots.summary(summary.grid, name).created != then[name]:
        fate = "has been replaced by another of that name"
    else:
        return name
    raise ConflictError(
        "number", f"this scenario started from snapshot {name!r}, which {fate}; run a new study."
    )

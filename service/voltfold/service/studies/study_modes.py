"""The modes of a study's operating points."""

from contextlib import suppress
from typing import Literal

from voltfold.grid_cases.analysis.small_signal import FEW_STATES, MOST_DENSE_STATES
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.modes import Mode, ModeSettings
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.models.progress import Progress
from voltfold.service.studies.study import Study


class OperatingPointModes(Strict):
    snapshot: str | None
    """With the study's `dispatch`, if it has one."""
    trust: Literal["inside", "outside"]
    reasons: list[str]
    """For `outside`."""
    modes: list[Mode]
    """The least damped first."""


def check_modes(study: Study) -> None:
    if study.settings.modes:
        field = "modes"
    elif study.screener.limits.mode_damping_percent is not None:
        field = "limits.mode_damping_percent"
    else:
        return
    if study.model and study.model.architecture == "dense":
        raise InputError(field, "a dense model has no units to linearise; use a bus-local one.")
    if (states := (study.model or study.grid).units.state_count) > MOST_DENSE_STATES:
        raise InputError(
            field,
            f"this grid has {states:,} states, and eigenvalues are found for up to"
            f" {MOST_DENSE_STATES:,}. The metric damping_percent works on a grid of any size.",
        )


def study_modes(study: Study, progress: Progress) -> list[OperatingPointModes] | None:
    if settings := study.settings.modes:
        names = progress.through(study.snapshot_names, "finding the modes")
        return [_modes_at(study, name, settings.count) for name in names if settings.count] or None
    with suppress(InputError):
        if _is_cheap(study):
            return [_modes_at(study, study.snapshot_names[0], ModeSettings().count)]
    return None


def _is_cheap(study: Study) -> bool:
    """Listed scenarios may each have another operating point than the study's."""
    model, settings = study.model, study.settings
    return (
        len(study.snapshot_names) == 1
        and not settings.scenarios
        and not (model and model.architecture == "dense")
        and 0 < (model or study.grid).units.state_count <= FEW_STATES
    )


def _modes_at(study: Study, snapshot: str | None, count: int) -> OperatingPointModes:
    grid, model, reasons = study.operating_point(snapshot), study.model, []
    if model and model.envelope and grid is not study.grid:
        reasons += model.envelope.departure(study.grid, grid, model.units, model.ensemble).reasons
    if (model or grid).dynamics_assumed and not study.settings.accept_assumed:
        reasons.append(ASSUMED)
    return OperatingPointModes(
        snapshot=snapshot,
        trust="outside" if reasons else "inside",
        reasons=reasons,
        modes=study.screener.modes_at(grid, count),
    )

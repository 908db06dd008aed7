"""Gets a process ready for studies, as loading a model takes longer than a small study does."""

from contextlib import suppress

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.models.grid.screening.metrics.figures import compile_figures
from voltfold.models.grid.simulation.cpu.compiling import compile_units
from voltfold.models.progress import NO_PROGRESS
from voltfold.service.registry.versions import PRETRAINED, ModelVersion
from voltfold.service.stores import Stores
from voltfold.service.studies.settings import StudySettings
from voltfold.service.studies.shards import shard_content
from voltfold.service.studies.study import Study
from voltfold.service.studies.study_modes import study_modes

SHIPPED = ModelVersion("ieee39-machines", 1)
NEWEST_MODELS = 3
MOST_SOURCES = 100  # a study of a larger grid takes far longer than loading it


class WarmUp:
    """What fails here fails again in a study, whose log then says why."""

    def __init__(self, stores: Stores) -> None:
        self._stores, self._tried = stores, set[ModelVersion]()
        with suppress(Exception):  # first, as a server may still be compiling the engine
            compile_figures(next(iter(BUILTIN_GRIDS.values()))())

    def another_model(self) -> bool:
        """The shipped one, or one of the newest in production. False if all have been loaded."""
        for version in (*self._newest(), SHIPPED):
            if version not in self._tried:
                self._tried.add(version)
                with suppress(Exception):
                    self._study(version)
                return True
        return False

    def _newest(self) -> list[ModelVersion]:
        models, stored_s = self._stores.models, dict[ModelVersion, float]()
        with suppress(OSError):
            for name in models.names():
                with suppress(Exception):
                    version = models.resolve(name)
                    if (folder := models.read(version, lambda own: own)).parent != PRETRAINED:
                        stored_s[version] = folder.stat().st_mtime
        return sorted(stored_s, key=stored_s.__getitem__, reverse=True)[:NEWEST_MODELS]

    def _study(self, version: ModelVersion) -> None:
        if len(self._stores.models.card(version).source_kinds) <= MOST_SOURCES:
            settings = StudySettings(model=str(version), contingencies="faults", t_end_s=1.0)
            study = Study.of(settings, self._stores)
            compile_units(study.grid, (study.model or study.grid).units)
            shard_content(study, range(min(study.size, 8)))  # hard ones also run the ensemble
            study_modes(study, NO_PROGRESS)

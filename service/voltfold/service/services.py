"""What the routes work with, and its warm-up."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError
from voltfold.service.inference import Workers
from voltfold.service.jobs.records import UsedKind
from voltfold.service.jobs.store import JobStore
from voltfold.service.store.grids import GridStore
from voltfold.service.store.models import PRODUCTION, ModelStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    grids: GridStore
    models: ModelStore
    workers: Workers
    jobs: JobStore
    ready: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def at(cls, data_dir: Path, device: str = "auto", redis_url: str | None = None) -> Self:
        return cls(GridStore(data_dir), ModelStore(data_dir), Workers(device), JobStore(data_dir))

    def refuse_if_in_use(self, kind: UsedKind, name: str) -> None:
        jobs = [j.id for j in self.jobs.unfinished() if any(u.needs(kind, name) for u in j.uses)]
        if jobs:
            raise ConflictError(kind, f"{name!r} is needed by job {some_of(jobs)}.")

    def start(self) -> None:
        threading.Thread(target=self.warm_up, name="warm-up", daemon=True).start()

    def stop(self) -> None:
        self.workers.close()

    def warm_up(self) -> None:
        """Loads each production model and runs it once, which also compiles the kernels."""
        for name in self.models.names():
            try:
                if PRODUCTION not in self.models.aliases(name):
                    continue
                model = self.models.load(self.models.resolve(name))
            except UnreadableError as error:
                log.error("%s", error)  # the other models are still served
                continue
            worker, engine = self.workers.choose(model, None)
            model.roll_out(
                [Scenario()], sample_times(0.1, 0.1), engine=engine, device=worker.device
            )
        self.ready.set()
        log.info("Ready, on %s.", ", ".join(worker.device for worker in self.workers.all))

"""What the routes work with, and its warm-up."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.inference import Workers
from voltfold.service.store.grids import GridStore
from voltfold.service.store.models import PRODUCTION, ModelStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    grids: GridStore
    models: ModelStore
    workers: Workers
    ready: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def at(cls, data_dir: Path, device: str = "auto") -> Self:
        return cls(GridStore(data_dir), ModelStore(data_dir), Workers(device))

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

"""What the routes work with, and its warm-up."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.systems.model import SystemModel, try_out
from voltfold.service.deletions import Deletions
from voltfold.service.errors import NotFoundError
from voltfold.service.inference.encoding import to_json, to_npz
from voltfold.service.inference.gpu_check import check_gpus
from voltfold.service.inference.memory_budget import Budget
from voltfold.service.inference.predictor import Respondent
from voltfold.service.inference.requests import Question, ScenarioIn
from voltfold.service.inference.warm_up import compile_model
from voltfold.service.inference.workers import Workers
from voltfold.service.jobs.dispatch import Dispatcher
from voltfold.service.jobs.periodic import Periodic
from voltfold.service.jobs.queue import EmbeddedQueue, Queue
from voltfold.service.jobs.records import now
from voltfold.service.jobs.runner import Runner
from voltfold.service.jobs.schedules import ScheduleStore
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import ModelStore
from voltfold.service.storage.datasets import DatasetStore
from voltfold.service.storage.grids import GridStore
from voltfold.service.stores import Stores

FIRE_EVERY_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    stores: Stores
    workers: Workers
    jobs: JobStore
    schedules: ScheduleStore
    dispatcher: Dispatcher
    scheduler: Periodic
    ready: threading.Event = field(default_factory=threading.Event)
    warming_up: threading.Event = field(default_factory=threading.Event)
    warm_up_failed: threading.Event = field(default_factory=threading.Event)
    budget: Budget = field(default_factory=Budget)

    @classmethod
    def at(cls, data_dir: Path, device: str = "auto", redis_url: str | None = None) -> Self:
        """Without Redis, this process also runs the jobs."""
        workers, jobs = Workers(device), JobStore(data_dir)
        queue = _redis_queue(redis_url) if redis_url else EmbeddedQueue(Runner(jobs, device))
        schedules = ScheduleStore(data_dir, jobs)
        scheduler = Periodic("Firing schedules", lambda: schedules.fire_due(now()), FIRE_EVERY_S)
        return cls(
            Stores.at(data_dir), workers, jobs, schedules, Dispatcher(jobs, queue), scheduler
        )

    @property
    def grids(self) -> GridStore:
        return self.stores.grids

    @property
    def datasets(self) -> DatasetStore:
        return self.stores.datasets

    @property
    def models(self) -> ModelStore:
        return self.stores.models

    @property
    def deletions(self) -> Deletions:
        return Deletions(self.stores, self.jobs, self.schedules)

    def start(self) -> None:
        self.warming_up.set()
        threading.Thread(target=self.warm_up, name="warm-up", daemon=True).start()
        self.dispatcher.start()
        self.scheduler.start()

    def stop(self) -> None:
        self.scheduler.stop()
        self.dispatcher.stop()
        self.workers.close()

    def warm_up(self) -> None:
        """Loads each production model and runs it once, which also compiles the kernels."""
        try:
            check_gpus(self.workers)
            self._try_models()
        except Exception:
            log.exception("The warm-up failed.")
            self.warm_up_failed.set()
            return
        finally:
            self.warming_up.clear()
        if self.workers.faults:
            return
        self.ready.set()
        log.info("Ready, on %s.", ", ".join(worker.device for worker in self.workers.all))

    def _try_models(self) -> None:
        """A model that fails must not keep the others from being served."""
        for name in self.models.names():
            try:
                self._try_model(name)
            except (UnreadableError, NotFoundError) as error:
                log.error("%s", error)
            except Exception:
                log.exception("The model %s fails on its first rollout.", name)
        _ask_once(Respondent.of_grid(self.grids.get(next(iter(BUILTIN_GRIDS)))))

    def _try_model(self, name: str) -> None:
        if (version := self.models.production(name)) is None:
            return
        model = self.models.load_any(version)
        if isinstance(model, SystemModel):
            try_out(model)
            return
        compile_model(model)
        worker, engine = self.workers.cpu, model.fastest_engine
        if not self.workers.faults:
            worker, engine = self.workers.choose(model, None)
        _ask_once(Respondent.of_model(version, model, engine, worker.device))


def _ask_once(respondent: Respondent) -> None:
    question = Question(t_end_s=0.1, scenarios=[ScenarioIn()])
    answer = respondent.answer(respondent.plan(question), question)
    to_json(answer)
    to_npz(answer)


def _redis_queue(url: str) -> Queue:
    from voltfold.service.jobs.redis_queue import RedisQueue  # slow to import, and often not used

    return RedisQueue(url)

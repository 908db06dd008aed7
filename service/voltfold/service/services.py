"""What the routes work with, and its warm-up."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from voltfold.service.deletions import Deletions
from voltfold.service.inference.dispatcher import Dispatcher
from voltfold.service.inference.memory_budget import MemoryBudget
from voltfold.service.inference.metrics import Metrics
from voltfold.service.inference.warm_up import warm_up
from voltfold.service.inference.workers import Workers
from voltfold.service.jobs.periodic import Periodic
from voltfold.service.jobs.queues.embedded import EmbeddedQueue, Queue
from voltfold.service.jobs.queues.reconciler import Reconciler
from voltfold.service.jobs.records import now
from voltfold.service.jobs.runner import Runner
from voltfold.service.jobs.schedules import ScheduleStore
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import ModelStore
from voltfold.service.storage.datasets import DatasetStore
from voltfold.service.storage.grids import GridStore
from voltfold.service.storage.held_uploads import HeldUploads
from voltfold.service.storage.snapshots import SnapshotStore
from voltfold.service.stores import Stores

FIRE_EVERY_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    stores: Stores
    workers: Workers
    jobs: JobStore
    schedules: ScheduleStore
    metrics: Metrics
    dispatcher: Dispatcher
    reconciler: Reconciler
    scheduler: Periodic
    ready: threading.Event = field(default_factory=threading.Event)
    warming_up: threading.Event = field(default_factory=threading.Event)
    warm_up_failed: threading.Event = field(default_factory=threading.Event)
    budget: MemoryBudget = field(default_factory=MemoryBudget)
    held_uploads: HeldUploads = field(default_factory=HeldUploads)

    @classmethod
    def at(cls, data_dir: Path, device: str = "auto", redis_url: str | None = None) -> Self:
        """Without Redis, this process also runs the jobs."""
        stores, workers, jobs = Stores.at(data_dir), Workers(device), JobStore(data_dir)
        queue = _redis_queue(redis_url) if redis_url else EmbeddedQueue(Runner(jobs, device))
        schedules = ScheduleStore(data_dir, jobs)
        scheduler = Periodic("Firing schedules", lambda: schedules.fire_due(now()), FIRE_EVERY_S)
        metrics = Metrics(workers, jobs, stores.models)
        dispatcher, reconciler = Dispatcher(stores, workers, metrics), Reconciler(jobs, queue)
        return cls(stores, workers, jobs, schedules, metrics, dispatcher, reconciler, scheduler)

    @property
    def grids(self) -> GridStore:
        return self.stores.grids

    @property
    def snapshots(self) -> SnapshotStore:
        return self.stores.snapshots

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
        self.reconciler.start()
        threading.Thread(target=self.warm_up, name="warm-up", daemon=True).start()
        self.scheduler.start()

    def stop(self) -> None:
        self.scheduler.stop()
        self.reconciler.stop()
        self.workers.close()
        self.held_uploads.close()

    def warm_up(self) -> None:
        try:
            warm_up(self.workers, self.models)
        except Exception:
            log.exception("The warm-up failed.")
            self.warm_up_failed.set()
            return
        finally:
            self.warming_up.clear()
        if self.workers.faults:
            return
        self.reconciler.wait_until_ready()
        self.ready.set()
        log.info("Ready, on %s.", ", ".join(worker.device for worker in self.workers.all))


def _redis_queue(url: str) -> Queue:
    from voltfold.service.jobs.queues.redis import RedisQueue  # slow to import, and often not used

    return RedisQueue(url)

"""`voltfold worker`: takes job ids from Redis, and gives them to a `Runner`."""

import logging
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import rq
from redis import Redis, RedisError
from redis.client import Pipeline
from rq.exceptions import StopRequested
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker, WorkerStatus
from rq.worker_registration import clean_worker_registry

from voltfold.service.jobs.periodic import Periodic
from voltfold.service.jobs.queues.reconciler import Reconciler
from voltfold.service.jobs.queues.redis import ASSIST, QUEUES, RedisQueue, connect, rq_queue
from voltfold.service.jobs.records import now
from voltfold.service.jobs.runner import Runner
from voltfold.service.jobs.store import JobStore

HEARTBEAT_S, HEALTHY_S = 5.0, 20
RECONNECT_S = 1.0

log = logging.getLogger(__name__)


class _IdWorker(BaseWorker):
    """RQ delivers; the runner spawns the child, and the job's record decides on retries.

    So there is no job timeout, Redis can be away while a job runs, the child never gets Redis's
    password, and whoever can write to Redis cannot name a function for us to call.
    """

    max_connection_wait_time = 2.0

    def __init__(self, connection: Redis, runner: Runner, of_studies: bool) -> None:
        queue = rq_queue(connection, of_studies)
        # RQ waits for a message for 15 s less than `worker_ttl`, so a stop is seen within 1 s.
        super().__init__(queue, connection=connection, serializer=JSONSerializer, worker_ttl=16)
        self._runner = runner

    def execute_job(self, job: rq.job.Job, queue: rq.Queue) -> None:
        with self.connection.pipeline() as pipeline:
            pipeline.lrem(queue.intermediate_queue_key, 0, job.id)
            job.delete(pipeline)
            self.set_state(WorkerStatus.BUSY, pipeline)
            pipeline.execute()
        self._runner.run(job.id.removeprefix(ASSIST), assist=job.id.startswith(ASSIST))

    def run_maintenance_tasks(self) -> None:
        """RQ's also recovers jobs, and calls the callbacks that Redis names for them."""
        [queue] = self.queues
        clean_worker_registry(queue)
        self.connection.delete(queue.intermediate_queue_key)
        self.last_cleaned_at = now()  # type: ignore[assignment]

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """RQ calls this before each wait for a message, also while Redis is away."""
        if self._runner.stopping.is_set():
            raise StopRequested
        super().heartbeat(timeout, pipeline)

    def _install_signal_handlers(self) -> None:
        """RQ's would wait for the running job, which can take hours; ours hand it back."""

    def subscribe(self) -> None:
        """RQ's commands would be lost while a worker is down; a cancel is in the job's record."""


def work(data_dir: Path, redis_url: str, device: str) -> None:
    """Until SIGTERM or SIGINT. Waits for Redis whenever it is away."""
    jobs, connection = JobStore(data_dir), connect(redis_url)
    runner, workers = Runner(jobs, device), dict[bool, _IdWorker]()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: runner.stopping.set())

    def beat() -> None:
        connection.set(_health_key(), 1, ex=HEALTHY_S)
        for worker in workers.copy().values():  # so that `rq info` shows it during a long job
            BaseWorker.heartbeat(worker)

    def take_jobs(of_studies: bool) -> None:
        try:
            while not runner.stopping.is_set():
                with suppress(RedisError):  # the heartbeat logs it
                    workers[of_studies] = _IdWorker(connect(redis_url), runner, of_studies)
                    workers[of_studies].work(logging_level="WARNING")
                workers.pop(of_studies, None)
                runner.stopping.wait(RECONNECT_S)
        finally:
            runner.stopping.set()  # half a worker would still pass for a healthy one

    # Workers recover each other's jobs, so that this goes on while no server is up.
    reconciler = Reconciler(jobs, RedisQueue(redis_url))
    heart = Periodic("The heartbeat to Redis", beat, HEARTBEAT_S)
    reconciler.start()
    heart.start()
    log.info("Taking jobs for %s, on device %s.", data_dir, device)
    runner.stand_by()
    with ThreadPoolExecutor(len(QUEUES), thread_name_prefix="jobs") as threads:
        list(threads.map(take_jobs, QUEUES))
    runner.close()
    heart.stop()
    reconciler.stop()


def is_healthy(redis_url: str) -> bool:
    """Whether a worker on this host has reached Redis lately."""
    with connect(redis_url) as connection:
        return bool(connection.exists(_health_key()))


def _health_key() -> str:
    return f"voltfold:worker:{socket.gethostname()}"

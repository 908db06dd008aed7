"""The queue for several machines: RQ on Redis. A message is a job's id, and nothing more."""

from collections.abc import Sequence

import rq
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq.serializers import JSONSerializer

from voltfold.grid_cases.errors import InputError
from voltfold.service.jobs.records import Job

QUEUES = {False: "voltfold", True: "voltfold-studies"}  # by `Job.is_study`
TIMEOUT_S = 5
ASSIST = "_assist_"  # before an id, which cannot start like this: a call to help with that job


def connect(url: str) -> Redis:
    """Connects at the first command. Callers try again by themselves, so the client does not."""
    try:
        return Redis.from_url(
            url,
            socket_connect_timeout=TIMEOUT_S,
            socket_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),
        )
    except ValueError:  # its text may quote a piece of the password
        raise InputError(
            "VOLTFOLD_REDIS_URL",
            "must look like redis://:PASSWORD@HOST:6379/0 (or rediss:// or unix://), with special"
            " characters in the password percent-encoded.",
        ) from None


def rq_queue(connection: Redis, of_studies: bool = False) -> rq.Queue:
    return rq.Queue(QUEUES[of_studies], connection=connection, serializer=JSONSerializer)


class RedisQueue:
    def __init__(self, url: str) -> None:
        self._connection = connect(url)
        self._queues = {of_studies: rq_queue(self._connection, of_studies) for of_studies in QUEUES}

    def offer(self, queued: Sequence[Job]) -> None:
        """Adds those that Redis lacks, be they new, cut off, or lost with Redis's memory."""
        present = {id for queue in self._queues.values() if queued for id in queue.get_job_ids()}
        for job in queued:
            if job.id not in present:
                # Our workers read only the id; the function is there because RQ wants one.
                queue = self._queues[job.is_study]
                queue.enqueue("voltfold.job", job_id=job.id, at_front=job.attempt > 0)

    def offer_help(self, running: Sequence[Job]) -> None:
        """One call at a time, and behind all jobs. Each worker that answers makes room for one."""
        if running and not (queue := self._queues[running[0].is_study]).count:
            queue.enqueue("voltfold.job", job_id=ASSIST + running[0].id)

    def start(self) -> None:
        """The workers are processes of their own."""

    def wait_until_ready(self) -> None:
        """Each worker gets ready by itself."""

    def stop(self) -> None:
        self._connection.close()

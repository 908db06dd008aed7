"""What /metrics reports. No label takes its value from a request's text, so all stay bounded."""

import logging
import math
import threading
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from http import HTTPMethod
from typing import NamedTuple, Self

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.inference.workers import Workers
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import ModelStore

log = logging.getLogger(__name__)

OTHER = "other"
MOST_MODELS = 100  # that get a label of their own
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_SCENARIOS = (1, 4, 16, 64, 256, 1024, 4096, 16384, 65536)
_RESIDUALS_PU = (1e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9, 1e-8, 1e-6)


class Served(NamedTuple):
    """What is counted of a reply, or of one slice of it."""

    kinds: Tally[tuple[str, str]]  # the scenarios, by status and trust
    residual_pu: float

    @classmethod
    def of(cls, statuses: Sequence[str], trust: Sequence[str], residual_pu: float = 0.0) -> Self:
        return cls(Tally(zip(statuses, trust, strict=True)), residual_pu)

    def joined(self, other: "Served") -> "Served":
        return Served(self.kinds + other.kinds, max(self.residual_pu, other.residual_pu))


class Metrics:
    def __init__(self, workers: Workers, jobs: JobStore, models: ModelStore) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Gauges(workers, jobs, models))
        self._models, self._lock = set[str](), threading.Lock()

        # Each gives the series of its labels' values. Finding one takes longer than counting.
        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"voltfold_{name}", about, labels, registry=registry).labels)

        def histogram(
            name: str, about: str, label: str, buckets: tuple[float, ...]
        ) -> Callable[[str], Histogram]:
            made = Histogram(f"voltfold_{name}", about, [label], registry=registry, buckets=buckets)
            return cache(made.labels)

        self._requests = counter("requests", "HTTP requests.", "method", "route", "status")
        self._rollouts = counter("rollouts", "Scenarios answered.", "model", "status", "trust")
        self._latency = histogram(
            "request_duration_seconds", "From a request's arrival to its end.", "route", _SECONDS
        )
        self._wait = histogram(
            "queue_wait_seconds", "Until an inference worker took a request.", "device", _SECONDS
        )
        self._batch = histogram("batch_size", "Scenarios in a request.", "kind", _SCENARIOS)
        self._residual = histogram(
            "residual_pu", "The largest load-power residual in a reply.", "model", _RESIDUALS_PU
        )

    def count_request(self, method: str, route: str | None, status: int, duration_s: float) -> None:
        """`route` is the pattern, such as /v1/grids/{name}; None if the request reached none."""
        method = method if method in HTTPMethod.__members__ else OTHER
        self._requests(method, route or OTHER, status).inc()
        self._latency(route or OTHER).observe(duration_s)

    def count_wait(self, device: str, wait_s: float) -> None:
        self._wait(device).observe(wait_s)

    def count_served(self, origin: dict[str, str], served: Served) -> None:
        if "model" not in origin:
            self._batch("simulation").observe(served.kinds.total())
            return
        model = origin["model"].partition("@")[0]
        self._residual(self._label_of(model)).observe(served.residual_pu)
        self.count_rollouts(model, served)

    def count_rollouts(self, model: str, served: Served) -> None:
        """Of one request, for a grid or a plugin system."""
        self._batch("rollout").observe(served.kinds.total())
        for (status, trust), count in served.kinds.items():
            self._rollouts(self._label_of(model), status, trust).inc(count)

    def _label_of(self, model: str) -> str:
        with self._lock:
            if len(self._models) < MOST_MODELS:
                self._models.add(model)
            return model if model in self._models else OTHER


@dataclass(eq=False)
class _Gauges(Collector):
    """Read at each scrape, because other processes change the jobs and the models."""

    workers: Workers
    jobs: JobStore
    models: ModelStore

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, about, label, read in (
            ("queue_depth", "Requests waiting for an inference worker.", "device", self._waiting),
            ("break_even_batch", "Scenarios from which a GPU beats the CPU.", "device", self._gpus),
            ("jobs", "Jobs in each state.", "status", self.jobs.counts),
            ("model_age_seconds", "Since the production version was trained.", "model", self._ages),
        ):
            gauge = GaugeMetricFamily(f"voltfold_{name}", about, labels=[label])
            try:
                for key, value in read().items():
                    gauge.add_metric([key], value)
            except (OSError, UnreadableError) as error:  # the other metrics matter most just then
                log.warning("The metric %s cannot be read: %s", gauge.name, error)
            yield gauge

    def _waiting(self) -> dict[str, int]:
        return {worker.device: worker.waiting for worker in self.workers.all}

    def _gpus(self) -> dict[str, float]:
        return {gpu.device: gpu.break_even_batch or math.inf for gpu in self.workers.gpus}

    def _ages(self) -> dict[str, float]:
        models, now, ages = self.models, datetime.now(UTC), {}
        for name in models.names()[:MOST_MODELS]:
            with suppress(InputError, UnreadableError):  # not in production, or damaged
                created = models.any_card(models.resolve(name)).created
                ages[name] = now.timestamp() - created.timestamp()
        return ages

"""The one path of a rollout request: resolve its model, admit it, run it and encode its result."""

from asyncio import wrap_future
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

from voltfold.models.grid.simulation.rollouts import RolloutPlan
from voltfold.models.grid.surrogate.model import EngineName
from voltfold.service.inference.batch_policy import (
    POLICIES,
    BatchPolicy,
    memory_bytes,
    recycled_bytes,
    slices_ahead,
)
from voltfold.service.inference.batching import Task
from voltfold.service.inference.encoding import Encoder, JsonEncoder, NpzEncoder, to_json, to_npz
from voltfold.service.inference.memory_budget import Claim
from voltfold.service.inference.metrics import Metrics, Served
from voltfold.service.inference.npz import Piece
from voltfold.service.inference.predictor import Predictor, Result
from voltfold.service.inference.requests import InferenceRequest
from voltfold.service.inference.sizes import check_size
from voltfold.service.inference.workers import Worker, Workers
from voltfold.service.stores import Stores

R = TypeVar("R")


class Target(NamedTuple):
    """What a request names: a model, or else a grid."""

    model: str | None = None
    engine: EngineName | None = None
    fine: bool = False
    grid: str = ""


class ReplyPart(NamedTuple):
    pieces: Iterable[Piece]
    is_last: bool


class _Resolved(NamedTuple):
    predictor: Predictor
    worker: Worker
    policy: BatchPolicy


@dataclass(eq=False)
class _Job:
    request: InferenceRequest
    as_npz: bool


class _Encoded(NamedTuple):
    content: Any  # the pieces of a whole reply, or a slice as its encoder has prepared it
    served: Served

    @classmethod
    def of(cls, result: Result, content: Any) -> Self:
        statuses = [outcome.status for outcome in result.rollouts.outcomes]
        residual_pu = max(0.0, *result.rollouts.traces.max_residual_pu.tolist())
        return cls(content, Served.of(statuses, result.trust, residual_pu))


class Dispatcher:
    def __init__(self, stores: Stores, workers: Workers, metrics: Metrics) -> None:
        self._stores, self._workers, self._metrics = stores, workers, metrics

    async def roll_out(
        self, target: Target, request: InferenceRequest, claim: Claim, *, as_npz: bool
    ) -> AsyncGenerator[ReplyPart]:
        """Every refusal comes before the first part. A slow reader holds up the later ones."""
        job, count, cpu = _Job(request, as_npz), len(request.scenarios), self._workers.cpu
        task = cpu.submit_batched((target, request.batch_key), job, 0, partial(self._begin, target))
        resolved, done = await wrap_future(task)
        if done:
            self._metrics.count_wait(cpu.device, task.waited_s or 0)

        predictor, worker, policy = resolved
        grid, at_once = predictor.grid, worker.slices_at_once
        slices = [range(count)] if done else policy.slices(request, grid, at_once)
        ahead = slices_ahead(request, grid, slices, at_once)
        in_memory = sum(map(len, slices[: ahead + 1]))
        claim.add(memory_bytes(request, grid, as_npz=as_npz, at_once=in_memory))
        claim.recycled_bytes = recycled_bytes(request, grid, in_memory)

        if len(slices) == 1:
            pieces, served = done or await self._run_whole(resolved, job)
        else:
            encoder: Encoder[Any] = NpzEncoder(count) if as_npz else JsonEncoder()
            served = Served.of([], [])
            results = self._run_slices(resolved, request, slices, ahead, encoder)
            async with aclosing(results):
                async for prepared, counts in results:
                    served = served.joined(counts)
                    yield ReplyPart(encoder.add(prepared), is_last=False)
            pieces = encoder.finish()
        self._metrics.count_served(predictor.origin, served)
        yield ReplyPart(pieces, is_last=True)

    async def run(self, work: Callable[[], R]) -> R:
        """Other inference, such as an estimate, in the CPU's queue."""
        return await self._result(self._workers.cpu, self._workers.cpu.submit(work))

    def _begin(
        self, target: Target, jobs: Sequence[_Job]
    ) -> list[tuple[_Resolved, _Encoded | None]]:
        """Resolves the model for all. The small ones run here: a second thread would slow them."""
        usual, cpu = self._resolve(target), self._workers.cpu
        grid, places, small = usual.predictor.grid, [], []
        for job in jobs:
            check_size(job.request, grid, as_json=not job.as_npz)
            place = (target.engine is None and self._on_a_faster_gpu(usual, job.request)) or usual
            if place.worker is cpu and place.policy.share_of_a_batch(job.request, grid):
                small.append(job)
            places.append(place)
        replies = self._run_batch(usual.predictor, small) if small else []
        done = dict(zip(small, replies, strict=True))
        return [(place, done.get(job)) for place, job in zip(places, jobs, strict=True)]

    def _resolve(self, target: Target) -> _Resolved:
        if target.model is None:
            grid = self._stores.grids.get(target.grid)
            worker, engine = self._workers.choose(None, target.engine)
            simulator = Predictor.of_grid(grid, engine, worker.device)
            return _Resolved(simulator, worker, POLICIES[engine])
        version = self._stores.models.resolve(target.model)
        model = self._stores.models.load(version)
        model = model.fine if target.fine else model
        worker, engine = self._workers.choose(model, target.engine)
        predictor = Predictor.of_model(version, model, engine, worker.device)
        return _Resolved(predictor, worker, POLICIES[engine])

    def _on_a_faster_gpu(self, usual: _Resolved, request: InferenceRequest) -> _Resolved | None:
        gpu = self._workers.faster_gpu(len(request.scenarios))
        if not (gpu and gpu.break_even_batch) or usual.predictor.engine_name != "compiled":
            return None
        # Each matrix that adds entries would need its own launch, which lasts as long as a batch.
        if any(scenario.admittance for scenario in request.scenarios):
            return None
        policy = POLICIES["cuda"].with_slices_of(
            gpu.break_even_batch, request, usual.predictor.grid
        )
        if policy is None:
            return None
        predictor = usual.predictor.trying("cuda", gpu.device)
        return _Resolved(predictor, gpu, policy) if gpu.has_compiled(predictor.engine) else None

    async def _run_whole(self, resolved: _Resolved, job: _Job) -> _Encoded:
        (predictor, worker, policy), request = resolved, job.request
        key = id(predictor.engine), *predictor.origin.values(), request.batch_key
        share = policy.share_of_a_batch(request, predictor.grid)
        task = worker.submit_batched(key, job, share, partial(self._run_batch, predictor))
        return await self._result(worker, task)

    async def _run_slices(
        self,
        resolved: _Resolved,
        request: InferenceRequest,
        slices: list[range],
        ahead: int,
        encoder: Encoder[Any],
    ) -> AsyncGenerator[_Encoded]:
        """So many run ahead of the reader."""
        predictor, worker, _ = resolved
        with worker.place_for_slices():
            planning = worker.submit_preparation(partial(self._checked_plan, predictor, request))
            plan = await self._result(worker, planning)

            def run(scenarios: range) -> _Encoded:
                result = predictor.predict(plan.part(scenarios.start, scenarios.stop), request)
                return _Encoded.of(result, encoder.prepare(result))

            tasks = (worker.submit_slice(partial(run, each), len(slices)) for each in slices)
            running = deque(islice(tasks, ahead))
            try:
                while running:
                    finished = await wrap_future(running.popleft())
                    running.extend(islice(tasks, 1))
                    yield finished
            finally:
                for task in running:
                    task.cancel()

    async def _result(self, worker: Worker, task: Task[R]) -> R:
        try:
            return await wrap_future(task)
        finally:
            if task.waited_s is not None:
                self._metrics.count_wait(worker.device, task.waited_s)

    def _run_batch(self, predictor: Predictor, jobs: Sequence[_Job]) -> list[_Encoded]:
        scenarios = [
            s
            for job in jobs
            for s in job.request.scenarios_on(predictor.grid, self._stores.snapshots)
        ]
        result = predictor.predict(predictor.plan(jobs[0].request, scenarios), jobs[0].request)
        replies, end = [], 0
        for job in jobs:
            first, end = end, end + len(job.request.scenarios)
            own = result.part(first, end) if len(jobs) > 1 else result
            pieces = to_npz(own) if job.as_npz else to_json(own)
            # A copy, or a slow client would hold on to the arrays of all.
            replies.append(_Encoded.of(own, [b"".join(pieces)] if len(jobs) > 1 else pieces))
        return replies

    def _checked_plan(self, predictor: Predictor, request: InferenceRequest) -> RolloutPlan:
        plan = predictor.plan(request, request.scenarios_on(predictor.grid, self._stores.snapshots))
        plan.try_networks()  # a later slice could no longer be refused
        return plan

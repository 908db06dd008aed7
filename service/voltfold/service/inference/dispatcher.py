"""Decides how a rollout request is run: merged with others, alone, or in slices."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fastapi.concurrency import run_in_threadpool

from voltfold.grid_cases.limit import TooLargeError
from voltfold.models.grid.simulation.rollouts import RolloutPlan
from voltfold.models.grid.surrogate.model import EngineName
from voltfold.service.api.metrics import Metrics, Served
from voltfold.service.api.responses import Delivery
from voltfold.service.inference.batch_policy import APPETITES, Appetite, memory_bytes
from voltfold.service.inference.encoding import Encoder, JsonEncoder, NpzEncoder, to_json, to_npz
from voltfold.service.inference.npz import Pieces
from voltfold.service.inference.predictor import Answer, Respondent, check_size
from voltfold.service.inference.requests import Question
from voltfold.service.inference.workers import Worker
from voltfold.service.services import Services

MOST_REMEMBERED = 32


class Target(NamedTuple):
    """What a request names: a model, or else a grid."""

    model: str | None = None
    engine: EngineName | None = None
    fine: bool = False
    grid: str = ""


class _Post(NamedTuple):
    respondent: Respondent
    worker: Worker
    appetite: Appetite


class _Small(NamedTuple):
    question: Question
    as_npz: bool
    queued_s: float


class _Reply(NamedTuple):
    """To a `_Small`. It is counted once it is on its way."""

    content: bytes
    served: Served
    waited_s: float


class Desk:
    def __init__(self, services: Services, metrics: Metrics) -> None:
        self._services, self._metrics = services, metrics
        # What each target came to last time. It tells a small request without a look at the disk,
        # and is checked when that request runs.
        self._last: dict[Target, _Post] = {}

    async def deliver(self, target: Target, question: Question, delivery: Delivery) -> None:
        post = self._last.get(target)
        if post and await self._merged(target, post, question, delivery):
            return
        post = await run_in_threadpool(self._look_up, target)
        check_size(question, post.respondent.grid, as_json=not delivery.as_npz)
        if target not in self._last and len(self._last) >= MOST_REMEMBERED:
            del self._last[next(iter(self._last))]
        self._last[target] = post
        slices = post.appetite.slices(question, post.respondent.grid, post.worker.slices_at_once)
        if len(slices) == 1:
            await self._alone(post, question, delivery)
        else:
            with post.worker.place_for_slices():
                await self._in_slices(post, question, delivery, slices)

    def _look_up(self, target: Target) -> _Post:
        models, workers = self._services.models, self._services.workers
        if target.model is None:
            simulator = Respondent.of_grid(self._services.grids.get(target.grid))
            return _Post(simulator, workers.cpu, APPETITES["compiled"])
        version = models.resolve(target.model)
        model = models.load(version)
        model = model.fine if target.fine else model
        worker, engine = workers.choose(model, target.engine)
        respondent = Respondent.of_model(version, model, engine, worker.device)
        return _Post(respondent, worker, APPETITES[engine])

    async def _merged(
        self, target: Target, post: _Post, question: Question, delivery: Delivery
    ) -> bool:
        """False if it cannot be merged, or the target has come to mean something else."""
        grid, before_bytes = post.respondent.grid, delivery.claim.held_bytes
        if (share := post.appetite.share_of_a_run(question, grid)) is None:
            return False
        try:
            check_size(question, grid, as_json=not delivery.as_npz)
        except TooLargeError:
            return False  # to be refused after a fresh look-up, which may find another grid
        _claim(post, question, delivery, at_once=len(question.scenarios))
        alike = question.t_end_s, question.dt_s, question.outputs, question.accept_assumed
        future = post.worker.submit_merged(
            key=(target, id(post.respondent.engine), *alike),
            item=_Small(question, delivery.as_npz, time.perf_counter()),
            share=share,
            work=partial(self._run_merged, target, post),
        )
        if reply := await delivery.result_of(future):
            await delivery.send_whole([reply.content])
            self._metrics.count_wait(post.worker.device, reply.waited_s)
            self._metrics.count_served(post.respondent.origin, reply.served)
        else:
            delivery.claim.add(before_bytes - delivery.claim.held_bytes)
        return reply is not None

    def _run_merged(
        self, target: Target, post: _Post, smalls: Sequence[_Small]
    ) -> Sequence[_Reply | None]:
        began_s, respondent = time.perf_counter(), post.respondent
        present = self._look_up(target).respondent
        if present.model is not respondent.model or present.grid is not respondent.grid:
            return [None] * len(smalls)
        scenarios = [s for small in smalls for s in small.question.scenarios_on(respondent.grid)]
        alike = smalls[0].question
        answer = respondent.answer(respondent.plan(alike, scenarios), alike)
        replies, first = [], 0
        for question, as_npz, queued_s in smalls:
            end = first + len(question.scenarios)
            own = answer.part(first, end) if len(smalls) > 1 else answer
            # A copy, or a slow client would hold on to the arrays of all.
            content = b"".join(to_npz(own) if as_npz else to_json(own))
            replies.append(_Reply(content, Served().add(own), began_s - queued_s))
            first = end
        return replies

    async def _alone(self, post: _Post, question: Question, delivery: Delivery) -> None:
        def work() -> Pieces:
            answer = post.respondent.answer(post.respondent.plan(question), question)
            self._metrics.count_served(answer.origin, Served().add(answer))
            return to_npz(answer) if delivery.as_npz else to_json(answer)

        _claim(post, question, delivery, at_once=len(question.scenarios))
        await delivery.send_result(post.worker, work)

    async def _in_slices(
        self, post: _Post, question: Question, delivery: Delivery, slices: list[range]
    ) -> None:
        """The client reads one slice while the next ones run, and holds them up if it is slow."""
        respondent, worker, count = post.respondent, post.worker, slices[-1].stop
        ahead = worker.slices_at_once + 1
        _claim(post, question, delivery, at_once=sum(map(len, slices[: ahead + 1])))
        encoder: Encoder[Any] = NpzEncoder(count) if delivery.as_npz else JsonEncoder()

        def checked() -> RolloutPlan:
            plan = respondent.plan(question)
            plan.try_networks()
            return plan

        def run(members: range) -> tuple[Answer, Any]:
            answer = respondent.answer(plan.part(members.start, members.stop), question)
            return answer, encoder.prepare(answer)

        planned = worker.submit_preparation(delivery.timed(worker, checked))
        plan, served = await delivery.result_of(planned), Served()
        to_run = (worker.submit_slice(partial(run, members), len(slices)) for members in slices)
        running: deque[Future[tuple[Answer, Any]]] = deque(islice(to_run, ahead))
        try:
            while running:
                answer, part = await delivery.result_of(running.popleft())
                running.extend(islice(to_run, 1))
                served.add(answer)
                await delivery.send_some(encoder.add(part))
        finally:
            for future in running:
                future.cancel()
        self._metrics.count_served(respondent.origin, served)
        await delivery.send_some(encoder.finish())
        await delivery.end()


def _claim(post: _Post, question: Question, delivery: Delivery, at_once: int) -> None:
    grid = post.respondent.grid
    delivery.claim.add(memory_bytes(question, grid, as_npz=delivery.as_npz, at_once=at_once))

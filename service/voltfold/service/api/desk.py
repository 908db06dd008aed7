"""Decides how a rollout request is run: merged with others, alone, or in slices."""

import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fastapi.concurrency import run_in_threadpool

from voltfold.grid_cases.limit import TooLargeError
from voltfold.models.grid.rollouts import Plan
from voltfold.models.grid.surrogate import EngineName
from voltfold.service.answers import Answer, Respondent, check_size, reply_values
from voltfold.service.api.delivery import Delivery
from voltfold.service.encoding import Encoder, JsonEncoder, NpzEncoder, to_json, to_npz
from voltfold.service.inference import APPETITES, Appetite, Worker
from voltfold.service.metrics import Metrics, Served
from voltfold.service.npz import Pieces
from voltfold.service.schemas import Question
from voltfold.service.services import Services

MOST_REMEMBERED = 32
STEPS_PER_S = 10  # roughly: a long rollout is much work, however few its samples

# Estimates of memory. A value is a number in a series; JSON needs a copy and 20 characters more.
_NPZ_BYTES_PER_VALUE, _JSON_BYTES_PER_VALUE = 10, 48
_BYTES_PER_SCENARIO, _BYTES_PER_SCENARIO_AND_BUS, _BYTES_PER_EVENT = 4096, 96, 2048


class Target(NamedTuple):
    """What a request names: a model, or else a grid."""

    model: str | None = None
    engine: EngineName | None = None
    fine: bool = False
    grid: str = ""


@dataclass(frozen=True, eq=False)
class _Post:
    respondent: Respondent
    worker: Worker
    appetite: Appetite

    def work_values(self, question: Question) -> int:
        """Of each scenario, in the unit of `Appetite`."""
        grid = self.respondent.grid
        steps = int(STEPS_PER_S * question.t_end_s)
        return max(reply_values(question, grid), 2 * grid.size * steps)

    def merges(self, question: Question) -> bool:
        """Not what is slow to prepare, nor parameters, which change how a whole batch is run."""
        scenarios = question.scenarios
        is_small = len(scenarios) * self.work_values(question) <= self.appetite.merged_values
        return is_small and not any(
            s.parameters or s.history or (s.start or question.start) == "nearest" for s in scenarios
        )

    def slices(self, question: Question) -> list[range]:
        """They shrink towards the end, or the cores would idle while the client reads the last."""
        count, lanes = len(question.scenarios), self.appetite.lanes
        at_once = self.worker.slices_at_once
        largest = max(self.appetite.slice_values // self.work_values(question) // lanes, 1)
        smallest = math.ceil(largest / 4) if at_once > 1 else largest
        slices, first = [], 0
        while first < count:
            size = lanes * min(max((count - first) // (2 * at_once * lanes), smallest), largest)
            slices.append(range(first, min(first + size, count)))
            first += size
        return slices


class _Small(NamedTuple):
    question: Question
    as_npz: bool
    queued_s: float


class Desk:
    def __init__(self, services: Services, metrics: Metrics) -> None:
        self._services, self._metrics = services, metrics
        # What each target came to last time. It tells a small request without a look at the disk,
        # and is checked when that request runs.
        self._last: dict[Target, _Post] = {}

    async def deliver(self, target: Target, question: Question, delivery: Delivery) -> None:
        post, before_bytes = self._last.get(target), delivery.claim.held_bytes
        if post and post.merges(question) and _fits(post, question, delivery):
            if await self._merged(target, post, question, delivery):
                return
            delivery.claim.add(before_bytes - delivery.claim.held_bytes)
        post = await run_in_threadpool(self._look_up, target)
        check_size(question, post.respondent.grid, as_json=not delivery.as_npz)
        if target not in self._last and len(self._last) >= MOST_REMEMBERED:
            del self._last[next(iter(self._last))]
        self._last[target] = post
        if len(slices := post.slices(question)) == 1:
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
        """False if the target has come to mean something else, as after a promotion."""
        count = len(question.scenarios)
        _claim(post, question, delivery, at_once=count)
        future = post.worker.submit_merged(
            key=(
                target,
                id(post.respondent.engine),
                question.t_end_s,
                question.dt_s,
                question.outputs,
            ),
            item=_Small(question, delivery.as_npz, time.perf_counter()),
            share=count * post.work_values(question) / post.appetite.slice_values,
            work=partial(self._run_merged, target, post),
        )
        if pieces := await delivery.result_of(future):
            await delivery.send_whole(pieces)
        return bool(pieces)

    def _run_merged(self, target: Target, post: _Post, smalls: Sequence[_Small]) -> list[Pieces]:
        began_s, respondent = time.perf_counter(), post.respondent
        present = self._look_up(target).respondent
        if present.model is not respondent.model or present.grid is not respondent.grid:
            return [[] for _ in smalls]
        scenarios = [s for small in smalls for s in small.question.scenarios_on(respondent.grid)]
        alike = smalls[0].question
        answer = respondent.answer(respondent.plan(alike, scenarios), alike.outputs)
        replies: list[Pieces] = []
        first = 0
        for question, as_npz, queued_s in smalls:
            end = first + len(question.scenarios)
            own = answer.part(first, end) if len(smalls) > 1 else answer
            # A copy, or a slow client would hold on to the arrays of all.
            replies.append([b"".join(self._encoded(own, as_npz))])
            self._metrics.count_wait(post.worker.device, began_s - queued_s)
            first = end
        return replies

    async def _alone(self, post: _Post, question: Question, delivery: Delivery) -> None:
        def work() -> Pieces:
            answer = post.respondent.answer(post.respondent.plan(question), question.outputs)
            return self._encoded(answer, delivery.as_npz)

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

        def checked() -> Plan:
            plan = respondent.plan(question)
            plan.try_networks()
            return plan

        def run(members: range) -> tuple[Answer, Any]:
            answer = respondent.answer(plan.part(members.start, members.stop), question.outputs)
            return answer, encoder.prepare(answer)

        planned = worker.submit_preparation(delivery.timed(worker, checked))
        plan, served = await delivery.result_of(planned), Served()
        to_run = (worker.submit_slice(partial(run, members)) for members in slices)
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

    def _encoded(self, answer: Answer, as_npz: bool) -> Pieces:
        served = Served()
        served.add(answer)
        self._metrics.count_served(answer.origin, served)
        return to_npz(answer) if as_npz else to_json(answer)


def _fits(post: _Post, question: Question, delivery: Delivery) -> bool:
    """A refusal is left to the fresh look-up, as the target may have another grid by now."""
    try:
        check_size(question, post.respondent.grid, as_json=not delivery.as_npz)
    except TooLargeError:
        return False
    return True


def _claim(post: _Post, question: Question, delivery: Delivery, at_once: int) -> None:
    """For a request of which so many scenarios' series are in memory at a time."""
    grid, scenarios = post.respondent.grid, question.scenarios
    if delivery.as_npz:
        at_once = len(scenarios) if question.outputs else at_once  # those wait for the voltages
    per_value = _NPZ_BYTES_PER_VALUE if delivery.as_npz else _JSON_BYTES_PER_VALUE
    delivery.claim.add(
        at_once * reply_values(question, grid) * per_value
        + len(scenarios) * (_BYTES_PER_SCENARIO + _BYTES_PER_SCENARIO_AND_BUS * grid.size)
        + sum([len(scenario.events) for scenario in scenarios]) * _BYTES_PER_EVENT
    )

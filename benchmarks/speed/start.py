"""How soon a second start is ready, and what the first request of each kind costs after it."""

import statistics
import time
from collections.abc import Iterator

import httpx
import orjson
from benchmarks.server import Server, started_server
from benchmarks.speed.harness import report, watched_server
from benchmarks.speed.harness.client import (
    JSON,
    NPZ,
    Document,
    from_starts,
    post,
    trip,
    voltages_in,
)
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import SEED, Setup

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler

TARGET_READY_S = 10
ESTIMATES = "/v1/estimates"
Kind = tuple[str, Document, str, str]  # its name, the request, the reply's type, another path


def run(setup: Setup) -> list[Verdict]:
    with started_server() as first:  # compiles whatever has not been yet
        kinds = list(_kinds(first.client))
    ready_s = []
    for _ in range(setup.size(3, 1)):
        with started_server() as server:
            ready_s.append(server.ready_s)
    with started_server(["-m", watched_server.__name__]) as server:
        rows = [_first_and_later(server, kind, setup) for kind in kinds]
    report.paragraph(
        f"A second start is ready in {spread(ready_s)} s. These are its first requests, in order."
    )
    report.table(
        ["Request", "First, ms", "Later, ms", "Functions compiled"],
        [[name, figure(first), spread(later), count] for name, first, later, count in rows],
    )
    compiled = sum(count for *_, count in rows)
    delay_ms = max(first - statistics.median(later) for _, first, later, _ in rows)
    return [
        Verdict(
            f"A second start ready in ≤ {TARGET_READY_S} s",
            f"{figure(statistics.median(ready_s))} s",
            statistics.median(ready_s) <= TARGET_READY_S,
        ),
        Verdict(
            "No compilation on a request",
            f"{compiled} functions in {len(rows)} kinds of request; a first one takes at most"
            f" {figure(delay_ms)} ms longer",
            compiled == 0,
        ),
    ]


def _first_and_later(
    server: Server, kind: Kind, setup: Setup
) -> tuple[str, float, list[float], int]:
    def compilations() -> int:
        return server.log.read_text().count(watched_server.MARK)

    (name, request, accept, path), times_ms, before = kind, [], compilations()
    for _ in range(1 + setup.repeats):
        before_s = time.perf_counter()
        content = post(server.client, request, accept, path)
        times_ms.append(1000 * (time.perf_counter() - before_s))
        if path != ESTIMATES:
            voltages_in(content, accept)
    return name, times_ms[0], times_ms[1:], compilations() - before


def _kinds(client: httpx.Client) -> Iterator[Kind]:
    def one(name: str, scenario: Document, **fields: object) -> Kind:
        subject = {} if {"model", "grid"} & set(fields) else {"model": grid.name}
        return name, {**subject, **fields, "scenarios": [scenario]}, JSON, ""

    grid, fleet = BUILTIN_GRIDS["ieee14-droop"](), "ieee14-fleet"
    starts = from_starts(Sampler(grid, SEED).starts(64))
    fault = {"type": "fault", "at_s": 1.0, "clear_s": 1.1, "bus": "4"}
    matrix = 0.98 * grid.admittance.toarray()
    swing = {"voltages": {"1": {"va_degree": 8}, "3": {"va_degree": -6}, "8": {"va_degree": -6}}}
    measuring = {"grid": grid.name, "t_end_s": 2, "dt_s": 0.02, "scenarios": [swing]}
    measured = orjson.loads(post(client, measuring, JSON))
    window = {"time_s": measured["time_s"], "voltages": measured["rollouts"][0]["voltages"]}
    tuned = swing | {"parameters": {"3": {"tau_p_s": 0.8}}}

    yield one("One rollout", starts[0])
    yield "A batch as npz", {"model": grid.name, "scenarios": starts}, NPZ, ""
    yield one("A fault and a trip", {"events": [fault, trip("7", 1.1)]})
    yield one("A source trip", {"events": [{"type": "trip_source", "at_s": 1.0, "bus": "3"}]})
    yield one("A matrix", {"admittance": {"re": matrix.real.tolist(), "im": matrix.imag.tolist()}})
    yield one("The nearest start", swing | {"start": "nearest"})
    yield one("All outputs", swing, outputs=["polar", "sources", "branches"])
    yield one("`rts96`", {"voltages": {"101": {"vm_pu": 1.0}}}, model="rts96")
    yield one("A simulation", swing, grid=grid.name)
    yield one("A simulation with parameters", tuned, grid=grid.name)
    yield one("A fleet with parameters", tuned, model=fleet)
    yield one("A fleet with a history", {"history": window}, model=fleet)
    yield "An estimate", {"model": fleet, **window}, JSON, ESTIMATES
    yield one("The torch engine", swing, engine="torch", t_end_s=2)

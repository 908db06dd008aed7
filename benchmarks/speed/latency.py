"""Single rollouts over HTTP: alone, from many clients, and from too many."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import httpx
import numpy as np
import psutil
from benchmarks.server import Server, started_server
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import (
    JSON,
    NPZ,
    Document,
    from_starts,
    our_voltages,
    trip,
    voltages_for,
)
from benchmarks.speed.harness.crowd import Exchange, crowd
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import SEED, Setup

from voltfold.client import Client
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler

MODEL, FORMATS = "ieee14-droop", {"JSON": JSON, "npz": NPZ}
TARGET_MEDIAN_MS, CLIENTS, TARGET_RATE_PER_S = 5, 32, 500
# Overload: each client's request is a batch, and it comes back sooner than Retry-After asks.
HEAVY_MODEL, HEAVY_BATCH, TOO_MANY, PAUSE_S = "rts96", 32, 384, 0.5
QUICK_REFUSAL_MS, FLAT_GROWTH = 50, 0.05


def run(setup: Setup) -> list[Verdict]:
    starts = Sampler(BUILTIN_GRIDS[MODEL](), SEED).starts(setup.size(200, 40))
    requests = [{"model": MODEL, "scenarios": [each]} for each in from_starts(starts)]
    with started_server() as server:
        return [
            _alone(server.client, requests, setup),
            _together(server.client, requests, setup),
            _overloaded(server, setup),
        ]


def _alone(client: httpx.Client, requests: list[Document], setup: Setup) -> Verdict:
    def taken_ms(ask: Callable[[Document], object], request: Document) -> float:
        before_s = time.perf_counter()
        ask(request)
        return 1000 * (time.perf_counter() - before_s)

    with Client(str(client.base_url)) as own:
        askers = {
            **{f"{k} by httpx": partial(voltages_for, client, kind=v) for k, v in FORMATS.items()},
            "npz by our client": partial(our_voltages, own),
        }
        rounds = [
            [[taken_ms(ask, request) for request in requests] for ask in askers.values()]
            for _ in range(1 + setup.repeats)
        ]
    times_ms = dict(zip(askers, np.swapaxes(rounds[1:], 0, 1), strict=True))  # (round, request)
    medians = {name: np.median(values, axis=1).tolist() for name, values in times_ms.items()}
    report.paragraph(f"One `{MODEL}` rollout at a time, from the request to an array of voltages.")
    report.table(
        ["Reply", "Requests", "Median, ms", "99th percentile, ms"],
        [
            [k, v.size, spread(medians[k]), figure(np.quantile(v, 0.99))]
            for k, v in times_ms.items()
        ],
    )
    typical = {name: statistics.median(values) for name, values in medians.items()}
    return Verdict(
        f"One `{MODEL}` rollout over HTTP in a median of ≤ {TARGET_MEDIAN_MS} ms",
        ", ".join(f"{figure(value)} ms as {name}" for name, value in typical.items()),
        max(typical.values()) <= TARGET_MEDIAN_MS,
    )


def _together(client: httpx.Client, requests: list[Document], setup: Setup) -> Verdict:
    exchanges = {k: [Exchange.of(client, r, kind) for r in requests] for k, kind in FORMATS.items()}
    tallies = {name: [] for name in FORMATS}
    for _ in range(setup.repeats):
        for name, own in tallies.items():
            own.append(crowd(client.base_url, exchanges[name], CLIENTS, setup.size(2, 0.5)))
    rows, typical = [], {}
    for name, own in tallies.items():
        rates = [len(tally.answered_ms) / tally.wall_s for tally in own]
        times_ms = np.quantile(np.concatenate([tally.answered_ms for tally in own]), [0.5, 0.99])
        busy = sum(tally.cpu_s for tally in own) / sum(tally.wall_s for tally in own)
        refused = sum(len(tally.refused_ms) for tally in own)
        rows.append([name, spread(rates), *map(figure, times_ms), refused, f"{busy:.0%}"])
        typical[name] = statistics.median(rates)
    report.paragraph(f"The same from {CLIENTS} clients. Each answer equals the idle server's.")
    titles = ["Reply", "Answers a second", "Median, ms", "99th percentile, ms", "503s"]
    report.table([*titles, "Clients' share of a core"], rows)
    return Verdict(
        f"≥ {TARGET_RATE_PER_S} such requests a second from {CLIENTS} clients",
        ", ".join(f"{figure(value)} as {name}" for name, value in typical.items()),
        min(typical.values()) >= TARGET_RATE_PER_S,
    )


def _overloaded(server: Server, setup: Setup) -> Verdict:
    seconds, process = setup.size(24, 4), psutil.Process(server.pid)
    exchanges, resident_mb = _heavy_exchanges(server.client), []
    idle_mb = process.memory_info().rss / 1e6
    with ThreadPoolExecutor(1) as thread:
        url, until_s = server.client.base_url, time.perf_counter() + seconds
        running = thread.submit(crowd, url, exchanges, TOO_MANY, seconds, PAUSE_S)
        while time.perf_counter() < until_s and not wait([running], timeout=0.1).done:
            resident_mb.append(process.memory_info().rss / 1e6)
    tally = running.result()
    peaks_mb = [quarter.max() for quarter in np.array_split(resident_mb, 4)]
    growth = peaks_mb[3] / peaks_mb[1] - 1  # the queue fills during the first quarter
    refused, answered = len(tally.refused_ms), len(tally.answered_ms)
    median_ms, slow_ms = np.quantile(tally.refused_ms or [np.nan], [0.5, 0.99])
    report.paragraph(
        f"Overload for {seconds} s: {TOO_MANY} clients send batches of {HEAVY_BATCH} outages"
        f" of `{HEAVY_MODEL}`, and try again about {PAUSE_S:g} s after a 503."
    )
    titles = ["Answers a second", "Refused", "503: median, ms", "99th percentile, ms", "Idle, MB"]
    cells = [figure(answered / tally.wall_s), f"{refused / (refused + answered):.0%}"]
    cells += [*map(figure, (median_ms, slow_ms, idle_mb)), ", ".join(map(figure, peaks_mb))]
    report.table([*titles, "Peak of each quarter, MB"], [cells])
    return Verdict(
        f"Under overload, 503s in a median of ≤ {QUICK_REFUSAL_MS} ms, and memory that grows by"
        f" ≤ {FLAT_GROWTH:.0%} from the second quarter to the last",
        f"{refused:,} 503s in {figure(median_ms)} ms; memory {growth:+.1%}",
        bool(answered and median_ms <= QUICK_REFUSAL_MS and growth <= FLAT_GROWTH),
    )


def _heavy_exchanges(client: httpx.Client) -> list[Exchange]:
    """With few samples, so that the engine is overloaded and not the clients."""
    sampler = Sampler(BUILTIN_GRIDS[HEAVY_MODEL](), SEED)

    def request() -> Document:
        events = [sampler.switching(sampler.time_s(0, 1))[0] for _ in range(HEAVY_BATCH)]
        scenarios = [{"events": [trip(event.branch, event.at_s)]} for event in events]
        return {"model": HEAVY_MODEL, "dt_s": 0.5, "scenarios": scenarios}

    return [Exchange.of(client, request(), NPZ) for _ in range(8)]

"""One outage of MATPOWER's ACTIVSg2000 over HTTP: alone, and in a batch of different ones."""

import statistics
from functools import partial

import numpy as np
from benchmarks.server import running_server
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import Document, in_turn
from benchmarks.speed.harness.race import Contender, race
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import DT_S, T_END_S, Setup
from benchmarks.speed.scaling import FREQUENCY_HZ, OUTAGES, case_file, different_outages, grid_of

from voltfold.client import Client

CASE, MOST_RATIO = "ACTIVSg2000", 2


def run(setup: Setup) -> list[Verdict]:
    file = case_file(setup, CASE)
    scenarios = [{"events": [each.model_dump()]} for each in different_outages(grid_of(file))]

    def request(some: list[Document]) -> Document:
        return {"grid": "case", "t_end_s": T_END_S, "dt_s": DT_S, "scenarios": some}

    with running_server() as plain, Client(str(plain.base_url)) as client:
        client.add_grid("case", file, frequency_hz=FREQUENCY_HZ)
        alone = Contender(partial(in_turn, client, [request([each]) for each in scenarios]))
        batch = Contender(partial(in_turn, client, [request(scenarios)]))
        are_equal = np.array_equal(batch.warm_up(), alone.warm_up())
        race([alone, batch], setup)
    report.paragraph(
        f"{OUTAGES} different branch outages of `{CASE}`, simulated for {T_END_S:g} s on its"
        " assumed droop sources. Times are for each outage."
    )
    report.table(
        ["Request", "Server's CPU ms", "Elapsed ms"],
        [
            [name, spread(each.children_cpu_ms), spread([1000 / rate for rate in each.rates_per_s])]
            for name, each in (("Alone", alone), (f"A batch of {OUTAGES}", batch))
        ],
    )
    cpu = statistics.median(alone.children_cpu_ms) / statistics.median(batch.children_cpu_ms)
    elapsed = batch.rate_per_s / alone.rate_per_s
    return [
        Verdict(
            f"One outage of `{CASE}` alone in ≤ {MOST_RATIO} times its time in a batch of"
            f" {OUTAGES}, with the same result",
            f"{figure(cpu)} times the CPU time and {figure(elapsed)} times the elapsed; the results"
            f" {'are equal' if are_equal else 'differ'}",
            are_equal and max(cpu, elapsed) <= MOST_RATIO,
        )
    ]

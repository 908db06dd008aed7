"""All branch faults on the learned IEEE 39 machines as a study, beside one run of ANDES."""

import statistics
import time

import numpy as np
from benchmarks.server import running_server
from benchmarks.speed import black_box
from benchmarks.speed.andes_process import running_andes
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import Document, study_rows
from benchmarks.speed.harness.report import Verdict, counts, figure, spread
from benchmarks.speed.harness.setup import Setup
from benchmarks.speed.reference_runs import T_END_S, TIME_S

from voltfold.client import Client

CASE, TURNS_IN_A_REPEAT = "ieee39", 2


def run(setup: Setup) -> list[Verdict]:
    model, (_, test) = black_box.learned(setup, CASE), black_box.seen_and_held_out(setup, CASE)
    with (
        running_andes(setup.cache) as andes,
        running_server() as plain,
        Client(str(plain.base_url)) as client,
    ):
        andes.simulate(test.events[0], TIME_S[:31])  # it compiles its code
        version = black_box.upload(plain, CASE, model)
        (first_s, rows), ours_s, theirs_s = _study(client, version), [], []
        for k in np.resize(range(len(test.events)), TURNS_IN_A_REPEAT * setup.repeats):
            if (theirs := andes.simulate(test.events[k], TIME_S)).voltages is not None:
                theirs_s.append(theirs.whole_cpu_s)
            ours_s.append(_study(client, version)[0])
    report.paragraph(
        f"The {len(rows)} branch faults of `{CASE}`, {T_END_S:g} s each, from the submission to the"
        f" last row at the client: {counts(row['verdict'] for row in rows)}. ANDES runs on one"
        " core, so its CPU time is the least that a user can wait."
    )
    report.table(
        ["Work", "Seconds"],
        [
            ["The server's first study", figure(first_s)],
            ["A later study", spread(ours_s)],
            ["One run of ANDES, with loading and initialisation", spread(theirs_s)],
        ],
    )
    ours, theirs = statistics.median(ours_s), statistics.median(theirs_s)
    return [
        Verdict(
            f"A study of `{CASE}`'s branch faults in less time than one run of ANDES",
            f"{figure(ours)} s (the first {figure(first_s)} s) against {figure(theirs)} s",
            ours < theirs,
        )
    ]


def _study(client: Client, model: str) -> tuple[float, list[Document]]:
    before_s = time.perf_counter()
    rows = study_rows(client, model=model, contingencies="faults", t_end_s=T_END_S)
    return time.perf_counter() - before_s, rows

"""Beside ANDES, on the detailed IEEE 14 machines that a model has learned from it."""

import io
import statistics
import zipfile
from functools import partial

import httpx
import numpy as np
from benchmarks.machine_sets import pooled_errors
from benchmarks.server import running_server
from benchmarks.speed import black_box, report
from benchmarks.speed.andes_process import installed_version, running_andes
from benchmarks.speed.black_box import SEEN, TIME_S, UNSEEN
from benchmarks.speed.cache import COST, Entry
from benchmarks.speed.client import Document, by_our_client, our_voltages
from benchmarks.speed.race import Contender
from benchmarks.speed.report import Verdict, break_even, figure, spread
from benchmarks.speed.setup import Setup

from voltfold.client import Client

TARGET_RATIO = 1000
LARGEST_ERROR = 0.05  # or a model that is too small to follow the machines would pass
TARGET = (
    f"Detailed IEEE 14 machines at ≥ {TARGET_RATIO} times ANDES per core, with errors"
    f" ≤ {LARGEST_ERROR:.0%}"
)


def run(setup: Setup) -> list[Verdict]:
    if installed_version() is None:
        return [Verdict(TARGET, "needs ANDES: `pip install -e '.[andes]'`", None)]
    model = black_box.model_entry(setup.cache)
    if setup.quick and not model.exists:
        return [Verdict(TARGET, "needs one run without `--quick`, which trains the model", None)]
    with running_andes(setup.cache) as andes:
        report.note("warming up ANDES, which generates and compiles its code the first time")
        for events in {event["type"]: [event] for run in SEEN for event in run}.values():
            andes.simulate(events, TIME_S[:31])
        black_box.prepare(setup.cache, retrain=setup.retrain)
        runs = UNSEEN[: setup.size(len(UNSEEN), 2)]
        with running_server() as plain, Client(str(plain.base_url)) as client:
            request = _request(_upload(plain, model), runs, copies=setup.size(48, 16))
            ours, theirs_ms = Contender(partial(our_voltages, client, request)), []
            predicted = ours.warm_up()[: len(runs)]
            inside = (by_our_client(client, request).trust[: len(runs)] == "inside").sum()
            for _ in range(setup.repeats):
                ours.take_turn(setup)
                voltages, cpu_s = zip(*(andes.simulate(each, TIME_S) for each in runs), strict=True)
                theirs_ms.append(1000 * statistics.mean(cpu_s))

    with np.load(black_box.recordings_entry(setup.cache, UNSEEN).folder / black_box.RUNS_FILE) as f:
        true = f["voltages"][: len(runs)]
    our_errors, their_errors = (
        pooled_errors(predicted, true),
        pooled_errors(np.array(voltages), true),
    )
    their_s, our_s = statistics.median(theirs_ms) / 1000, statistics.median(ours.cpu_ms) / 1000
    report.paragraph(
        f"{len(runs)} outages that training did not see, {black_box.T_END_S:g} s each with a sample"
        f" every {black_box.DT_S:g} s. Errors are against ANDES {installed_version()} at a step of"
        f" {black_box.FINE_STEP_S:g} s. The model calls {inside} of them `inside`."
    )
    report.table(
        ["Solver", "Rollouts", "CPU ms each", "Times ANDES", "Swing error", "Drift error"],
        [
            [name, count, spread(cpu_ms), figure(ratio), *(f"{share:.2%}" for share in shares)]
            for name, count, cpu_ms, ratio, shares in (
                ("Model, over HTTP", ours.rollouts, ours.cpu_ms, their_s / our_s, our_errors),
                ("ANDES, default step", len(runs), theirs_ms, 1, their_errors),
            )
        ],
    )
    _print_payback(model, black_box.recordings_entry(setup.cache, SEEN), their_s, our_s)
    ratio, (swing, drift) = their_s / our_s, our_errors
    measured = f"{figure(ratio)} times; swing {swing:.2%}, drift {drift:.2%}"
    return [Verdict(TARGET, measured, ratio >= TARGET_RATIO and max(our_errors) <= LARGEST_ERROR)]


def _print_payback(model: Entry, recordings: Entry, their_s: float, our_s: float) -> None:
    training_s = model.cost["cpu_s"]
    costs = {
        "Training": training_s,
        f"Training, and recording its {len(SEEN)} runs": training_s + recordings.cost["cpu_s"],
    }
    report.table(
        ["Paid once", "CPU seconds", "Rollouts to pay it back"],
        [[name, figure(cost), break_even(cost, their_s, our_s)] for name, cost in costs.items()],
    )


def _upload(client: httpx.Client, model: Entry) -> str:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in model.folder.iterdir():
            if file.name != COST:
                archive.write(file, file.name)
    reply = client.post("/v1/models/machines/versions", files={"file": content.getvalue()})
    return reply.raise_for_status().json()["model"]


def _request(model: str, runs: black_box.Runs, copies: int) -> Document:
    """Each copy of the runs comes a little later than the last, so that no work can be shared."""

    def delayed(event: Document, by_s: float) -> Document:
        return event | {key: event[key] + by_s for key in ("at_s", "clear_s") if key in event}

    scenarios = [
        {"events": [delayed(event, 1e-4 * copy) for event in events]}
        for copy in range(copies)
        for events in runs
    ]
    times = {"t_end_s": black_box.T_END_S, "dt_s": black_box.DT_S}
    return {"model": model, "scenarios": scenarios, **times}

"""Beside ANDES, under faults on the IEEE 39 machines that a model has learned from it."""

import io
import statistics
import zipfile
from functools import partial

import httpx
import numpy as np
from benchmarks.machine_sets import Events, RecordedSet
from benchmarks.server import running_server
from benchmarks.speed import black_box
from benchmarks.speed.andes_process import installed_version, running_andes
from benchmarks.speed.black_box import TIME_S
from benchmarks.speed.harness import report
from benchmarks.speed.harness.cache import COST, Entry
from benchmarks.speed.harness.client import Document, by_our_client, our_voltages
from benchmarks.speed.harness.race import Contender
from benchmarks.speed.harness.report import Verdict, break_even, figure, spread
from benchmarks.speed.harness.setup import Setup

from voltfold.client import Client

TARGET_RATIO = 1000
LARGEST_ERROR = 0.05  # or a model that is too small to follow the machines would pass
TARGET = (
    f"Detailed IEEE 39 machines at ≥ {TARGET_RATIO} times ANDES per core, with errors"
    f" ≤ {LARGEST_ERROR:.0%}"
)


def run(setup: Setup) -> list[Verdict]:
    if installed_version() is None:
        return [Verdict(TARGET, "needs ANDES: `pip install -e '.[andes]'`", None)]
    model = black_box.model_entry(setup.cache)
    if setup.quick and not model.exists:
        return [Verdict(TARGET, "needs one run without `--quick`, which trains the model", None)]
    black_box.prepare(setup.cache, retrain=setup.retrain)
    recordings = black_box.recordings_entry(setup.cache)
    seen, test = RecordedSet.read(recordings.folder).split()
    with (
        running_andes(setup.cache) as andes,
        running_server() as plain,
        Client(str(plain.base_url)) as client,
    ):
        andes.simulate(test.events[0], TIME_S[:31])  # it compiles its code
        request = _request(_upload(plain, model), test.events, copies=setup.size(48, 16))
        ours, theirs_ms = Contender(partial(our_voltages, client, request)), []
        predicted = ours.warm_up()[: len(test.events)]
        inside = (by_our_client(client, request).trust[: len(test.events)] == "inside").sum()
        for _ in range(setup.repeats):
            ours.take_turn(setup)
            runs = [andes.simulate(each, TIME_S) for each in test.events]
            theirs_ms.append(1000 * statistics.mean(s for run, s in runs if run is not None))

    stopped = np.full_like(predicted[0], np.nan)
    coarse = np.array([stopped if run is None else run for run, _ in runs])
    our_errors, their_errors = test.errors(predicted), test.errors(coarse)
    their_s, our_s = statistics.median(theirs_ms) / 1000, statistics.median(ours.cpu_ms) / 1000
    with np.load(recordings.folder / black_box.RUNS_FILE) as arrays:
        report.paragraph(
            f"ANDES {installed_version()} finished {len(arrays['voltages'])} of {arrays['drawn']}"
            f" runs of {black_box.T_END_S:g} s at a step of {black_box.FINE_STEP_S:g} s. The model"
            f" learned from {len(seen.events)}. Errors are the median and the largest on the other"
            f" {len(test.events)}, which trip other branches. It calls {inside} of them `inside`."
        )
    report.table(
        ["Solver", "Rollouts", "CPU ms each", "Times ANDES", "Swing error", "Drift error"],
        [
            [name, count, spread(cpu_ms), figure(ratio)]
            + [f"{np.median(each):.2%}, {each.max():.2%}" for each in errors]
            for name, count, cpu_ms, ratio, errors in (
                ("Model, over HTTP", ours.rollouts, ours.cpu_ms, their_s / our_s, our_errors),
                ("ANDES, default step", len(test.events), theirs_ms, 1, their_errors),
            )
        ],
    )
    seen_share = len(seen.events) / (len(seen.events) + len(test.events))
    _print_payback(model.cost["cpu_s"], seen_share * recordings.cost["cpu_s"], their_s, our_s)
    ratio, worst = their_s / our_s, our_errors.max()
    measured = f"{figure(ratio)} times; errors up to {worst:.2%}"
    return [Verdict(TARGET, measured, ratio >= TARGET_RATIO and worst <= LARGEST_ERROR)]


def _print_payback(training_s: float, recording_s: float, their_s: float, our_s: float) -> None:
    costs = {"Training": training_s, "Training, and recording its runs": training_s + recording_s}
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


def _request(model: str, runs: list[Events], copies: int) -> Document:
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

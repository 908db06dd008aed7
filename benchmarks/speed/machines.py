"""Error against CPU time under faults: ANDES at several steps, and models learned from its runs."""

import statistics
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.server import running_server
from benchmarks.speed import black_box
from benchmarks.speed.andes_process import Andes, Run, installed_version, running_andes
from benchmarks.speed.harness import plot, report
from benchmarks.speed.harness.client import Document, by_our_client, in_turn, staggered
from benchmarks.speed.harness.race import Contender
from benchmarks.speed.harness.report import Verdict, break_even, figure, spread
from benchmarks.speed.harness.setup import Setup
from benchmarks.speed.reference_runs import (
    CASE_FILES,
    DT_S,
    FINE_STEP_S,
    RUNS_FILE,
    T_END_S,
    TIME_S,
    recorded,
)

from voltfold.client import Client
from voltfold.grid_cases.arrays import Flags, Reals

TARGET_RATIO = 2000
SWING_TARGETS = {"ieee39": (0.005, 0.01), "wecc179": (0.015, 0.05)}  # median, 90th percentile
DRIFT_FACTOR, LEAST_INSIDE, WORST_INSIDE = 3, 0.8, 0.1
COPIES = {"ieee39": 48, "wecc179": 16}  # of the held-out runs in a batch: a reply of about 0.1 GB
DEFAULT_RATE, FINER_RATES = 30, (60, 120)  # ANDES's steps in a second
DEFAULT, FINE, SINGLY = "Model", "Model, `fine`", "Model, one rollout a request"


class Row(NamedTuple):
    solver: str
    bare_ms: list[float]  # CPU for each rollout, by turn: the server's, or of ANDES's steps
    whole_ms: list[float]  # with the client's, or with ANDES's loading and initialisation
    errors: Reals  # (swing or drift, run)
    inside: Flags | None = None

    def times_faster(self, other: "Row") -> tuple[float, float]:
        """By the bare times, and by the whole ones."""
        return _ratio(other.bare_ms, self.bare_ms), _ratio(other.whole_ms, self.whole_ms)


def run(setup: Setup) -> list[Verdict]:
    models = {case: black_box.learned(setup, case) for case in CASE_FILES}
    verdicts, points = [], {}
    with (
        running_andes(setup.cache) as andes,
        running_server() as plain,
        Client(str(plain.base_url)) as client,
    ):
        for case, model in models.items():
            report.note(f"racing on {case}")
            seen, test = black_box.seen_and_held_out(setup, case)
            test = test.only(np.arange(len(test.events)) < setup.size(np.inf, 2))
            request = {"model": black_box.upload(plain, case, model)}
            request |= {"t_end_s": T_END_S, "dt_s": DT_S}
            count = setup.size(COPIES[case], 16) * len(test.events)
            request["scenarios"] = [{"events": each} for each in staggered(test.events, count)]
            ours, theirs = _race(
                replace(andes, case=CASE_FILES[case]), client, request, test, setup
            )
            _print(setup, case, len(seen.events), count, ours, theirs)
            verdicts += _verdicts(case, ours, theirs[0])
            points[case] = _points(ours, theirs)
    plot.draw(points, setup.figure, plot.BESIDE_ANDES)
    report.paragraph(f"![Error against CPU time per rollout]({setup.figure.name})")
    return verdicts


def _race(
    andes: Andes, client: Client, request: Document, test: RecordedSet, setup: Setup
) -> tuple[list[Row], list[Row]]:
    """Our rows, and ANDES's. Its finer steps are slow, so it takes each run at those only once."""
    count, fine = len(test.events), request | {"fine": True}
    singles = [request | {"scenarios": [each]} for each in request["scenarios"][:count]]
    requests = {DEFAULT: [request], FINE: [fine], SINGLY: singles}
    field = {name: Contender(partial(in_turn, client, each)) for name, each in requests.items()}
    errors = {name: test.errors(each.warm_up()[:count]) for name, each in field.items()}
    andes.simulate(test.events[0], TIME_S[:31])  # it compiles its code
    by_default, finer = [], {rate: [] for rate in FINER_RATES}
    for share in np.array_split(np.arange(count), setup.repeats):
        for contender in field.values():
            contender.take_turn(setup)
        by_default.append([andes.simulate(events, TIME_S) for events in test.events])
        for rate, runs in finer.items():
            runs += [andes.simulate(test.events[k], TIME_S, 1 / rate) for k in share]

    def inside(asked: list[Document]) -> Flags:
        trust = np.concatenate([by_our_client(client, each).trust for each in asked])
        return trust[:count] == "inside"

    ours = [
        Row(name, each.children_cpu_ms, each.cpu_ms, errors[name], inside(requests[name]))
        for name, each in field.items()
    ]
    turns = {DEFAULT_RATE: by_default} | {rate: [runs] for rate, runs in finer.items()}
    return ours, [andes_row(f"ANDES, step 1/{rate} s", each, test) for rate, each in turns.items()]


def andes_row(name: str, turns: list[list[Run]], test: RecordedSet) -> Row:
    """A run that it does not finish is not timed, and has an error of 100%."""
    finished = [[run for run in runs if run.voltages is not None] for runs in turns]
    stopped = np.full_like(test.voltages[0], np.nan)
    voltages = [stopped if run.voltages is None else run.voltages for run in turns[0]]
    if unfinished := len(turns[0]) - len(finished[0]):
        name += f", {unfinished} unfinished"
    return Row(
        name,
        [1000 * statistics.mean(run.steps_cpu_s for run in runs) for runs in finished],
        [1000 * statistics.mean(run.whole_cpu_s for run in runs) for runs in finished],
        test.errors(np.array(voltages)),
    )


def is_accurate(case: str, row: Row) -> bool:
    (swing, drift), targets = row.errors, SWING_TARGETS[case]
    return bool(
        (np.quantile(swing, [0.5, 0.9]) <= targets).all()
        and np.median(drift) <= DRIFT_FACTOR * targets[0]
        and row.inside.mean() >= LEAST_INSIDE
        and (row.errors[:, row.inside] <= WORST_INSIDE).all()
    )


def _verdicts(case: str, ours: list[Row], andes: Row) -> list[Verdict]:
    (median, slow), (default, fine, _) = SWING_TARGETS[case], ours
    bare, whole = default.times_faster(andes)
    accuracy = [
        Verdict(
            f"`{case}`, {steps} steps: swing error ≤ {median:.1%} (median) and {slow:.0%} (90th"
            f" percentile), median drift ≤ {DRIFT_FACTOR * median:.1%}, ≥ {LEAST_INSIDE:.0%}"
            f" `inside` and none of those over {WORST_INSIDE:.0%}",
            "swing {}; drift {}; {} `inside`".format(*_error_cells(row)),
            is_accurate(case, row),
        )
        for steps, row in (("default", default), ("`fine`", fine))
    ]
    speed = Verdict(
        f"`{case}`: the server's CPU at ≥ {TARGET_RATIO:,} times ANDES's steps, at that accuracy",
        f"{figure(bare)} times; {figure(_ratio(andes.bare_ms, default.whole_ms))} with the"
        f" client's CPU; {figure(whole)} with ANDES's loading too",
        bare >= TARGET_RATIO and is_accurate(case, default),
    )
    return [*accuracy, speed]


def _print(
    setup: Setup, case: str, seen: int, batch: int, ours: list[Row], theirs: list[Row]
) -> None:
    recordings, held_out = recorded(setup.cache, case), ours[0].errors.shape[1]
    with np.load(recordings.folder / RUNS_FILE) as arrays:
        kept, drawn = len(arrays["voltages"]), arrays["drawn"]
    report.paragraph(
        f"`{case}`. ANDES {installed_version()} finished {kept} of {drawn} runs of {T_END_S:g} s"
        f" within Kirchhoff's law, at a step of {FINE_STEP_S:g} s. The model learned from {seen}."
        f" Errors are the median, the 90th percentile and the largest on {held_out} others, which"
        f" trip other branches. A batch has {batch} rollouts. A bare time is the server's, or of"
        " ANDES's steps. A whole one adds the client's, or ANDES's loading and initialisation."
    )
    titles = ["Solver", "Bare CPU ms", "Speed-up", "Whole CPU ms", "Speed-up"]
    rows = []
    for row in (*ours, *theirs):
        bare, whole = map(figure, row.times_faster(theirs[0]))
        times = spread(row.bare_ms), bare, spread(row.whole_ms), whole
        rows.append([row.solver, *times, *_error_cells(row)])
    report.table([*titles, "Swing error", "Drift error", "Inside"], rows)

    training_s = black_box.model_entry(setup.cache, case).cost["cpu_s"]
    recording_s = recordings.cost["cpu_s"] * seen / kept
    costs = {"Training": training_s, "Training, and recording its runs": training_s + recording_s}
    each_s = [statistics.median(row.whole_ms) / 1000 for row in (theirs[0], ours[0])]
    report.table(
        ["Paid once", "CPU seconds", "Rollouts to pay it back, by whole times"],
        [[name, figure(cost), break_even(cost, *each_s)] for name, cost in costs.items()],
    )


def _error_cells(row: Row) -> list[str]:
    quantiles = np.quantile(row.errors, [0.5, 0.9, 1], axis=1).T
    inside = "" if row.inside is None else f"{row.inside.sum()} of {len(row.inside)}"
    return [*(", ".join(f"{q:.2%}" for q in each) for each in quantiles), inside]


def _points(ours: list[Row], theirs: list[Row]) -> list[plot.Point]:
    def points(solver: str, times: str, rows: dict[str, Row]) -> list[plot.Point]:
        return [
            plot.Point(solver, step, np.median(getattr(row, times)), 100 * np.median(row.errors[0]))
            for step, row in rows.items()
        ]

    (default, fine, _), rates = ours, (DEFAULT_RATE, *FINER_RATES)
    by_step = {f"1/{rate} s": row for rate, row in zip(rates, theirs, strict=True)}
    return [
        *points("Model: the server", "bare_ms", {"": default}),
        *points("Model: with the client", "whole_ms", {"": default}),
        *points("Model, fine: the server", "bare_ms", {"": fine}),
        *points("Model, fine: with the client", "whole_ms", {"": fine}),
        *points("ANDES: its steps", "bare_ms", by_step),
        *points("ANDES: with loading", "whole_ms", by_step),
    ]


def _ratio(theirs_ms: list[float], ours_ms: list[float]) -> float:
    return statistics.median(theirs_ms) / statistics.median(ours_ms)

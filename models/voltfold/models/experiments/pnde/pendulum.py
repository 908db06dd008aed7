"""The paper's pendulum: constrained models in Cartesian coordinates against an NDE in angles."""

from dataclasses import dataclass

from voltfold.models.experiments.experiment import Experiment, Plot, Report, Setup, Table
from voltfold.models.experiments.pnde.contest import (
    NOTHING_CHANGES,
    Errors,
    Recipe,
    Trial,
    error_panels,
    pooled,
)
from voltfold.models.ode.neural import Method
from voltfold.models.systems.constrained.runs import (
    TEST,
    draw_starts,
    simulate,
    times_until,
    training_runs,
)
from voltfold.models.systems.n_pendulum import (
    AnglePendulum,
    CartesianPendulum,
    PendulumSettings,
    to_cartesian,
)
from voltfold.models.systems.plugin import Work

ARMS = 2, 4, 8
METHODS = Method("nde"), Method("snde", 20), Method("snde", 200), Method("pnde")
DENSE, FULL = Recipe(128, 3, 20, 1, 256), Recipe(1024, 3, 5000, 100, 1024)
LOCAL = Recipe(48, 3, 8, 1, 128)
RUNS, TEST_RUNS = 100, 100
FULL_RUNS, FULL_RUN_S = 160, 10.0
T_END_S, SAMPLES_PER_S, SHOWN_S = 3, 20, (0.5, 1, 3)
PUBLISHED = {
    "NDE, angles": "worse than the constrained, more so for larger N",
    "NDE": "unstable",
    "SNDE 20": "better than angles",
    "SNDE 200": "better than angles",
    "PNDE": "better than angles",
}


@dataclass(frozen=True)
class _ContestSizes:
    dense: Recipe
    local: Recipe
    runs: int
    run_s: float
    test_runs: int


def run(setup: Setup) -> Report:
    sizes = _ContestSizes(
        (FULL if setup.full else DENSE).scaled(setup),
        LOCAL.scaled(setup),
        max(2, setup.scaled(FULL_RUNS if setup.full else RUNS)),
        FULL_RUN_S if setup.full else AnglePendulum.run_s,
        min(TEST_RUNS, setup.scaled(TEST_RUNS)),
    )
    time_s, rows, panels = times_until(T_END_S, T_END_S * SAMPLES_PER_S), [], []
    shown = [round(t * SAMPLES_PER_S) for t in SHOWN_S]
    for arms, progress in zip(ARMS, setup.progress.parts(len(ARMS)), strict=True):
        parts = zip(setup.seeds, progress.parts(len(setup.seeds)), strict=True)
        results = pooled(
            [_contest(arms, sizes, seed, Work(part, device=setup.device)) for seed, part in parts]
        )
        rows += [
            [arms, name, *each.cells(shown), PUBLISHED.get(name)] for name, each in results.items()
        ]
        panels.append(error_panels(f"N = {arms}", "constraint error", time_s, results))
    table = Table(
        "errors",
        f"Means over {sizes.test_runs} unseen starts, in Cartesian coordinates; runs that stopped"
        " are left out from then on. The paper gives curves only.",
        [
            "N",
            "Model",
            *(f"State error, {t} s" for t in SHOWN_S),
            f"Constraint error, {T_END_S} s",
            "Largest constraint error",
            "Evaluations",
            "Stopped",
            "Published",
        ],
        rows,
    )
    return Report(
        f"{sizes.runs} runs of {sizes.run_s:g} s for each N. Dense networks: {sizes.dense}."
        f" Local network: {sizes.local}.",
        [table],
        [Plot("errors", panels)],
        [
            "A hinge's friction acts on both of its arms; the paper's acts on the lower one only.",
            "Runs are sampled every 0.01 s, not 0.02 s, to follow the whip of the last arms.",
        ],
    )


def _contest(arms: int, sizes: _ContestSizes, seed: int, work: Work) -> dict[str, Errors]:
    settings = PendulumSettings(arms=arms)
    angles, cartesian = AnglePendulum(settings), CartesianPendulum(settings)
    angles.run_s = sizes.run_s
    work.progress.report(0, "simulating")
    time_s = times_until(T_END_S, T_END_S * SAMPLES_PER_S)
    starts = draw_starts(angles, sizes.test_runs, TEST)
    trial = Trial(cartesian, time_s, to_cartesian(simulate(angles, starts, time_s)), chaotic=True)
    angle_runs = training_runs(angles, sizes.runs, seed)
    runs = to_cartesian(angle_runs)

    results = {NOTHING_CHANGES: trial.of_nothing_changes()}
    (flow,) = sizes.dense.train(angles, angle_runs, [Method("nde")], seed, work.part(0.1, 0.3))
    results["NDE, angles"] = trial.of_flow(flow, starts=starts, convert=to_cartesian)
    for flow in sizes.dense.train(cartesian, runs, METHODS, seed, work.part(0.3, 0.75)):
        results[str(flow.method)] = trial.of_flow(flow)
    local = CartesianPendulum(settings, local=True)
    (flow,) = sizes.local.train(local, runs, [Method("pnde")], seed, work.part(0.75, 1))
    return results | {"PNDE, local": trial.of_flow(flow)}


experiment = Experiment("The damped pendulum with 2, 4 and 8 arms", run)

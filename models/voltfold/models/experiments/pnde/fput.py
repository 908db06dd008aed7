"""The paper's figure 2: long rollouts of the lattice, with and without its energy held."""

import torch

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
from voltfold.models.systems.fput import Fput, FputSettings
from voltfold.models.systems.plugin import Work

METHODS = Method("nde"), Method("snde", 1), Method("snde", 10), Method("pnde")
DENSE, FULL = Recipe(128, 3, 60, 2, 256), Recipe(512, 3, 1000, 100, 1024)
LOCAL = Recipe(16, 2, 5, 1, 128)
RUNS, FULL_RUNS, TEST_RUNS = 60, 120, 100
T_END_S, SHOWN_S = 100, (10, 25, 100)
PUBLISHED = {
    "NDE": "diverges on long rollouts",
    "SNDE 1": "stable",
    "SNDE 10": "stable",
    "PNDE, not solved back": "SNDE's state error; energy error orders of magnitude lower",
}


def run(setup: Setup) -> Report:
    dense, local = (FULL if setup.full else DENSE).scaled(setup), LOCAL.scaled(setup)
    count = max(2, setup.scaled(FULL_RUNS if setup.full else RUNS))
    test_count = min(TEST_RUNS, setup.scaled(TEST_RUNS))
    system, time_s = Fput(FputSettings(network="dense")), times_until(T_END_S, T_END_S)
    true = simulate(system, draw_starts(system, test_count, TEST), time_s)
    trial = Trial(system, time_s, true, chaotic=False)
    by_seed = []
    for seed, progress in zip(setup.seeds, setup.progress.parts(len(setup.seeds)), strict=True):
        runs, work = training_runs(system, count, seed), Work(progress, device=setup.device)
        by_seed.append(_contest(trial, runs, dense, local, seed, work))
    results = pooled(by_seed)
    table = Table(
        "errors",
        f"Means over {test_count} unseen starts; runs that stopped are left out from then on. The"
        " paper gives curves only.",
        [
            "Model",
            *(f"State error, {t} s" for t in SHOWN_S),
            f"Energy error, {T_END_S} s",
            "Largest energy error",
            "Evaluations",
            "Stopped",
            "Published",
        ],
        [
            [label, *errors.cells(SHOWN_S), PUBLISHED.get(label)]
            for label, errors in results.items()
        ],
    )
    return Report(
        f"{count} runs of 25 s. Dense networks: {dense}. Local network: {local}.",
        [table],
        [Plot("errors", [error_panels("FPUT", "energy error (J)", time_s, results)])],
        [
            "The energy's cubic term has the factor k, which the paper leaves out.",
            "The paper gives neither m, k, alpha nor its two gammas; here m = k = 1, alpha = 0.25.",
        ],
    )


def _contest(
    trial: Trial, runs: torch.Tensor, dense: Recipe, local: Recipe, seed: int, work: Work
) -> dict[str, Errors]:
    results = {NOTHING_CHANGES: trial.of_nothing_changes()}
    for flow in dense.train(trial.system, runs, METHODS, seed, work.part(0, 0.75)):
        if flow.method.name == "pnde":
            results["PNDE, not solved back"] = trial.of_flow(flow, restore=False)
        results[str(flow.method)] = trial.of_flow(flow)
    (flow,) = local.train(Fput(FputSettings()), runs, [Method("pnde")], seed, work.part(0.75, 1))
    return results | {"PNDE, local": trial.of_flow(flow)}


experiment = Experiment("The FPUT lattice with 128 segments", run)

"""Batches in which the scenarios trip different branches, beside batches on one topology."""

from functools import partial
from itertools import cycle

import numpy as np
from benchmarks.server import running_server
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import Document, our_voltages, trip
from benchmarks.speed.harness.race import Contender, race
from benchmarks.speed.harness.report import Verdict, spread
from benchmarks.speed.harness.setup import GRIDS, SEED, TIME_S, Setup

from voltfold.client import Client
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

TARGET_SHARE, LATEST_TRIP_S = 0.5, 1.0
DIFFERENT, SAME, NONE = "Different branches", "One branch", "No trip"


def run(setup: Setup) -> list[Verdict]:
    rows, verdicts = [], []
    with running_server() as plain, Client(str(plain.base_url)) as client:
        for grid in GRIDS:
            model, shares = read_model(PRETRAINED / grid), {SAME: [], NONE: []}
            branches, typical = _branches(model)
            for count in (len(branches), setup.size(2048, 256)):
                field = _contenders(client, model, branches, typical, count)
                for contender in field.values():
                    contender.warm_up()
                race(field.values(), setup)
                for name, values in shares.items():
                    values.append(field[DIFFERENT].rate_per_s / field[name].rate_per_s)
                rates = [spread(contender.rates_per_s) for contender in field.values()]
                rows.append(
                    [f"`{grid}`", count, *rates, *(f"{v[-1]:.2f}" for v in shares.values())]
                )
            lowest = {name: min(values) for name, values in shares.items()}
            verdicts.append(
                Verdict(
                    f"`{grid}` with different outages at ≥ {TARGET_SHARE} of one topology's rate",
                    f"{lowest[SAME]:.2f} of one branch's and {lowest[NONE]:.2f} of no trip's, at"
                    " the worse batch size",
                    min(lowest.values()) >= TARGET_SHARE,
                )
            )
    report.paragraph(
        "Rollouts a second over HTTP. The smaller batch trips each branch once. Every scenario has"
        " a trip time of its own; those with no trip have perturbed starts."
    )
    report.table(["Grid", "Batch", DIFFERENT, SAME, NONE, "Of one branch's", "Of no trip's"], rows)
    return verdicts


def _branches(model: Surrogate) -> tuple[list[str], str]:
    """Those whose trip runs to the end, and the one of them that takes the median of the steps."""
    ids = np.array([branch.id for branch in model.grid.branches if branch.in_service])
    trips = [Scenario(events=(TripBranch(at_s=0, branch=str(each)),)) for each in ids]
    rollouts = model.roll_out(trips, TIME_S)
    ok = np.array([outcome.status == "ok" for outcome in rollouts.outcomes])
    return ids[ok].tolist(), str(ids[ok][np.argsort(rollouts.traces.steps[ok])[ok.sum() // 2]])


def _contenders(
    client: Client, model: Surrogate, branches: list[str], typical: str, count: int
) -> dict[str, Contender]:
    def tripping(choices: list[str]) -> list[Document]:
        return [{"events": [trip(b, at_s)]} for b, at_s in zip(cycle(choices), times_s)]

    sampler = Sampler(model.grid, SEED)
    starts, times_s = sampler.starts(count), sampler.rng.uniform(0, LATEST_TRIP_S, count).tolist()
    batches = {DIFFERENT: tripping(branches), SAME: tripping([typical]), NONE: starts}
    return {
        name: Contender(
            partial(our_voltages, client, {"model": model.grid.name, "scenarios": batch})
        )
        for name, batch in batches.items()
    }

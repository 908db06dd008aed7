"""The shipped models against the simulator, on scenarios that neither training nor validation drew.

.venv/bin/python -m benchmarks.accuracy
"""

from collections.abc import Iterator
from itertools import combinations

import click
import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.training.comparison import compare
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

SEED, COUNT = 31, 100


def families(grid: Grid) -> Iterator[tuple[str, list[Scenario]]]:
    sampler = Sampler(grid, SEED)
    starts = sampler.starts(COUNT)
    yield "perturbed starts", [Scenario(voltages) for voltages in starts]
    if grid.name == "ieee39-machines":
        matrices = _outage_matrices(grid, 1)
        yield "a start and an outage, as a matrix", list(map(Scenario, starts, matrices))
        faults = [sampler.cleared_by_trip(sampler.fault(1)) for _ in starts]
        yield "faults cleared by a trip", [Scenario(events=each) for each in faults]
    if grid.name != "ieee14-droop":
        return
    for name, count in (("single", 1), ("double", 2)):
        matrices = _outage_matrices(grid, count)
        yield f"every {name} outage, as a matrix", [Scenario(admittance=m) for m in matrices]
    yield "a start and a double outage", list(map(Scenario, starts, matrices))
    yield "branch trips at 1 s", [Scenario(events=sampler.switching(1)) for _ in starts]
    yield "load steps at 1 s", [Scenario(events=(sampler.load_step(1),)) for _ in starts]
    yield "faults at 1 s", [Scenario(events=(sampler.fault(1),)) for _ in starts]


def _outage_matrices(grid: Grid, count: int) -> list[coo_array]:
    """All that island no source."""
    trips = [TripBranch(at_s=0, branch=branch.id) for branch in grid.branches]
    timelines = build_timelines(grid, [Scenario(events=e) for e in combinations(trips, count)], 1)
    return [t.networks[0].admittance.tocoo() for t in timelines if t.first_split is None]


@click.command(help=__doc__.partition("\n")[0])
def main() -> None:
    click.echo(
        "| Model | Scenarios | Count | MSE | Nothing changes | Operating point | Residual, pu |"
        " Inside |\n" + "|---" * 8 + "|"
    )
    for name in BUILTIN_GRIDS:
        model = read_model(PRETRAINED / name)
        for family, scenarios in families(model.grid):
            r = compare(model, scenarios, sample_times(10, 0.1))
            errors = r.mse, r.nothing_changes_mse, r.operating_point_mse
            wrong = f" ({r.wrong_status.sum()} with a wrong status)" * bool(r.wrong_status.any())
            cells = [f"`{name}`", family, f"{len(scenarios)}{wrong}"]
            cells += [f"{value:.1e}" for value in (*map(np.mean, errors), r.max_residual_pu.max())]
            click.echo(f"| {' | '.join(cells)} | {r.inside.mean():.0%} |")


if __name__ == "__main__":
    main()

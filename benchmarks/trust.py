"""How wrong `inside` and `outside` rollouts are: from mild to absurd, and near the stability limit.

.venv/bin/python -m benchmarks.trust [MODEL ...] [--data-dir DIR]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import CloseBranch, Event, Fault, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.training.comparison import compare
from voltfold.models.grid.training.near_critical import near_critical_scenarios
from voltfold.service.registry.store import ModelStore

SEED, BADLY_WRONG = 33, 0.1
SIZES = (0.2, 30.0)  # times an ordinary disturbance
SWEPT, SWEEP_STEP_S, SWEEP_STEPS = 20, 0.02, 50


def scenario(sampler: Sampler) -> Scenario:
    """One kind of disturbance, or several at once, at a size that is even on a log scale."""
    grid, rng = sampler.grid, sampler.rng
    size, at_s = float(np.exp(rng.uniform(*np.log(SIZES)))), sampler.time_s(0, 2)
    kinds = set(rng.choice(6, rng.choice([1, 1, 2, 3]), replace=False).tolist())
    events: list[Event] = []
    if 0 in kinds:
        events += sampler.switching(at_s, int(np.clip(size, 1, 6)))
    if 1 in kinds:
        events.append(sampler.load_step(at_s, size))
    if 2 in kinds:
        events.append(sampler.fault(at_s, size))
    if 3 in kinds:
        events.append(sampler.setpoint_step(at_s, size))
    if 4 in kinds:
        events.append(sampler.source_trip(at_s + 1))
    return Scenario(_start(grid, rng, size) if 5 in kinds else None, events=tuple(events))


def _start(grid: Grid, rng: np.random.Generator, size: float) -> np.ndarray:
    voltages, count = grid.operating_point.copy(), len(grid.sources)
    moves = 0.03 * rng.uniform(-1, 1, count) + 0.1j * rng.uniform(-1, 1, count)
    voltages[grid.source_rows] *= np.exp(size * moves)
    return voltages


def swept(sampler: Sampler) -> dict[str, list[Scenario]]:
    """Some branches' reclosing times and some buses' clearing times, in even steps up to 1 s."""
    grid, rng = sampler.grid, sampler.rng

    def times_s() -> list[float]:
        return list((SWEEP_STEP_S * (np.arange(SWEEP_STEPS) + rng.uniform(0.1, 1))).round(4))

    branches = [grid.branches[k].id for k in rng.permutation(len(grid.branches))[:SWEPT]]
    reclosings = [
        Scenario(events=(TripBranch(at_s=0, branch=branch), CloseBranch(at_s=at_s, branch=branch)))
        for branch in branches
        for at_s in times_s()
    ]
    clearings = [
        Scenario(events=(Fault(at_s=0, clear_s=clear_s, bus=grid.bus_ids[row]),))
        for row in rng.permutation(_can_be_shorted(grid))[:SWEPT]
        for clear_s in times_s()
    ]
    return {"reclosing times": reclosings, "clearing times": clearings}


def _can_be_shorted(grid: Grid) -> np.ndarray:
    return np.r_[grid.load_rows, grid.source_rows[grid.units.source_impedance_pu != 0]]


@click.command(help=__doc__.partition("\n")[0])
@click.argument("models", nargs=-1)
@click.option("--data-dir", type=Path, help="For models other than the shipped ones.")
@click.option("--scenarios", default=2000, show_default=True, help="Of the mixed ones.")
def main(models: tuple[str, ...], data_dir: Path | None, scenarios: int) -> None:
    click.echo(
        "| Model | Scenarios | Rollouts | Inside | Median error inside | Largest inside |"
        " Badly wrong inside | Badly wrong outside |\n" + "|---" * 8 + "|"
    )
    with TemporaryDirectory() as empty:
        store = ModelStore(data_dir or Path(empty))
        loaded = {name: store.load(store.resolve(name)) for name in models or store.names()}
    for name, model in loaded.items():
        sampler = Sampler(model.grid, SEED)
        families = {"mixed": [scenario(sampler) for _ in range(scenarios)]} | swept(sampler)
        near = near_critical_scenarios(sampler, SWEPT).values()
        families["near-critical"] = [each for family in near for each in family]
        for family, members in families.items():
            result = compare(model, members, sample_times(10, 0.1))
            inside, outside = result.error[result.inside], result.error[~result.inside]
            click.echo(
                f"| `{name}` | {family} | {len(members)} | {result.inside.mean():.0%} |"
                f" {np.median(inside):.3%} | {inside.max():.1%} | {(inside > BADLY_WRONG).sum()} |"
                f" {(outside > BADLY_WRONG).sum()} |"
            )


if __name__ == "__main__":
    main()

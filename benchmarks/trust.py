"""How wrong `inside` and `outside` rollouts are, on scenarios that run from mild to absurd.

.venv/bin/python -m benchmarks.trust [MODEL ...] [--data-dir DIR]
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.training.comparison import compare
from voltfold.service.store.models import ModelStore

SEED, BADLY_WRONG = 32, 0.1
SIZES = (0.2, 30.0)  # times an ordinary disturbance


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


@click.command(help=__doc__.partition("\n")[0])
@click.argument("models", nargs=-1)
@click.option("--data-dir", type=Path, help="For models other than the shipped ones.")
@click.option("--scenarios", default=2000, show_default=True)
def main(models: tuple[str, ...], data_dir: Path | None, scenarios: int) -> None:
    click.echo(
        "| Model | Trust | Rollouts | Median error | 99th percentile | Badly wrong |\n"
        + "|---" * 6
        + "|"
    )
    with TemporaryDirectory() as empty:
        store = ModelStore(data_dir or Path(empty))
        loaded = {name: store.load(store.resolve(name)) for name in models or BUILTIN_GRIDS}
    for name, model in loaded.items():
        sampler = Sampler(model.grid, SEED)
        result = compare(
            model, [scenario(sampler) for _ in range(scenarios)], sample_times(10, 0.1)
        )
        for level, members in (("inside", result.inside), ("outside", ~result.inside)):
            errors = result.relative_error[members]
            median, high = np.quantile(errors, [0.5, 0.99]) if len(errors) else (np.nan, np.nan)
            click.echo(
                f"| `{name}` | {level} | {len(errors)} | {median:.3%} | {high:.2%} |"
                f" {(errors > BADLY_WRONG).sum()} |"
            )


if __name__ == "__main__":
    main()

"""Parameter and forecast errors of fleet models on ieee14-droop, in range and shifted.

Trains both learners with their defaults, augments them, and scores them on runs that neither
training nor validation has seen. Prints Markdown. With --intervals it trains nothing, and checks
the shipped model's intervals and trust on mild and large swings, with noise and unreported events.

    python -m benchmarks.fleet [--intervals] [--models FOLDER] [--windows 500]
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import SetpointStep
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.estimation.estimates import estimate_trust_reasons
from voltfold.models.grid.estimation.least_squares import as_windows, plain_rates
from voltfold.models.grid.estimation.model import parameters_of
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    FleetSettings,
    Ranges,
    WiderRanges,
)
from voltfold.models.grid.estimation.training.augmentation import augment_fleet
from voltfold.models.grid.estimation.training.population import (
    Trials,
    draw_trials,
    forced_starts,
    turned_starts,
    with_parameters,
)
from voltfold.models.grid.estimation.training.train import train_fleet
from voltfold.models.grid.estimation.training.validation import (
    estimate_all,
    forecast,
    parameter_error,
)
from voltfold.models.grid.estimation.window import read_window
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.comparison import mean_squared
from voltfold.models.model_file import MANIFEST, model_files, read_card, read_model
from voltfold.models.progress import Progress
from voltfold.service.cli.common import progress_bar
from voltfold.service.registry.store import PRETRAINED

GRID = BUILTIN_GRIDS["ieee14-droop"]()
DEFAULTS = FleetSettings()
FLEETS = {"in range": DEFAULTS.ranges, "shifted": Ranges(k_p=(6, 9), tau_p_s=(0.5, 2))}
WIDER = AugmentSettings(ranges=WiderRanges(k_p=(3.5, 9.5), tau_p_s=(0.4, 5.5)))
SEED = 1000  # no set of training or validation starts with it

Trained = tuple[Surrogate, GridCard]


def kept(folder: Path | None, name: str, make: Callable[[Progress], Trained]) -> Trained:
    if folder and (folder / name / MANIFEST).exists():
        return read_model(folder / name), read_card(folder / name)
    with progress_bar([]) as progress:
        trained = make(progress)
    if folder:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in model_files(*trained).items():
            (folder / name / file).write_bytes(content)
    return trained


def all_models(folder: Path | None) -> Iterator[tuple[str, Surrogate]]:
    for learner in ("aphynity", "hvae"):
        plain = kept(folder, learner, partial(train_fleet, GRID, FleetSettings(learner=learner)))
        yield learner.upper(), plain[0]
        yield (
            f"{learner.upper()}+",
            kept(folder, f"{learner}+", partial(augment_fleet, *plain, WIDER))[0],
        )


def forecast_error(mse: Reals, trials: Trials) -> float:
    """RMS, as a share of that of jumping to the operating point."""
    return float(np.sqrt(mse.mean() / mean_squared(trials.future - GRID.operating_point).mean()))


def forecast_with(model: Surrogate, trials: Trials, parameters: Reals) -> Complexes:
    scenarios = with_parameters(GRID, [Scenario(history=w) for w in trials.windows], parameters)
    return model.roll_out(scenarios, trials.future_s).voltages


def baselines(model: Surrogate, trials: Trials) -> dict[str, list[float]]:
    """Their parameters go into the model's decoder, for a forecast from the same state."""
    middle = np.mean(list(dict(DEFAULTS.ranges).values()), axis=1)
    windows = (as_windows(read_window(GRID, w).signals, DEFAULTS.noise_pu) for w in trials.windows)
    guesses = {
        "Middle of the training range": np.broadcast_to(middle, trials.parameters.shape),
        "Least squares, expert alone": np.array(
            [parameters_of(plain_rates(w).numpy()) for w in windows]
        ),
    }
    return {
        name: [
            parameter_error(guess, trials),
            np.nan,
            forecast_error(
                mean_squared(forecast_with(model, trials, guess) - trials.future), trials
            ),
            np.nan,
            np.nan,
        ]
        for name, guess in guesses.items()
    }


def scores(model: Surrogate, trials: Trials) -> list[float]:
    found = [estimate_all(model, trials, refine=refine) for refine in (False, True)]
    estimated, deviation = found[0]
    return [
        *(parameter_error(values, trials) for values, _ in found),
        *(forecast_error(forecast(model, trials, refine=r).mse, trials) for r in (False, True)),
        float((np.abs(np.log(estimated / trials.parameters)) < 1.96 * deviation).mean()),
    ]


def with_a_step(grid: Grid, count: int, rng: np.random.Generator) -> list[Scenario]:
    """Of a set point, by up to 1 MW. A third come before the window."""
    times_s, sizes_mw = rng.uniform(-1, 2, count).clip(0), rng.uniform(-1, 1, count)
    buses = rng.choice([source.bus for source in grid.sources], count).tolist()
    starts = turned_starts(grid, count, rng, up_to_degree=10)
    return [
        replace(start, events=(SetpointStep(at_s=at_s, bus=bus, dp_mw=dp_mw),))
        for start, at_s, bus, dp_mw in zip(starts, times_s, buses, sizes_mw, strict=True)
    ]


FAMILIES = {
    "Ambient forcing": forced_starts,
    "Angles up to 10°": partial(turned_starts, up_to_degree=10),
    "Angles up to 20°": partial(turned_starts, up_to_degree=20),
    "10° and a set-point step": with_a_step,
}


def honesty(model: Surrogate, trials: Trials, *, refine: bool) -> list[str]:
    """Of the estimates that are `inside`, and then of the rollouts that are."""
    errors, deviations, readable = [], [], []
    for index, (window, true) in enumerate(zip(trials.windows, trials.parameters, strict=True)):
        try:
            found = model.estimate(window, refine=refine)
        except InputError:
            continue
        readable.append(index)
        if not estimate_trust_reasons(model.fleet_or_refuse(), found):
            errors.append(np.abs(true / found.parameters - 1))
            deviations.append(found.relative_deviation)
    cells = [f"{len(errors) / len(trials.windows):.0%}", "", "", ""]
    if errors:
        off = np.divide(errors, deviations)
        cells[1:] = f"{np.median(deviations):.1%}", f"{(off < 1.96).mean():.1%}", f"{off.max():.1f}"
    histories = [Scenario(history=trials.windows[k], refine=refine) for k in readable]
    rollouts, future = model.roll_out(histories, trials.future_s), trials.future[readable]
    shares = mean_squared(rollouts.voltages - future) / mean_squared(future - GRID.operating_point)
    vouched = np.sqrt(shares[model.trust(rollouts).inside])
    worst = f"{vouched.max():.1%}" if len(vouched) else ""
    return [*cells, f"{len(vouched) / len(trials.windows):.0%}", worst]


def print_intervals(model: Surrogate, windows: int) -> None:
    columns = "Noise", "Inside", "Deviation", "In the interval", "Furthest", "Rollouts", "Worst"
    click.echo(f"| Windows | {' | '.join(columns)} |\n|---|" + "---:|" * len(columns))
    ranges = model.fleet_or_refuse().ranges
    for index, (name, noise_pu) in enumerate(product(FAMILIES, (0, 1e-4, 1e-3))):
        trials = draw_trials(GRID, ranges, noise_pu, windows, (SEED + 3, index), FAMILIES[name])
        pairs = zip(*(honesty(model, trials, refine=r) for r in (False, True)), strict=True)
        cells = (" / ".join(cell or "-" for cell in pair) for pair in pairs)
        click.echo(f"| {name} | {noise_pu:g} | {' | '.join(cells)} |")


@click.command()
@click.option("--intervals", is_flag=True, help="Check the shipped model's intervals instead.")
@click.option("--models", type=Path, help="Keep the trained models here, and reuse them.")
@click.option("--windows", default=500, help="Held-out runs of each fleet.")
def main(intervals: bool, models: Path | None, windows: int) -> None:
    if intervals:
        print_intervals(read_model(PRETRAINED / "ieee14-fleet"), windows)
        return
    trained = dict(all_models(models))
    columns = "Parameters", "refined", "Forecast", "refined", "In the 95% interval"
    for index, (fleet, ranges) in enumerate(FLEETS.items()):
        trials = draw_trials(GRID, ranges, DEFAULTS.noise_pu, windows, (SEED, index))
        rows = baselines(trained["HVAE+"], trials)
        rows |= {name: scores(model, trials) for name, model in trained.items()}
        click.echo(f"\n| {fleet.capitalize()}: {ranges} | {' | '.join(columns)} |")
        click.echo("|---|" + "---:|" * len(columns))
        for name, values in rows.items():
            cells = ("" if np.isnan(value) else f"{value:.2%}" for value in values)
            click.echo(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""voltfold rollout."""

from pathlib import Path

import click

from voltfold.service.cli.common import (
    EXISTING_FILE,
    NEW_FILE,
    data_dir_option,
    option,
    plot_option,
)


@click.command()
@option("--model", "name, name@3 or name@alias.", default="ieee14-droop")
@option(
    "--scenario", "A JSON file with one scenario. By default, a random start.", type=EXISTING_FILE
)
@option("--seed", "Of the random start.", default=0, type=click.IntRange(min=0))
@option("--t-end-s", "The horizon.", default=10.0)
@option("--dt-s", "The spacing of the output.", default=0.02)
@option("--out", "Save the rollout as .npz or .json, as the API would send it.", type=NEW_FILE)
@plot_option("rollout.png", "Draw the rollout against the simulator's.")
@data_dir_option
def rollout(
    model: str,
    scenario: Path | None,
    seed: int,
    t_end_s: float,
    dt_s: float,
    out: Path | None,
    plot: Path | None,
    data_dir: Path,
) -> None:
    """Roll out one scenario, and compare it with the physical simulator."""
    from pydantic import ValidationError

    from voltfold.grid_cases.sampling import Sampler
    from voltfold.models.grid.training.comparison import mean_squared
    from voltfold.service.answers import ask_model, ask_simulator, check_size
    from voltfold.service.cli.plots import draw_rollout
    from voltfold.service.encoding import to_json, to_npz
    from voltfold.service.schemas import Question, Rectangular, ScenarioIn
    from voltfold.service.store.models import ModelStore
    from voltfold.service.validation_errors import as_input_error, parsed

    models = ModelStore(data_dir)
    version = models.resolve(model)
    surrogate = models.load(version)
    if scenario:
        chosen = parsed(ScenarioIn, scenario.read_text("utf-8-sig", "replace"), "scenario")
    else:
        start = Sampler(surrogate.grid, seed).starts(1)[0]
        chosen = ScenarioIn(voltages=Rectangular(re=start.real.tolist(), im=start.imag.tolist()))
    try:
        question = Question(
            t_end_s=t_end_s, dt_s=dt_s, scenarios=[chosen], outputs=frozenset({"sources"})
        )
    except ValidationError as error:
        raise as_input_error(error.errors(), "options") from None
    check_size(question, surrogate.grid, as_json=True)
    answer, truth = ask_model(question, version, surrogate), ask_simulator(question, surrogate.grid)

    ours, true = answer.rollouts, truth.rollouts
    for label, outcome in ((version, ours.outcomes[0]), ("simulator", true.outcomes[0])):
        stop = f" at {outcome.stopped_at_s:g} s. {outcome.detail}" if outcome.detail else ""
        click.echo(f"{label}: {outcome.status}{stop}")
    click.echo(
        " ".join(
            ["trust:", "inside" if answer.inside[0] else "outside.", *answer.reasons.get(0, [])]
        )
    )
    click.echo(
        f"voltage MSE {mean_squared(ours.voltages - true.voltages)[0]:.1e} pu^2"
        f" (nothing changes: {mean_squared(true.voltages - true.start[:, None])[0]:.1e}),"
        f" largest residual {ours.traces.max_residual_pu[0]:.1e} pu"
    )
    if out:
        out.write_bytes(to_json(answer) if out.suffix.lower() == ".json" else to_npz(answer))
        click.echo(f"Wrote {out}.")
    if plot:
        draw_rollout(answer, truth, plot)
        click.echo(f"Wrote {plot}.")

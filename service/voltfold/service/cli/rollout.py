"""voltfold rollout."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli.common import (
    EXISTING_FILE,
    NEW_FILE,
    data_dir_option,
    option,
    plot_option,
    snapshot_option,
)

if TYPE_CHECKING:
    from voltfold.grid_cases.network.grid import Grid
    from voltfold.service.inference.predictor import Result
    from voltfold.service.inference.requests import InferenceRequest


@click.command()
@option("--model", "name, name@3 or name@alias.", default="ieee14-droop")
@option(
    "--scenario", "A JSON file with one scenario. By default, a random start.", type=EXISTING_FILE
)
@snapshot_option
@option("--seed", "Of the random start.", default=0, type=click.IntRange(min=0))
@option("--t-end-s", "The horizon.", default=10.0)
@option("--dt-s", "The spacing of the output.", default=0.02)
@option("--fine/--no-fine", "Take smaller steps, as studies do.", default=False)
@click.option("--accept-assumed", is_flag=True, help="Judge as if assumed devices had been stated.")
@option("--out", "Save the rollout as .npz or .json, as the API would send it.", type=NEW_FILE)
@option("--buses", "Those whose voltages --out saves, with commas. By default all.")
@option(
    "--precision",
    "Of the series that --out saves.",
    default="double",
    type=click.Choice(["double", "single"]),
)
@plot_option("rollout.png", "Draw the rollout against the simulator's.")
@data_dir_option
def rollout(
    model: str,
    scenario: Path | None,
    snapshot: str | None,
    seed: int,
    t_end_s: float,
    dt_s: float,
    fine: bool,
    accept_assumed: bool,
    out: Path | None,
    buses: str | None,
    precision: str,
    plot: Path | None,
    data_dir: Path,
) -> None:
    """Roll out one scenario, and compare it with the physical simulator."""
    from voltfold.service.inference.encoding import to_json, to_npz
    from voltfold.service.inference.predictor import ask_model, ask_simulator
    from voltfold.service.inference.sizes import check_size
    from voltfold.service.storage.files import replace_file
    from voltfold.service.stores import Stores

    encode = {".json": to_json, ".npz": to_npz}.get(out.suffix.lower()) if out else None
    if out and not encode:
        raise InputError("out", f"{out.name!r} needs the ending .npz or .json.")
    if plot:
        from voltfold.service.cli.plots import check_plot_path, draw_rollout

        check_plot_path(plot)
    stores = Stores.at(data_dir)
    models = stores.models
    version = models.resolve(model)
    surrogate = models.load(version)
    grid = surrogate.grid if snapshot is None else stores.snapshots.get(surrogate.grid, snapshot)
    request = _request(grid, scenario, seed, t_end_s, dt_s)
    chosen = None if buses is None else [bus.strip() for bus in buses.split(",") if bus.strip()]
    options = {"accept_assumed": accept_assumed, "snapshot": snapshot}
    request = request.model_copy(update=options | {"buses": chosen, "precision": precision})
    try:
        check_size(request, surrogate.grid, as_json=encode is to_json)
        scenarios = request.scenarios_on(surrogate.grid, stores.snapshots)
        result = ask_model(request, scenarios, version, surrogate.fine if fine else surrogate)
    except InputError as error:  # there is one scenario here, not a list of them
        field = "dt_s" if error.field == "scenarios" else error.field
        raise InputError(field.replace("scenarios[0]", "scenario"), error.problem) from None
    truth = ask_simulator(request, scenarios, like=result.rollouts)
    click.echo(_report(result, truth))
    if result.rollouts.devices.estimated:
        click.echo(
            "The simulator was given the state and the parameters that the model read off the"
            " history, so the comparison does not test those."
        )
    if dataset := models.card(version).dataset:
        click.echo(
            f"This model learned from the recordings {dataset!r}. The simulator runs the grid's own"
            " devices instead, so a difference between the two need not be the model's error."
        )
    if out and encode:
        replace_file(out, b"".join(encode(result)))
        click.echo(f"Wrote {out}.")
    if plot:
        draw_rollout(result, truth, plot)
        click.echo(f"Wrote {plot}.")


def _request(
    grid: "Grid", scenario: Path | None, seed: int, t_end_s: float, dt_s: float
) -> "InferenceRequest":
    from pydantic import ValidationError

    from voltfold.grid_cases.scenarios.sampling import Sampler
    from voltfold.service.inference.array_forms import Rectangular
    from voltfold.service.inference.requests import InferenceRequest, ScenarioIn
    from voltfold.service.validation_errors import as_input_error, parsed

    if scenario:
        chosen = parsed(ScenarioIn, scenario.read_bytes(), "scenario")
    else:
        start = Sampler(grid, seed).starts(1)[0]
        chosen = ScenarioIn(voltages=Rectangular(re=start.real.tolist(), im=start.imag.tolist()))
    try:
        return InferenceRequest(
            t_end_s=t_end_s, dt_s=dt_s, scenarios=[chosen], outputs=frozenset({"sources", "units"})
        )
    except ValidationError as error:
        raise as_input_error(error.errors(), "options") from None


def _report(result: "Result", truth: "Result") -> str:
    from voltfold.models.grid.training.comparison import mean_squared

    ours, true, lines = result.rollouts, truth.rollouts, []
    for label, rollouts in ((result.origin["model"], ours), ("simulator", true)):
        outcome = rollouts.outcomes[0]
        stop = "" if outcome.stopped_at_s is None else f" at {outcome.stopped_at_s:g} s"
        detail = f". {outcome.detail}" if outcome.detail else ""
        lines.append(f"{label}: {outcome.status}{stop}{detail}")
    lines += [f"trust: {result.trust[0]}", *(f"  {why}" for why in result.reasons.get(0, []))]
    if math.isfinite(estimate := result.error_estimate[0]):
        lines.append(f"estimated error: up to {estimate:.2%} of that of nothing changes")
    if ours.start_offset_mw[0] >= 0.05:
        lines.append(f"start: up to {ours.start_offset_mw[0]:.1f} MW from a source's set point")
    if min(ours.traces.samples[0], true.traces.samples[0]):  # else there is nothing to compare
        lines.append(
            f"voltage MSE {mean_squared(ours.voltages - true.voltages)[0]:.1e} pu^2"
            f" (nothing changes: {mean_squared(true.voltages - true.start[:, None])[0]:.1e}),"
            f" largest residual {ours.traces.max_residual_pu[0]:.1e} pu"
        )
    return "\n".join(lines)
